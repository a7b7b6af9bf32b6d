package diff

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
)

// mostWorkloadChanges keeps a first default-deny from listing the square of the workloads.
const mostWorkloadChanges = 200

// workloads adds the flows of workloads that the policies treat differently now. Closing doors
// is what policies are for, so these are no findings: only a flow that a check lists can break.
func (c *comparison) workloads(result *Result) {
	flows, listed, left := c.policedFlows(), map[fleet.Flow]bool{}, 0
	for _, change := range slices.Concat(result.Changes, result.Unchanged) {
		listed[change.Flow] = true
	}
	room := len(result.Changes) + mostWorkloadChanges
	for i, flow := range flows {
		if len(result.Changes) == room {
			left = len(flows) - i
			break
		}
		if listed[flow] {
			continue
		}
		before, had := ask(c.old.World, c.next.World, flow)
		after, has := ask(c.next.World, c.old.World, flow)
		// Other causes have their own flows. A partial flow may have come to fail on other ports.
		moved := before.Verdict != after.Verdict || after.Verdict == cluster.Partial && flow.To.Kind == cluster.WorkloadParty && flow.From.Kind == cluster.WorkloadParty
		if had && has && moved && (before.Decisive().Cause.IsPolicy() || after.Decisive().Cause.IsPolicy()) {
			now := stateOf(c.next.World, after)
			result.Changes = append(result.Changes, Change{Flow: flow, Before: stateOf(c.old.World, before), During: now, After: now, Reason: now.Reason})
		}
	}
	if left > 0 {
		result.Assumptions = append(slices.Clip(result.Assumptions),
			fmt.Sprintf("After %d changes to workloads' flows, %d more that may change are left out.", mostWorkloadChanges, left))
	}
}

// policedFlows lists the pairs of workloads whose policies answer differently, then each isolated one's flows with the outside.
func (c *comparison) policedFlows() (flows []fleet.Flow) {
	old, next := c.old.Cluster, c.next.Cluster
	if len(old.Manifests.Policies)+len(next.Manifests.Policies) == 0 {
		return nil
	}
	type versions struct{ was, is *cluster.Workload }
	var both []versions
	for _, is := range next.Manifests.Workloads {
		if was := old.Manifests.Named(is.Party()); was != nil {
			both = append(both, versions{was, is})
		}
	}
	isolated := func(w versions, d cluster.Direction) bool {
		return len(c.old.Access(w.was, d).Isolating)+len(c.next.Access(w.is, d).Isolating) > 0
	}
	for _, family := range next.PodFamilies() {
		for _, from := range both {
			for _, to := range both {
				if from == to && to.is.Kind == "Pod" || !isolated(from, cluster.Outbound) && !isolated(to, cluster.Inbound) {
					continue
				}
				before, _ := c.old.Permits(from.was, to.was, family)
				if after, _ := c.next.Permits(from.is, to.is, family); after != before {
					flows = append(flows, fleet.Flow{From: from.is.Party(), To: to.is.Party(), Family: family})
				}
			}
		}
	}
	outside := []cluster.Party{{Kind: cluster.InternetParty}, {Kind: cluster.ControlPlaneParty}}
	for _, p := range next.Network.Peers {
		outside = append(outside, cluster.Party{Kind: cluster.PeerParty, Name: p.Name.V})
	}
	add := func(from, to cluster.Party) {
		for _, family := range check.FamiliesFor(next, from, to) {
			flows = append(flows, fleet.Flow{From: from, To: to, Family: family})
		}
	}
	for _, w := range both {
		for _, far := range outside {
			if isolated(w, cluster.Outbound) {
				add(w.is.Party(), far)
			}
			if isolated(w, cluster.Inbound) {
				add(far, w.is.Party())
			}
		}
	}
	return flows
}
