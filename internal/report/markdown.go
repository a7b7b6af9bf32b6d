package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

var (
	escapeMarkup = strings.NewReplacer(
		"&", "&amp;", "<", "&lt;", ">", "&gt;", `\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`,
		"[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`).Replace
	// A forge makes links of addresses, mentions and issue numbers even where they are escaped. Each match ends where one is broken.
	linkStart = regexp.MustCompile(`(?i)\B@|#|://|\bwww\b|\bGH-`)
	mailbox   = regexp.MustCompile(`@([\w\\-]+\.)`)
	ticks     = regexp.MustCompile("`+")
)

// prose makes text safe for the inside of a line of Markdown, or a cell of a table.
func prose(text string) string {
	const zeroWidthSpace = "&#8203;"
	text = linkStart.ReplaceAllStringFunc(escapeMarkup(line(text)), func(match string) string {
		if match == "://" {
			return ":" + zeroWidthSpace + "//"
		}
		return match + zeroWidthSpace
	})
	return mailbox.ReplaceAllString(text, "@"+zeroWidthSpace+"$1")
}

var badges = map[string]string{
	string(cluster.Delivered): "✅", string(cluster.Dropped): "❌", string(cluster.Partial): "🟠", string(cluster.Unknown): "❔", string(skipped): "➖",
	string(check.Error): "❌", string(check.Warning): "⚠️", string(check.Note): "ℹ️",
}

// Markdown writes the report for a pull request's comment or a job's summary.
func (r *Report) Markdown(w io.Writer) {
	title := "Plumbline " + r.command
	if name := r.cluster.Name.V; name != "" {
		title += ": " + prose(name)
	}
	fmt.Fprintf(w, "## %s\n\n**%s**\n", title, r.summary)
	shown := map[string]bool{}
	for _, f := range r.findings {
		fmt.Fprintf(w, "\n%s **%s** `%s` at %s\n\n", badges[string(f.Severity)], f.Severity, f.ID, prose(f.Position.String()))
		// Words of ours come first, so that no line starts with the user's.
		fmt.Fprintf(w, "- What: %s\n", prose(f.Message))
		if f.Ignored != "" {
			fmt.Fprintf(w, "- Ignored: %s\n", prose(f.Ignored))
		} else {
			fmt.Fprintf(w, "- Remedy: %s\n", prose(f.Remedy))
		}
		markdownFixes(w, f.Fixes, shown)
	}

	if len(r.rows) > 0 {
		rows := [][]string{append(append([]string{"From", "To", "Family"}, r.columns...), "Why")}
		for _, row := range r.rows {
			cells := ends(row.Flow)
			for _, c := range row.cells {
				cells = append(cells, badges[string(c.Verdict)]+" "+c.String())
			}
			rows = append(rows, append(cells, row.note))
		}
		if r.command == diffCommand {
			markdownTable(w, rows)
		} else {
			folded(w, count(len(r.rows), "flow"), func() { markdownTable(w, rows) })
		}
	}
	if len(r.settings) > 0 {
		rows := [][]string{{"Setting", "Pools", "Before", "After", "Replace"}}
		for _, s := range r.settings {
			rows = append(rows, settingCells(s))
		}
		markdownTable(w, rows)
	}
	folded(w, "Assumptions", func() {
		fmt.Fprintln(w)
		for _, text := range r.assumptions {
			fmt.Fprintln(w, "-", prose(text))
		}
	})
}

func markdownFixes(w io.Writer, list []check.Fix, shown map[string]bool) {
	for i, fix := range list {
		if shown[fix.Patch] {
			fmt.Fprintf(w, "- Fix %d: %s (the patch is above)\n", i+1, prose(fix.Summary))
			continue
		}
		shown[fix.Patch] = true
		fence := "```"
		for _, run := range ticks.FindAllString(fix.Patch, -1) {
			fence = max(fence, run+"`")
		}
		fmt.Fprintf(w, "- Fix %d: %s\n  %syaml\n", i+1, prose(fix.Summary), fence)
		for text := range strings.Lines(Plain(fix.Patch)) {
			fmt.Fprintln(w, " ", strings.TrimSuffix(text, "\n"))
		}
		fmt.Fprintln(w, " ", fence)
	}
}

func folded(w io.Writer, summary string, body func()) {
	fmt.Fprintf(w, "\n<details><summary>%s</summary>\n", summary)
	body()
	fmt.Fprint(w, "\n</details>\n")
}

func markdownTable(w io.Writer, rows [][]string) {
	fmt.Fprintln(w)
	for i, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, "| ", prose(cell), " ")
		}
		fmt.Fprintln(w, "|")
		if i == 0 {
			fmt.Fprintln(w, strings.Repeat("|---", len(row))+"|")
		}
	}
}
