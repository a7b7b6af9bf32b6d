// Package diff compares two versions of a cluster, and walks the rollout between
// them, when old and new nodes run side by side. It does no I/O.
package diff

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Version is a cluster, and what a check made of it.
type Version struct {
	*reach.World
	Checked *check.Result
}

// A Result is all that a change does.
type Result struct {
	Changes []Change `json:"changes"`
	// Findings leaves out those that the old version has too.
	Findings    []check.Finding `json:"findings"`
	Settings    []Setting       `json:"settings"`
	Assumptions []string        `json:"assumptions"`
	// Unchanged holds the other flows that were compared.
	Unchanged []Change `json:"-"`
}

// Breaks reports whether the change, or the rollout, breaks anything.
func (r *Result) Breaks() bool {
	return slices.ContainsFunc(r.Findings, func(f check.Finding) bool { return f.Severity == check.Error })
}

// A Change is one flow before, during and after the rollout.
type Change struct {
	fleet.Flow
	Before State `json:"before"`
	During State `json:"during"`
	After  State `json:"after"`
	// Reason is that of the state that is news.
	Reason string `json:"reason"`
}

// A State is a flow at one time.
type State struct {
	fleet.Fate
	Reason string `json:"-"`
	// World is where the flow was walked, and Trip is the connection that best explains it.
	World *reach.World `json:"-"`
	Trip  reach.Trip   `json:"-"`
}

func stateOf(w *reach.World, a reach.Answer) State {
	return State{Fate: a.Fate, Reason: a.Reason, World: w, Trip: a.Decisive()}
}

type comparison struct {
	old, next Version
	rollout   *rollout // nil if no node changes
	closed    func(fleet.Flow, reach.Trip) bool
	ledger    ledger
}

// Compare tells what changes from the old version to the next.
func Compare(old, next Version) *Result {
	settings := changedSettings(old.World, next.World)
	result := &Result{Changes: []Change{}, Settings: settings, Assumptions: next.Checked.Assumptions}
	c := comparison{old: old, next: next, closed: check.Closed(next.Cluster), ledger: newLedger(old.Checked, next.Checked)}
	var err error
	if c.rollout, err = newRollout(old.World, next.World, settings); err != nil {
		c.ledger.add(check.NewFinding(check.RolloutUnknown, check.Warning, next.Cluster.Network.Pos, "the rollout was not walked: "+err.Error()))
	} else if c.rollout != nil {
		result.Assumptions = append(slices.Clip(result.Assumptions),
			"In the rollout the network changes first, and then the nodes, one by one, each with its pods.")
	}

	for _, flow := range flowsOf(old, next) {
		before, had := ask(old.World, next.World, flow)
		after, has := ask(next.World, old.World, flow)
		if !had || !has {
			continue
		}
		change, moved := c.flow(before, after)
		if moved && err != nil {
			change.During.Fate, change.During.Reason = fleet.Fate{Verdict: cluster.Unknown}, err.Error()
		}
		if moved {
			result.Changes = append(result.Changes, change)
		} else {
			result.Unchanged = append(result.Unchanged, change)
		}
	}
	c.workloads(result)
	c.ledger.replacements(settings)
	result.Findings = c.ledger.findings()
	check.Rank(next.Cluster, result.Findings)
	return result
}

// flowsOf lists the flows of both checks, and one into each range that a peer loses, which neither names.
func flowsOf(old, next Version) []fleet.Flow {
	var flows []fleet.Flow
	seen := map[fleet.Flow]bool{}
	add := func(flow fleet.Flow) {
		if !seen[flow] {
			seen[flow], flows = true, append(flows, flow)
		}
	}
	for _, a := range slices.Concat(next.Checked.Flows, old.Checked.Flows) {
		add(a.Flow)
	}
	for _, was := range old.Cluster.Network.Peers {
		if next.Cluster.Peer(was.Name.V) == nil {
			continue
		}
		lost := prefixes.Subtract(was.CIDRs.Values(), next.Cluster.OwnRanges())
		for _, f := range cluster.FamiliesOf(lost) {
			a := f.Range(lost).Addr()
			if !f.Range(lost).IsSingleIP() {
				a = a.Next()
			}
			add(fleet.Flow{From: cluster.Party{Kind: cluster.PodParty}, To: cluster.Party{Kind: cluster.AddressParty, Addr: a}, Family: f})
		}
	}
	return flows
}

// flow judges one flow, and reports whether anything happens to it.
func (c *comparison) flow(before, after reach.Answer) (Change, bool) {
	change := Change{Flow: after.Flow, Before: stateOf(c.old.World, before), After: stateOf(c.next.World, after)}
	was := newBaseline(before)
	moved := before.Fate != after.Fate
	for _, t := range after.Trips {
		// Parts of a flow can break, or mend, while it stays partial.
		earlier := was.verdictOf(t, sameNames)
		if t.Verdict == earlier || earlier == cluster.Partial && after.Verdict != cluster.Dropped {
			continue
		}
		if !moved && earlier != cluster.Unknown {
			moved, change.After.Trip, change.After.Reason = true, t, "it is now "+string(t.Verdict)+" from "+t.From.String()+" to "+t.To.String()+": "+t.Reason
		}
		if was.delivers && (earlier == cluster.Delivered || earlier == cluster.Partial) && t.Verdict != cluster.Delivered && !c.closed(after.Flow, t) {
			c.ledger.worsened(after.Flow, t)
		}
	}
	change.During, change.Reason = change.After, change.After.Reason
	if c.rollout == nil {
		return change, moved
	}
	during, news := c.walkRollout(was, newBaseline(after))
	if moved || news {
		change.During = during
	}
	if news {
		change.Reason = during.Reason
	}
	return change, moved || news
}
