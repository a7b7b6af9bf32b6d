package kops

import (
	"errors"
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// verify reads the manifest back over the spec's network and nodes. kOps decides some settings by
// itself, such as the source check, and whether that matters shows only in the flows.
func (w *writer) verify(text []byte) error {
	asked, over := w.cluster.Description, cluster.Description{Pos: w.cluster.Pos, Network: w.cluster.Network}
	asked.Nodes, asked.Pods, asked.Ignore = nil, cluster.Pods{}, nil
	for _, pool := range w.pools {
		asked.Nodes = append(asked.Nodes, *pool)
		over.Nodes = append(over.Nodes, *pool)
		over.Nodes[len(over.Nodes)-1].Pods = cluster.Pods{}
	}
	asked.Expect = slices.DeleteFunc(slices.Clone(asked.Expect), func(e cluster.Expectation) bool { return !w.renders(e.From.V.Pool) || !w.renders(e.To.V.Pool) })
	want, err := predict(asked)
	if err != nil {
		return err
	}
	roots, problems := document.Parse("the manifest", text)
	read := Read(roots)
	got, err := predict(cluster.Merge(read.Fallback, over, read.Description))
	if err = errors.Join(append(problems, read.Problems...).Err(), err); err != nil {
		return cluster.Problems{{Pos: w.cluster.Pos, Message: fmt.Sprintf("%s cannot express this spec; what it comes to does not hold together: %v", target, err)}}
	}
	for i := range got.Cluster.Nodes {
		for _, r := range got.Cluster.Refusals(&got.Cluster.Nodes[i]) {
			w.Refuse(true, w.pools[i].Pods.Pos, "change or remove the option", "settings with which Cilium's agent stops: %s", r.Reason)
		}
	}
	overruled := w.overruled(got.Cluster)
	for _, before := range check.Run(want).Flows {
		if after := got.Ask(before.Flow); after.Fate != before.Fate {
			w.refuseChange(before, after, overruled)
			break
		}
	}
	for _, o := range overruled {
		w.note("Unlike the spec, " + o.instead + ". No flow changes by that.")
	}
	return w.Problems.Err()
}

func (w *writer) renders(pool string) bool {
	return pool == "" || slices.ContainsFunc(w.pools, func(p *cluster.Pool) bool { return p.Name.V == pool })
}

func predict(d cluster.Description) (*reach.World, error) {
	c, err := cluster.Resolve(d)
	if err != nil {
		return nil, err
	}
	return check.Predict(c, fleet.PodsPerNode)
}

// An overruling is a setting of the spec's for which kOps has no field.
type overruling struct {
	key     string
	source  cluster.Source
	instead string
}

func (w *writer) overruled(got *cluster.Cluster) []overruling {
	var list []overruling
	add := func(differs bool, key string, source cluster.Source, instead string) {
		if differs {
			list = append(list, overruling{key, source, instead})
		}
	}
	either := func(on bool, yes, no string) string { return map[bool]string{true: yes, false: no}[on] }
	for i, want := range w.pools {
		have := &got.Nodes[i]
		blocks := want.Pods.Addresses.V == cluster.NodeBlocks
		add(have.SourceDestCheck.V != want.SourceDestCheck.V, "sourceDestCheck", want.SourceDestCheck.Source,
			"kOps has the source/destination check "+either(have.SourceDestCheck.V, "on", "off")+" with this provider")
		routes := got.Network.RoutesPods.IPv4.V
		add(blocks && routes != w.cluster.Network.RoutesPods.IPv4.V, "routesPods", w.cluster.Network.RoutesPods.IPv4.Source,
			"kOps gives the cloud "+either(routes, "a route", "no route")+" to each node's pods with this provider")
		w.Refuse(len(want.Interfaces) > 0 && have.NodeIP.V != want.NodeIP.V && !want.NodeIP.V.Unpinned, want.NodeIP.Pos,
			"pin it on the node with plumbline node up, and say nodeIP: unpinned here; kOps before 1.32 takes cni: {usesSecondaryIP: true} beside the provider",
			"nodeIP %q on nodes with further interfaces: it pins only the primary address, and only with ENI addresses", want.NodeIP.V)
		add(have.NodeIP.V != want.NodeIP.V && (len(want.Interfaces) > 0 || want.NodeIP.Origin == cluster.Written), "nodeIP", want.NodeIP.Source,
			"kOps "+either(have.NodeIP.V.Unpinned, "does not pin the node IP", "pins the node IP to the primary address")+" with this provider")
		add(want.PublicIP.V && !have.PublicIP.V, "publicIP", want.PublicIP.Source, "kOps gives no public address in a private subnet")
		add(have.Pods.Link.V != want.Pods.Link.V, "link", want.Pods.Link.Source, "kOps wires this provider's pods with link: "+string(have.Pods.Link.V))
		add(have.Pods.NetworkPolicy.V && !want.Pods.NetworkPolicy.V, "networkPolicy", want.Pods.NetworkPolicy.Source, "this provider enforces NetworkPolicy")
	}
	return list
}

func (w *writer) refuseChange(before, after reach.Answer, overruled []overruling) {
	fate := func(a reach.Answer) string {
		if a.Verdict == cluster.Delivered {
			return "delivered and seen as " + string(a.SeenAs)
		}
		return string(a.Verdict)
	}
	change := fmt.Sprintf("%s -> %s over %s would be %s, not %s", before.From, before.To, before.Family.Title(), fate(after), fate(before))
	// These two change no flow.
	likely := slices.DeleteFunc(slices.Clone(overruled), func(o overruling) bool { return o.key == "link" || o.key == "networkPolicy" })
	for _, o := range likely {
		w.Refuse(true, o.source.Pos, "change the spec so that no flow needs it, or choose another dataplane", "this %s: %s, and %s", o.key, o.instead, change)
	}
	if len(likely) == 0 {
		w.Refuse(true, before.Decisive().Pos.Or(w.cluster.Pos), "state what decides that flow as kOps would set it", "this spec: under kOps, %s", change)
	}
}
