package cli

import (
	"fmt"
	"io"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/report"
)

// A recast is a spec that names no dataplane, rendered as one that the target installs.
type recast struct {
	dataplane cluster.Dataplane
	text      []byte
	result    *check.Result
	// sources tells of each flow that is seen as another source than check says.
	sources []string
}

func (r *recast) note(out io.Writer) {
	fmt.Fprintf(out, "note: the spec names no dataplane, so it is checked and rendered as %s\n", r.dataplane)
	for _, change := range r.sources {
		fmt.Fprintf(out, "\t%s\n", report.Plain(change))
	}
}

// renderRecast tries the target's dataplanes. The first that changes no flow wins, or else the first that changes
// no verdict. The flows are the spec's own.
func renderRecast(target convert.Target, c *cluster.Cluster, flows []reach.Answer, pool string) (*recast, error) {
	var best *recast
	var first error
	for _, dataplane := range target.Dataplanes {
		r, err := recastAs(dataplane, target, c, flows, pool)
		switch {
		case err == nil && len(r.sources) == 0:
			return r, nil
		case err == nil && best == nil:
			best = r
		case first == nil:
			first = err
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, first
}

func recastAs(dataplane cluster.Dataplane, target convert.Target, c *cluster.Cluster, flows []reach.Answer, pool string) (*recast, error) {
	as, err := c.WithDataplane(dataplane)
	if err != nil {
		return nil, err
	}
	r := &recast{dataplane: dataplane}
	if r.text, err = render(target, as, pool); err != nil {
		return nil, err
	}
	w, err := check.Predict(as, fleet.PodsPerNode)
	if err != nil {
		return nil, err
	}
	for _, before := range flows {
		after := w.Ask(before.Flow)
		flow := fmt.Sprintf("%s -> %s over %s", before.From, before.To, before.Family.Title())
		if after.Verdict != before.Verdict {
			return nil, cluster.Problems{{
				Pos:     c.Nodes[0].Pods.Pos,
				Message: fmt.Sprintf("%s cannot express this spec: with %s, %s would be %s, not %s", target.Name, dataplane, flow, after.Verdict, before.Verdict),
				Remedy:  fmt.Sprintf("set pods.dataplane to %s, and see what plumbline check says", dataplane),
			}}
		}
		if after.SeenAs != before.SeenAs {
			r.sources = append(r.sources, fmt.Sprintf("%s is seen as %s, not %s", flow, after.SeenAs, before.SeenAs))
		}
	}
	r.result = check.Run(w)
	return r, nil
}
