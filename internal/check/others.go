package check

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// This file serves those that make findings of their own, such as diff and the lab's report.

// NewFinding returns a finding with its kind's remedy.
func NewFinding(id ID, severity Severity, pos cluster.Pos, message string) Finding {
	return Finding{ID: id, Severity: severity, Position: pos, Message: message, Remedy: remedy(id), Fixes: []Fix{}}
}

// Rank makes notes of the findings that the cluster ignores, and puts the worst first.
func Rank(c *cluster.Cluster, findings []Finding) {
	ignore(findings, c.Ignore)
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Severity.rank() - b.Severity.rank() })
}

// Phrase puts flows into words around a verb, as in "pods cannot reach nodes or the internet".
func Phrase(flows []fleet.Flow, verb string) string {
	receivers := make([]string, len(flows))
	for i, flow := range flows {
		receivers[i] = receiverOf(flow, flow.From.Kind != cluster.PodParty && flow.From.Kind != cluster.NodeParty && flow.From.Kind != cluster.WorkloadParty)
	}
	return phrase(flows, receivers, verb)
}

// Closed returns a test of whether the cluster declares that a flow's connection may be dropped.
func Closed(c *cluster.Cluster) func(fleet.Flow, reach.Trip) bool {
	list := slices.DeleteFunc(expectations(c), func(e expectation) bool { return e.demand != declared })
	return func(flow fleet.Flow, t reach.Trip) bool {
		var last *expectation
		for i := range list {
			if e := &list[i]; e.covers(&expectation{Flow: flow}, t) && (last == nil || e.narrowness() >= last.narrowness()) {
				last = e
			}
		}
		return last != nil && (last.Verdict == cluster.Dropped || last.Verdict == cluster.Partial)
	}
}
