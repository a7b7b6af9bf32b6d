package shell

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// What is not known travels through variables, quotes and files as a character for private use.
const (
	computed = "\ue000"
	firstGap = '\U000f0000' // and one more for each gap
)

const (
	maxValue    = 32 << 10
	maxExpanded = 16 << 20
	maxFields   = 256
	maxGaps     = 10_000
)

// A Word is an argument or a variable's value, after expansion.
type Word struct {
	Text string
	Pos  cluster.Pos
}

// Known reports whether all of text can be told without running anything.
func Known(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return unicode.Is(unicode.Co, r) })
}

// Computed reports whether part of text is worked out at boot.
func Computed(text string) bool { return strings.Contains(text, computed) }

// A Gap is the use of a variable that nothing has set.
type Gap struct {
	Name string
	Pos  cluster.Pos
	// Template is set if it is written as Terraform's and CloudFormation's gaps are, and no variable of the environment is.
	Template bool
}

// Gaps lists those in text.
func (m *Machine) Gaps(text string) []Gap {
	var gaps []Gap
	for _, r := range text {
		if i := int(r - firstGap); i >= 0 && i < len(m.gaps) {
			gaps = append(gaps, m.gaps[i])
		}
	}
	return gaps
}

type variable struct {
	expand.Variable
	pos  cluster.Pos
	used bool
}

func text(s string) expand.Variable { return expand.Variable{Set: true, Kind: expand.String, Str: s} }

// Get is part of [expand.WriteEnviron].
func (p *process) Get(name string) expand.Variable {
	v, set := p.variables[name]
	switch n, err := strconv.Atoi(name); {
	case name == "@" || name == "*":
		v.Variable = expand.Variable{Set: true, Kind: expand.Indexed, List: p.args}
	case err == nil && n > 0 && n <= len(p.args):
		v.Variable = text(p.args[n-1])
	case set && v.Set:
		v.used = true
		p.variables[name] = v
	case name == "IFS" || err == nil && n > 0:
	case p.sourced || !syntax.ValidName(name): // also ~user, which must not be looked up here
		return text(computed)
	}
	if p.expanded += size(v.Variable); p.expanded > maxExpanded {
		return text(computed)
	}
	return v.Variable
}

func size(v expand.Variable) int {
	n := len(v.Str)
	for _, item := range v.List {
		n += 1 + len(item)
	}
	return n
}

// Each is part of [expand.WriteEnviron]. Only expansions that [process.tame] removes call it.
func (p *process) Each(func(string, expand.Variable) bool) {}

// Set is part of [expand.WriteEnviron].
func (p *process) Set(name string, v expand.Variable) error {
	p.set(name, v, p.script.Start)
	return nil
}

func (p *process) set(name string, v expand.Variable, pos cluster.Pos) {
	if size(v) > maxValue {
		v = text(computed)
	}
	v.Exported = p.exportAll || p.variables[name].Exported
	p.variables[name] = variable{Variable: v, pos: pos}
	p.changed = append(p.changed, name)
}

func (p *process) pos(n syntax.Node) cluster.Pos {
	return p.script.At(int(n.Pos().Line()), int(n.Pos().Col()))
}

// tame copies a word, with a mark for each part that needs the machine or could grow without bound.
func (p *process) tame(w *syntax.Word, depth int) *syntax.Word {
	if w == nil {
		return nil
	}
	return &syntax.Word{Parts: p.tameParts(w.Parts, depth)}
}

func (p *process) tameParts(parts []syntax.WordPart, depth int) []syntax.WordPart {
	tamed := slices.Clone(parts)
	for i, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit, *syntax.SglQuoted:
		case *syntax.DblQuoted:
			tamed[i] = &syntax.DblQuoted{Parts: p.tameParts(part.Parts, depth)}
		case *syntax.ParamExp:
			tamed[i] = p.tameParameter(part, depth)
		case *syntax.CmdSubst:
			p.branch(func() { p.statements(part.Stmts) })
			tamed[i] = &syntax.Lit{Value: computed}
		default:
			tamed[i] = &syntax.Lit{Value: computed}
		}
	}
	return tamed
}

