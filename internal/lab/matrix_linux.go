package lab

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

const (
	// mostForMatrix is how many workloads are probed each against each.
	mostForMatrix = 12
	// mostSpares is how many workloads' pods a node runs at a time.
	mostSpares = 60
)

// predict is [check.Predict] with room on each node for the workloads' pods, as far as it has addresses for them.
func predict(c *cluster.Cluster, podsPerNode int) (*reach.World, error) {
	plain, err := check.Predict(c, podsPerNode)
	if err != nil || len(c.Manifests.Workloads) == 0 {
		return plain, err
	}
	// Each workload, and the DNS, may be a pod and its neighbor.
	for spares := min(fleet.PodsPerNode*(len(c.Manifests.Workloads)+1), mostSpares); spares > 0; spares -= 1 + spares/8 {
		f, err := fleet.WithSpares(c, podsPerNode, spares)
		if err == nil && len(f.Nodes) == len(plain.Nodes) && len(f.Shortages) == len(plain.Shortages) {
			return reach.New(f)
		}
	}
	return plain, nil
}

// withMatrix adds to a check's flows those that put each workload's policies to the test.
func withMatrix(w *reach.World, answers []reach.Answer) []reach.Answer {
	listed := map[fleet.Flow]bool{}
	for _, a := range answers {
		listed[a.Flow] = true
	}
	add := func(flow fleet.Flow) {
		for _, flow.Family = range check.FamiliesFor(w.Cluster, flow.From, flow.To) {
			if !listed[flow] {
				if a := w.Ask(flow); !a.Vacant() {
					listed[flow], answers = true, append(answers, a)
				}
			}
		}
	}
	for i, to := range w.Cluster.Manifests.Workloads {
		for _, from := range callers(w, i) {
			flow := fleet.Flow{From: from.Party(), To: to.Party()}
			if len(to.Ports) == 0 {
				add(flow)
			}
			for _, port := range to.Ports {
				if flow.Port, flow.Protocol = int(port.Number), port.Protocol; port.Protocol == cluster.TCP {
					flow.Protocol = "" // as expect would have it
				}
				add(flow)
			}
		}
		add(fleet.Flow{From: to.Party(), To: cluster.Party{Kind: cluster.InternetParty}})
	}
	return answers
}

// callers returns the workloads that probe the one at that index: all of a
// few, and of many the next that the policies let in and the next that they don't.
func callers(w *reach.World, index int) (list []*cluster.Workload) {
	all := w.Cluster.Manifests.Workloads
	if len(all) <= mostForMatrix {
		return all
	}
	found := map[bool]bool{}
	for _, from := range slices.Concat(all[index+1:], all[:index]) {
		if _, let := w.Permits(from, all[index], w.Cluster.PodFamilies()[0]); !found[let] {
			found[let], list = true, append(list, from)
		}
	}
	return list
}
