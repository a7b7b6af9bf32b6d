package report

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/diff"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/lab"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Report is the result of check, lab or diff, in the one shape that the formats for other programs take.
type Report struct {
	command string
	cluster *cluster.Cluster
	summary string
	// columns name each row's cells.
	columns []string
	rows    []row
	// unchanged holds the flows of a diff that nothing happens to.
	unchanged   []row
	findings    []check.Finding
	settings    []diff.Setting
	assumptions []string
}

const (
	checkCommand = "check"
	labCommand   = "lab"
	diffCommand  = "diff"
)

// A row is one flow.
type row struct {
	fleet.Flow
	cells []diff.State
	// focus is the cell that says most.
	focus int
	note  string
}

// skipped is a cell of a flow that the lab did not run.
const skipped cluster.Verdict = "skipped"

func predicted(w *reach.World, a reach.Answer) diff.State {
	return diff.State{Fate: a.Fate, Reason: a.Reason, World: w, Trip: a.Decisive()}
}

// whyNot is the reason of a flow that is not simply delivered.
func whyNot(a reach.Answer) string {
	if a.Decisive().Cause == "" {
		return ""
	}
	return a.Reason
}

// OfCheck returns the report of a check.
func OfCheck(w *reach.World, result *check.Result) *Report {
	r := &Report{
		command: checkCommand, cluster: w.Cluster, summary: checkSummary(result), columns: []string{"Verdict"},
		findings: result.Findings, assumptions: result.Assumptions,
	}
	for _, a := range result.Flows {
		r.rows = append(r.rows, row{Flow: a.Flow, cells: []diff.State{predicted(w, a)}, note: whyNot(a)})
	}
	return r
}

// OfLab returns the report of a lab, which holds the findings of its prediction too.
func OfLab(w *reach.World, prediction *check.Result, result *lab.Result) *Report {
	r := &Report{
		command: labCommand, cluster: w.Cluster, summary: labSummary(result), columns: []string{"Predicted", "Observed"},
		assumptions: append(labCaveats(result), prediction.Assumptions...),
	}
	for _, o := range result.Flows {
		cell := predicted(w, w.Ask(o.Flow))
		observed, note := diff.State{Fate: fleet.Fate{Verdict: skipped}}, o.Skipped
		if o.Observed != nil {
			observed.Fate, note = o.Observed.Fate, count(o.Observed.Connections, "real connection")+" did as predicted"
			if o.Observed.Source.IsValid() {
				note += "; the far end saw " + o.Observed.Source.String()
			}
		}
		if len(o.Disagreements) > 0 {
			note = fmt.Sprintf("%d of %s disagreed, such as %s", len(o.Disagreements), count(o.Observed.Connections, "connection"), o.Disagreements[0])
			f := check.NewFinding(check.LabDisagrees, check.Error, cell.Trip.Pos, o.String()+": "+note)
			f.Flows = []fleet.Flow{o.Flow}
			r.findings = append(r.findings, f)
		}
		r.rows = append(r.rows, row{Flow: o.Flow, cells: []diff.State{cell, observed}, note: note})
	}
	r.findings = append(r.findings, prediction.Findings...)
	return r
}

// OfDiff returns the report of a change that leads to the given cluster.
func OfDiff(next *cluster.Cluster, result *diff.Result) *Report {
	r := &Report{
		command: diffCommand, cluster: next, summary: diffSummary(result), columns: []string{"Before", "During", "After"},
		findings: result.Findings, settings: result.Settings, assumptions: result.Assumptions,
	}
	rowOf := func(c diff.Change) row {
		focus := 2
		if c.Reason != c.After.Reason {
			focus = 1
		}
		return row{Flow: c.Flow, cells: []diff.State{c.Before, c.During, c.After}, focus: focus, note: c.Reason}
	}
	for _, c := range result.Changes {
		r.rows = append(r.rows, rowOf(c))
	}
	for _, c := range result.Unchanged {
		r.unchanged = append(r.unchanged, rowOf(c))
	}
	return r
}

// tally counts the errors and warnings, in words.
func tally(findings []check.Finding) string {
	n := map[check.Severity]int{}
	for _, f := range findings {
		n[f.Severity]++
	}
	return count(n[check.Error], "error") + ", " + count(n[check.Warning], "warning")
}

// advice is what to do about a finding, or why nothing need be done.
func advice(f check.Finding) string {
	if f.Ignored != "" {
		return "ignored: " + f.Ignored
	}
	return f.Remedy
}

// settingCells gives a setting's name, pools, values and replacement.
func settingCells(s diff.Setting) []string {
	before, after := s.Before, s.After
	if before == "" {
		before, after = "(not shown)", "(changed)"
	}
	return []string{s.Name, strings.Join(s.Pools, ", "), before, after, string(s.Replace)}
}