func (p *process) tameParameter(e *syntax.ParamExp, depth int) syntax.WordPart {
	unknown := &syntax.Lit{Value: computed}
	if e.Param == nil || e.Excl || e.Length || e.Width || e.Slice != nil || e.Repl != nil || e.Names != 0 || depth > 4 {
		return unknown
	}
	if index, ok := e.Index.(*syntax.Word); e.Index != nil && (!ok || index.Lit() == "" || strings.Trim(index.Lit(), "@*0123456789") != "") {
		return unknown
	}
	name := e.Param.Value
	v := p.Get(name)
	switch {
	case e.Exp == nil && !v.Set && syntax.ValidName(name) && len(p.gaps) < maxGaps:
		p.gaps = append(p.gaps, Gap{name, p.pos(e), !e.Short && name != strings.ToUpper(name)})
		return &syntax.Lit{Value: string(firstGap + rune(len(p.gaps)-1))}
	case e.Exp == nil:
		return e
	case e.Exp.Op == syntax.OtherParamOps || !Known(v.String()) || len(v.String()) > 4096 && e.Exp.Op > syntax.AssignUnsetOrNull:
		return unknown
	}
	tamed := *e
	tamed.Exp = &syntax.Expansion{Op: e.Exp.Op, Word: p.tame(e.Exp.Word, depth+1)}
	return &tamed
}

// config reads no directory and starts no program.
func (p *process) config() *expand.Config { return &expand.Config{Env: p} }

func (p *process) literal(w *syntax.Word) string {
	s, err := expand.Literal(p.config(), p.tame(w, 0))
	if err != nil {
		return computed
	}
	return s
}

func (p *process) fields(words []*syntax.Word) []Word {
	var out []Word
	for _, w := range words {
		for s, err := range expand.FieldsSeq(p.config(), p.tame(w, 0)) {
			if p.expanded += len(s); err != nil {
				out = append(out, Word{computed, p.pos(w)})
				break
			}
			if len(out) >= maxFields || p.expanded > maxExpanded {
				return append(out, Word{computed, p.pos(w)})
			}
			out = append(out, Word{s, p.pos(w)})
		}
	}
	return out
}

func (p *process) hereDocument(r *syntax.Redirect) Text {
	if r.Hdoc == nil {
		return Text{Start: p.pos(r)}
	}
	body := r.Hdoc.Lit()
	if quoted := r.Word.Lit() == "" || strings.Contains(r.Word.Lit(), `\`); !quoted {
		var err error
		if body, err = expand.Document(p.config(), p.tame(r.Hdoc, 0)); err != nil {
			body = computed
		}
	}
	if r.Op == syntax.DashHdoc {
		lines := strings.Split(body, "\n")
		for i := range lines {
			lines[i] = strings.TrimLeft(lines[i], "\t")
		}
		body = strings.Join(lines, "\n")
	}
	return Text{body, p.pos(r.Hdoc), p.script.Packed}
}

// value works out what an assignment gives its variable.
func (p *process) value(a *syntax.Assign) expand.Variable {
	var before expand.Variable
	if a.Append {
		before = p.variables[a.Name.Value].Variable
	}
	switch {
	case a.Index != nil:
		return text(computed)
	case a.Array == nil:
		return text(before.String() + p.literal(a.Value))
	}
	list := slices.Clone(before.List)
	if before.Set && before.Kind == expand.String {
		list = append(list, before.Str)
	}
	for _, item := range a.Array.Elems {
		if item.Index != nil || item.Value == nil {
			return text(computed)
		}
		list = append(list, Texts(p.fields([]*syntax.Word{item.Value}))...)
	}
	return expand.Variable{Set: true, Kind: expand.Indexed, List: list}
}

// Texts returns the words without their places.
func Texts(words []Word) []string {
	out := make([]string, len(words))
	for i, w := range words {
		out[i] = w.Text
	}
	return out
}
