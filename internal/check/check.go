// Package check holds a cluster's flows against what is expected of them. It does no I/O.
package check

import (
	"cmp"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Result is all that a check has to say.
type Result struct {
	Findings    []Finding      `json:"findings"`
	Flows       []reach.Answer `json:"flows"`
	Assumptions []string       `json:"assumptions"`
}

// Has reports whether any finding is of that severity or worse.
func (r *Result) Has(least Severity) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity.rank() <= least.rank() })
}

// Predict places and plans stand-ins for the cluster's nodes. An error about the input is a [cluster.Problems].
func Predict(c *cluster.Cluster, podsPerNode int) (*reach.World, error) {
	if err := KnownIgnores(c.Ignore); err != nil {
		return nil, err
	}
	f, err := fleet.New(c, podsPerNode)
	if err != nil {
		return nil, err
	}
	return reach.New(f)
}

// Run walks every flow that the cluster needs or declares, and judges its settings.
func Run(w *reach.World) *Result {
	result := &Result{Flows: []reach.Answer{}, Assumptions: assumptions(w)}
	list := expectations(w.Cluster)
	firstDeclared := len(list)
	if i := slices.IndexFunc(list, func(e expectation) bool { return e.demand == declared }); i >= 0 {
		firstDeclared = i
	}
	lookups := lookups(w)
	list, firstDeclared = slices.Insert(list, firstDeclared, lookups...), firstDeclared+len(lookups)
	flows := asker{w, map[fleet.Flow]reach.Answer{}}
	s := newSurvey(w)
	s.settings()
	found, listed := ledger{blame: s.blame}, map[fleet.Flow]bool{}
	for i := range list {
		e := &list[i]
		answer := flows.ask(e.Flow)
		if answer.Vacant() && e.demand != declared {
			continue
		}
		if !listed[e.Flow] {
			listed[e.Flow], result.Flows = true, append(result.Flows, answer)
		}
		// Keep the connections of which this expectation has the last word.
		answer.Trips = slices.DeleteFunc(slices.Clone(answer.Trips), func(t reach.Trip) bool {
			for j := firstDeclared; j < len(list); j++ {
				other := &list[j]
				if outranks := cmp.Or(other.narrowness()-e.narrowness(), j-i) > 0; outranks && other.covers(e, t) {
					return true
				}
			}
			return !e.concerns(w, t)
		})
		found.judge(e, answer)
	}

	// Errors come first, so that a warning can be left out when its cause is one.
	s.adopt(found.findings())
	erring, closed := s.erring(), closedOnPurpose(w.Cluster)
	s.unpinnedNodeIPs(erring)
	s.overlaps(erring, closed)
	s.unusable(flows, closed)
	s.attachments()
	s.noEffect()
	s.policies(erring)
	for _, r := range w.Cluster.Remarks {
		severity := Warning
		if r.Certain {
			severity = Error
		}
		s.report(ID(r.Kind), severity, r.Pos, "%s", r.Message)
	}

	result.Findings = append([]Finding{}, s.found...)
	Rank(w.Cluster, result.Findings)
	return result
}

func ignore(findings []Finding, entries []cluster.Ignore) {
	for i := range findings {
		f := &findings[i]
		for _, entry := range entries {
			if ID(entry.ID.V) == f.ID {
				f.Severity, f.Ignored = Note, cmp.Or(entry.Reason.V, "no reason given")
			}
		}
	}
}

// KnownIgnores refuses the entries that name no kind of finding.
func KnownIgnores(entries []cluster.Ignore) error {
	var problems cluster.Problems
	for _, entry := range entries {
		if _, err := Describe(entry.ID.V); err != nil {
			problems.Addf(entry.ID.Pos, "", "ignore: %v", err)
		}
	}
	return problems.Err()
}
