package diff

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A ledger gathers a change's findings, one for each cause.
type ledger struct {
	// checked has the new version's own findings, and news marks those that the change brings.
	checked []check.Finding
	news    []bool
	own     []*entry
}

// An entry is a finding whose message waits for all of its flows.
type entry struct {
	check.Finding
	lead, verb, reason string
}

func newLedger(old, next *check.Result) ledger {
	l := ledger{checked: slices.Clone(next.Findings)}
	for _, f := range l.checked {
		l.news = append(l.news, !stood(old.Findings, f))
	}
	return l
}

// stood reports whether the old findings say all that f does. Lines move, so positions don't count.
func stood(old []check.Finding, f check.Finding) bool {
	flows, said := map[fleet.Flow]bool{}, false
	for _, o := range old {
		if o.ID != f.ID || o.Severity == check.Warning && f.Severity == check.Error {
			continue
		}
		said = said || o.Message == f.Message
		for _, flow := range o.Flows {
			flows[flow] = true
		}
	}
	return said || len(f.Flows) > 0 && !slices.ContainsFunc(f.Flows, func(flow fleet.Flow) bool { return !flows[flow] })
}

// worsened records a connection that was delivered, and is dropped or in doubt in the new version.
func (l *ledger) worsened(flow fleet.Flow, t reach.Trip) {
	dropped := t.Verdict == cluster.Dropped
	about := func(f check.Finding) bool {
		return slices.Contains(f.Flows, flow) && (reach.Cause(f.ID).Verdict() == cluster.Dropped) == dropped && f.ID != check.UnexpectedSource
	}
	// A flow that only follows from a finding, as node -> pod may from pod -> pod, has the same cause.
	follows := func(f check.Finding) bool { return f.ID == check.ID(t.Cause) && f.Position == t.Pos }
	i := slices.IndexFunc(l.checked, follows)
	if i < 0 {
		i = slices.IndexFunc(l.checked, about)
	}
	switch {
	case i >= 0:
		f := &l.checked[i]
		l.news[i] = true
		if dropped && f.Severity == check.Warning {
			f.Severity = check.Error
		}
		if !slices.Contains(f.Flows, flow) {
			f.Flows = append(slices.Clip(f.Flows), flow)
		}
	case dropped:
		l.record(flow, entry{check.NewFinding(check.FlowBroken, check.Error, t.Pos, ""), "", "can no longer reach", t.Reason})
	default:
		l.record(flow, entry{check.NewFinding(check.FlowInDoubt, check.Warning, t.Pos, ""), "", "may no longer reach", t.Reason})
	}
}

func (l *ledger) record(flow fleet.Flow, e entry) {
	i := slices.IndexFunc(l.own, func(have *entry) bool { return have.ID == e.ID && have.Position == e.Position && have.verb == e.verb })
	if i < 0 {
		i, l.own = len(l.own), append(l.own, &e)
	}
	if have := l.own[i]; !slices.Contains(have.Flows, flow) {
		have.Flows = append(have.Flows, flow)
	}
}

func (l *ledger) add(f check.Finding) { l.own = append(l.own, &entry{Finding: f}) }

// replacements notes the settings that running nodes or pods don't pick up.
func (l *ledger) replacements(settings []Setting) {
	for _, s := range settings {
		if id, needed := map[Replacement]check.ID{Nodes: check.ReplaceNodes, Pods: check.ReplacePods}[s.Replace]; needed {
			l.add(check.NewFinding(id, check.Note, s.Position,
				fmt.Sprintf("%s, so the %s of %s must be replaced: %s", s.sentence(), s.Replace, poolsOf(s.Pools), s.Reason)))
		}
	}
}

func poolsOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	if len(names) == 1 {
		return "pool " + quoted[0]
	}
	return "pools " + spelling.Abridge(quoted, 3)
}

func (l *ledger) findings() []check.Finding {
	findings := []check.Finding{}
	for i, f := range l.checked {
		if l.news[i] {
			findings = append(findings, f)
		}
	}
	for _, e := range l.own {
		if e.verb != "" {
			e.Message = e.lead + check.Phrase(e.Flows, e.verb) + ": " + e.reason
		}
		findings = append(findings, e.Finding)
	}
	return findings
}
