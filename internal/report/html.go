package report

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/diff"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/report/topology"
	"github.com/plumbline-cni/plumbline/internal/version"
)

var (
	//go:embed page/page.html
	markup embed.FS
	//go:embed page/page.css
	styleSheet string
	//go:embed page/page.js
	script string
)

// A page is what the template shows.
type page struct {
	Command, Name, Summary, Version string
	Mood                            string
	Columns                         []string
	Rows, Unchanged                 []*pageRow
	Scenes                          []*scene
	// First is the view that is shown until the reader chooses one.
	First       *view
	Findings    []pageFinding
	Settings    []diff.Setting
	Assumptions []string

	Style  template.CSS
	Script template.JS
	Policy string

	views int
}

type pageRow struct {
	fleet.Flow
	Cells []pageCell
	Focus *view
}

type pageCell struct {
	fleet.Fate
	Column string
	View   *view // nil if there is no walk to show
}

type pageFinding struct {
	check.Finding
	Views []*view
}

// A scene is one fleet, with all that is walked in it. A diff has up to three.
type scene struct {
	*topology.Drawing
	Views []*view
	world *reach.World
}

// A view is one flow at one time: its way through the scene, and its hops.
type view struct {
	ID   string
	Flow fleet.Flow
	diff.State
	Column, Note string
	Steps        []reach.Step
	topology.Route
	// End is the index of the step at which the connection dies or falls into doubt, or -1.
	End int
}

// HTML writes one page that needs no other file and no network.
func (r *Report) HTML(w io.Writer) error {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	// A browser hashes the text with its line ends made plain, however the sources were checked out.
	css, js := strings.ReplaceAll(styleSheet, "\r", ""), strings.ReplaceAll(script, "\r", "")
	p := &page{
		Command: r.command, Name: cmp.Or(r.cluster.Name.V, filepath.Base(r.cluster.Pos.File)), Summary: r.summary, Version: version.String(),
		Mood: r.mood(), Columns: r.columns, Settings: r.settings, Assumptions: r.assumptions,
		Style: template.CSS(css), Script: template.JS(js),
		Policy: fmt.Sprintf("default-src 'none'; style-src %s; script-src %s", hash(css), hash(js)),
	}
	p.Rows, p.Unchanged = p.rows(r.rows), p.rows(r.unchanged)
	for _, s := range p.Scenes {
		s.draw()
	}
	p.link(r.findings)

	t, err := template.New("page.html").Funcs(template.FuncMap{
		"text":    func(v any) string { return line(fmt.Sprint(v)) },
		"lines":   Plain,
		"address": address,
		"place":   func(pos cluster.Pos) string { return line(brief(pos)) },
		"setting": settingCells,
	}).ParseFS(markup, "page/page.html")
	if err != nil {
		return fmt.Errorf("read the page's template: %w", err)
	}
	return t.Execute(w, p)
}

// mood is the worst severity of what the summary counts, or "fine".
func (r *Report) mood() string {
	for _, s := range []check.Severity{check.Error, check.Warning} {
		counts := func(f check.Finding) bool {
			return f.Severity == s && (r.command != labCommand || f.ID == check.LabDisagrees)
		}
		if slices.ContainsFunc(r.findings, counts) {
			return string(s)
		}
	}
	return "fine"
}

func address(a netip.Addr) string {
	if !a.IsValid() {
		return "-"
	}
	return a.String()
}

func (p *page) rows(rows []row) []*pageRow {
	var out []*pageRow
	for _, r := range rows {
		shown := &pageRow{Flow: r.Flow}
		for i, state := range r.cells {
			cell := pageCell{Fate: state.Fate, Column: p.Columns[i]}
			if state.World != nil {
				p.views++
				cell.View = &view{ID: fmt.Sprint("v", p.views), Flow: r.Flow, State: state}
				cell.View.walk()
				if len(r.cells) > 1 {
					cell.View.Column = p.Columns[i]
				}
				if p.Command == labCommand {
					cell.View.Note = r.note
				}
				s := p.scene(state.World)
				s.Views = append(s.Views, cell.View)
			}
			shown.Cells = append(shown.Cells, cell)
		}
		shown.Focus, out = shown.Cells[r.focus].View, append(out, shown)
	}
	return out
}

func (p *page) scene(w *reach.World) *scene {
	i := slices.IndexFunc(p.Scenes, func(s *scene) bool { return s.world == w })
	if i < 0 {
		i, p.Scenes = len(p.Scenes), append(p.Scenes, &scene{world: w})
	}
	return p.Scenes[i]
}

// link leads each finding to its flows, and opens the page on the first of them, or else on the way to the internet.
func (p *page) link(findings []check.Finding) {
	rows := slices.Concat(p.Rows, p.Unchanged)
	focus := map[fleet.Flow]*view{}
	for _, r := range rows {
		focus[r.Flow] = r.Focus
	}
	for _, f := range findings {
		shown := pageFinding{Finding: f}
		for _, flow := range f.Flows {
			if v := focus[flow]; v != nil {
				shown.Views, p.First = append(shown.Views, v), cmp.Or(p.First, v)
			}
		}
		p.Findings = append(p.Findings, shown)
	}
	if p.First == nil && len(rows) > 0 {
		p.First = rows[max(0, slices.IndexFunc(p.Rows, func(r *pageRow) bool { return r.To.Kind == cluster.InternetParty }))].Focus
	}
}

func (s *scene) draw() {
	var steps []reach.Step
	for _, v := range s.Views {
		steps = append(steps, v.Steps...)
	}
	s.Drawing = topology.Draw(s.world.Fleet, steps)
	for _, v := range s.Views {
		v.Route = s.Trace(v.Steps)
	}
}

// walk fills in the steps, and finds the one that decides.
func (v *view) walk() {
	v.End = -1
	if v.Trip.From.Kind == "" { // there is no connection to follow
		return
	}
	v.Steps = v.World.Steps(v.Trip.Conn)
	switch v.Trip.Verdict {
	case cluster.Dropped:
		v.End = len(v.Steps) - 1
	case cluster.Unknown:
		v.End = slices.IndexFunc(v.Steps, func(s reach.Step) bool { return strings.HasPrefix(s.Outcome, string(cluster.Unknown)+":") })
	case cluster.Partial: // small packets pass, and large ones die on the last link
		v.End = slices.IndexFunc(v.Steps, func(s reach.Step) bool { return s.Reply }) - 1
		if v.End >= 0 {
			v.Steps[v.End].Outcome, v.Steps[v.End].Position = "partial: "+v.Trip.Reason, v.Trip.Pos
		}
	default:
	}
}

// Stop is the shape of the deciding step, or nil.
func (v *view) Stop() *topology.Shape {
	if v.End < 0 {
		return nil
	}
	return v.Stops[v.End]
}

// EndsOnTheWayBack reports whether it is the reply that dies or falls into doubt.
func (v *view) EndsOnTheWayBack() bool { return v.End >= 0 && v.Steps[v.End].Reply }
