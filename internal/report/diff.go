package report

import (
	"fmt"
	"io"

	"github.com/plumbline-cni/plumbline/internal/diff"
)

// Diff writes the flows and settings that change, and the findings that the change brings.
func Diff(w io.Writer, r *diff.Result) {
	if len(r.Changes) > 0 {
		rows := [][]string{{"FROM", "TO", "FAMILY", "BEFORE", "DURING", "AFTER", "WHY"}}
		for _, c := range r.Changes {
			rows = append(rows, append(ends(c.Flow), c.Before.String(), c.During.String(), c.After.String(), c.Reason))
		}
		table(w, rows, 3, 4, 5)
		fmt.Fprintln(w)
	}
	if len(r.Settings) > 0 {
		rows := [][]string{{"SETTING", "POOLS", "BEFORE", "AFTER", "REPLACE"}}
		for _, s := range r.Settings {
			rows = append(rows, settingCells(s))
		}
		table(w, rows)
		fmt.Fprintln(w)
	}
	if len(r.Changes)+len(r.Settings) > 0 {
		assumptions(w, r.Assumptions)
	}
	findings(w, r.Findings)
	fmt.Fprintln(w, diffSummary(r))
}

func diffSummary(r *diff.Result) string {
	return fmt.Sprintf("%d of %s changed: %s", len(r.Changes), count(len(r.Changes)+len(r.Unchanged), "flow"), tally(r.Findings))
}
