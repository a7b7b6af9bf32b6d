package fix

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// patchName is what positions call a patch on trial.
const patchName = "<patch>"

// trials checks the files with one patch after another, and holds each outcome against the first check's.
type trials struct {
	read   input.Reading
	before *check.Result
	// The first check's errors and warnings, by what may tie a later finding to them.
	byPlace map[place][]*check.Finding
	byFlow  map[symptom][]*check.Finding
	// whole has the parts of flows of which every connection was delivered.
	whole map[part]bool
	// cured has the outcome of each patch that was tried.
	cured map[string]map[*check.Finding]bool
}

type place struct {
	id  check.ID
	pos cluster.Pos
}

// A symptom is one flow of a finding or, for a finding without flows, its message.
type symptom struct {
	id      check.ID
	flow    fleet.Flow
	message string
}

func symptoms(f *check.Finding) []symptom {
	if len(f.Flows) == 0 {
		return []symptom{{id: f.ID, message: f.Message}}
	}
	out := make([]symptom, len(f.Flows))
	for i, flow := range f.Flows {
		out[i] = symptom{id: f.ID, flow: flow}
	}
	return out
}

// A part is a flow narrowed to one pool at either end. Stand-ins differ from check to check, and pools don't.
type part struct {
	flow     fleet.Flow
	from, to string
}

func partOf(flow fleet.Flow, t *reach.Trip) part { return part{flow, poolOf(t.From), poolOf(t.To)} }

func poolOf(h fleet.Host) string {
	if h.Node == nil {
		return ""
	}
	return h.Node.Pool.Name.V
}

func newTrials(read input.Reading, before *check.Result) *trials {
	t := &trials{
		read: read, before: before, byPlace: map[place][]*check.Finding{}, byFlow: map[symptom][]*check.Finding{},
		whole: map[part]bool{}, cured: map[string]map[*check.Finding]bool{},
	}
	for _, f := range faults(before) {
		at := place{f.ID, f.Position}
		t.byPlace[at] = append(t.byPlace[at], f)
		for _, s := range symptoms(f) {
			t.byFlow[s] = append(t.byFlow[s], f)
		}
	}
	for _, a := range before.Flows {
		for i := range a.Trips {
			p := partOf(a.Flow, &a.Trips[i])
			soFar, seen := t.whole[p]
			t.whole[p] = (soFar || !seen) && a.Trips[i].Verdict == cluster.Delivered
		}
	}
	return t
}

// run returns the findings that the patch cures, which is none if it does any harm.
func (t *trials) run(patch string) map[*check.Finding]bool {
	cured, tried := t.cured[patch]
	if !tried {
		cured = t.try(patch)
		t.cured[patch] = cured
	}
	return cured
}

func (t *trials) try(patch string) map[*check.Finding]bool {
	// A patch that makes the input invalid is one more that does harm.
	c, err := t.read.With(input.File{Name: patchName, Data: []byte(patch)}).Cluster()
	if err != nil {
		return nil
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		return nil
	}
	after := check.Run(w)
	if t.losesFlows(after, c.Expect) {
		return nil
	}
	cured := map[*check.Finding]bool{}
	for _, f := range faults(t.before) {
		cured[f] = true
	}
	for _, f := range faults(after) {
		earlier := t.earlier(f)
		if len(earlier) == 0 {
			return nil
		}
		for _, e := range earlier {
			delete(cured, e)
		}
	}
	return cured
}

// earlier returns the first check's findings that f is the rest of, or none if f is new or worse.
// A patch can move a finding's position, so the position alone does not tell.
func (t *trials) earlier(f *check.Finding) []*check.Finding {
	found := t.byPlace[place{f.ID, f.Position}]
	moved := len(found) == 0
	for _, s := range symptoms(f) {
		same := t.byFlow[s]
		if len(same) == 0 && (moved || len(f.Flows) > 0) {
			return nil
		}
		if moved {
			found = append(found, same...)
		}
	}
	if f.Severity == check.Error && !slices.ContainsFunc(found, func(e *check.Finding) bool { return e.Severity == check.Error }) {
		return nil
	}
	return found
}

// losesFlows reports whether anything that got through no longer does, other than what the patch declares closed.
func (t *trials) losesFlows(after *check.Result, expect []cluster.Expectation) bool {
	closed := map[fleet.Flow]bool{}
	for _, e := range expect {
		if e.Pos.File == patchName && e.Verdict.V == cluster.Dropped {
			closed[fleet.Flow{From: e.From.V, To: e.To.V, Family: e.Family.V, Port: e.Port.V, Protocol: e.Protocol.V}] = true
		}
	}
	verdicts := map[fleet.Flow]cluster.Verdict{}
	for _, a := range after.Flows {
		verdicts[a.Flow] = a.Verdict
		for i := range a.Trips {
			if trip := &a.Trips[i]; trip.Verdict != cluster.Delivered && t.whole[partOf(a.Flow, trip)] && !closed[a.Flow] {
				return true
			}
		}
	}
	return slices.ContainsFunc(t.before.Flows, func(a reach.Answer) bool {
		now := verdicts[a.Flow]
		worked := a.Verdict == cluster.Delivered || a.Verdict == cluster.Partial
		return worked && (now == "" || now == cluster.Dropped) && !closed[a.Flow]
	})
}
