// Package report writes results as text, SARIF, annotations, Markdown and HTML. Their JSON form is their types' own.
package report

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// Plain keeps text from an input file from steering the terminal. Line breaks and tabs stay.
func Plain(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// line is Plain for text that must stay in its line and column.
func line(text string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(Plain(text))
}

// table aligns rows, the first of which is the heading. The named columns hold verdicts.
func table(w io.Writer, rows [][]string, verdicts ...int) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = line(row[i])
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for n, row := range rows {
		var out strings.Builder
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]+2-utf8.RuneCountInString(cell))
			if n == 0 {
				cell = paint(w, bold, cell)
			} else if slices.Contains(verdicts, i) {
				cell = judged(w, cell)
			}
			out.WriteString(cell + padding)
		}
		fmt.Fprintln(w, strings.TrimRight(out.String(), " "))
	}
}

func ends(f fleet.Flow) []string {
	return []string{f.From.String(), f.Destination(), string(f.Family)}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Check writes the flow matrix, the assumptions and the findings.
func Check(w io.Writer, r *check.Result) {
	rows := [][]string{{"FROM", "TO", "FAMILY", "VERDICT", "SEEN AS", "WHY NOT"}}
	for _, a := range r.Flows {
		rows = append(rows, append(ends(a.Flow), string(a.Verdict), string(a.SeenAs), whyNot(a)))
	}
	table(w, rows, 3)
	fmt.Fprintln(w)
	assumptions(w, r.Assumptions)
	findings(w, r.Findings)
	fmt.Fprintln(w, checkSummary(r))
}

func checkSummary(r *check.Result) string {
	return count(len(r.Flows), "flow") + " modelled: " + tally(r.Findings)
}

func assumptions(w io.Writer, list []string) {
	fmt.Fprintln(w, paint(w, bold, "Assumptions:"))
	for _, text := range list {
		fmt.Fprintln(w, "  -", line(text))
	}
	fmt.Fprintln(w)
}

func findings(w io.Writer, list []check.Finding) {
	shown := map[string]bool{}
	for _, f := range list {
		fmt.Fprintf(w, "%s: %s: %s [%s]\n", paint(w, bold, line(f.Position.String())), judged(w, string(f.Severity)), line(f.Message), f.ID)
		fmt.Fprintf(w, "\t%s\n", line(advice(f)))
		fixes(w, f.Fixes, shown)
	}
}

// fixes writes each summary, and each patch that is not yet among those shown.
func fixes(w io.Writer, list []check.Fix, shown map[string]bool) {
	for i, fix := range list {
		if shown[fix.Patch] {
			fmt.Fprintf(w, "\tfix %d: %s (the patch is above)\n", i+1, line(fix.Summary))
			continue
		}
		shown[fix.Patch] = true
		fmt.Fprintf(w, "\tfix %d: %s\n", i+1, line(fix.Summary))
		for text := range strings.Lines(Plain(fix.Patch)) {
			fmt.Fprint(w, "\t    ", text)
		}
	}
}

// An Explanation is a flow's answer, and the way of the connection that decided it.
type Explanation struct {
	reach.Answer
	Steps []reach.Step `json:"steps"`
}

// Explain writes the answer, then the hops there and back.
func Explain(w io.Writer, e Explanation) {
	fmt.Fprintf(w, "%s: %s\n", line(e.Flow.String()), judged(w, e.Fate.String()))
	fmt.Fprintf(w, "%s: %s\n", line(e.Decisive().Granted.Or(e.Decisive().Pos).String()), line(e.Reason))
	if len(e.Steps) == 0 {
		return
	}
	rows := [][]string{{"", "AT", "SOURCE", "DESTINATION", "LINE", "OUTCOME"}}
	for i, s := range e.Steps {
		leg := ""
		if i == 0 {
			leg = "out"
		} else if s.Reply && !e.Steps[i-1].Reply {
			leg = "back"
		}
		source, destination := "-", "-"
		if s.Source.IsValid() {
			source = s.Source.String()
		}
		if s.Destination.IsValid() {
			destination = s.Destination.String()
		}
		rows = append(rows, []string{leg, s.At, source, destination, brief(s.Position), s.Outcome})
	}
	fmt.Fprintln(w)
	table(w, rows)
	fmt.Fprintln(w, "\nThe nodes, pods and their addresses are stand-ins.")
}

// brief leaves a file's directory out. The slash in a live route's position is that of its range.
func brief(pos cluster.Pos) string {
	if !pos.Live() {
		pos.File = filepath.Base(pos.File)
	}
	return pos.String()
}
