package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// The runner also takes "##[" for a command, wherever in a line it stands.
var (
	escapeData     = strings.NewReplacer("%", "%25", "\n", "%0A", "##[", "## [").Replace
	escapeProperty = strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C").Replace
)

// GitHub writes a workflow command for each finding, which Actions shows at its line. Paths below dir become relative.
func (r *Report) GitHub(w io.Writer, dir string) {
	for _, f := range r.findings {
		var properties string
		if pos := f.Position; pos.File != "" && pos.File != input.StdinName && !pos.Live() {
			properties = "file=" + escapeProperty(line(relative(dir, pos.File))) + ","
			if pos.Line > 0 {
				properties += fmt.Sprintf("line=%d,col=%d,", pos.Line, max(pos.Column, 1))
			}
		}
		command := string(f.Severity)
		if f.Severity == check.Note {
			command = "notice"
		}
		lines := []string{line(f.Message), line(advice(f))}
		if f.Position.Live() {
			lines[0] = line(f.Position.File) + ": " + lines[0]
		}
		for i, fix := range f.Fixes {
			lines = append(lines, fmt.Sprintf("fix %d: %s", i+1, line(fix.Summary)))
		}
		fmt.Fprintf(w, "::%s %stitle=%s::%s\n", command, properties, f.ID, escapeData(strings.Join(lines, "\n")))
	}
	if r.command == diffCommand && len(r.rows) > 0 {
		var lines []string
		for _, row := range r.rows {
			lines = append(lines, line(fmt.Sprintf("%s: %s before, %s during, %s after", row.Flow, row.cells[0].Fate, row.cells[1].Fate, row.cells[2].Fate)))
		}
		fmt.Fprintf(w, "::notice title=Flows that change::%s\n", escapeData(strings.Join(lines, "\n")))
	}
	fmt.Fprintln(w, r.summary)
}
