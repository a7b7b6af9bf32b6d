package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A process is one shell, with its variables.
type process struct {
	*Machine
	script    Text
	args      []string
	variables map[string]variable
	functions map[string]function
	changed   []string // the variables that were set, in order
	exportAll bool
	// sourced is set once the shell has taken in a file that is not in the user data, and may have any variable.
	sourced bool
}

type function struct {
	body   *syntax.Stmt
	script Text
}

func (m *Machine) newProcess(env map[string]Word) *process {
	p := &process{Machine: m, variables: map[string]variable{}, functions: map[string]function{}, exportAll: true}
	for name, w := range env {
		p.set(name, text(w.Text), w.Pos)
	}
	p.exportAll = false
	return p
}

func (p *process) statements(list []*syntax.Stmt) {
	for _, s := range list {
		p.statement(s, nil)
	}
}

// branch follows what may or may not run. Afterwards nothing is known of the variables that it set.
func (p *process) branch(follow func()) {
	from := len(p.changed)
	p.branches++
	follow()
	p.branches--
	for _, name := range p.changed[from:] {
		v := p.variables[name]
		exported := v.Exported
		v.Variable, v.used = text(computed), true
		v.Exported = exported
		p.variables[name] = v
	}
}

// statement returns what the statement prints, if that is known.
func (p *process) statement(s *syntax.Stmt, stdin *Text) *Text {
	if p.steps++; p.steps > maxSteps || p.depth > maxDepth {
		if len(p.Problems) == 0 {
			p.Problems.Addf(p.pos(s), "give only the part that starts the node", "the script is too long, or nests too deeply, to follow")
		}
		return nil
	}
	p.depth++
	defer func() { p.depth-- }()

	for _, r := range s.Redirs {
		if r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc {
			stdin = new(p.hereDocument(r))
		}
	}
	stdout := p.command(s.Cmd, stdin)
	for _, r := range s.Redirs {
		if stdout != nil && (r.Op == syntax.RdrOut || r.Op == syntax.AppOut) && (r.N == nil || r.N.Value == "1") {
			p.store(p.literal(r.Word), *stdout, r.Op == syntax.AppOut)
			return nil
		}
	}
	return stdout
}

func (p *process) store(path string, t Text, appends bool) {
	if before, ok := p.file(path); ok && appends && len(before.Body) < maxValue {
		t = Text{before.Body + t.Body, before.Start, true}
		p.expanded += len(t.Body)
	}
	if p.expanded <= maxExpanded {
		p.Write(path, t)
	}
}

func (p *process) command(command syntax.Command, stdin *Text) *Text {
	switch c := command.(type) {
	case *syntax.CallExpr:
		return p.call(c, stdin)
	case *syntax.BinaryCmd:
		return p.binary(c, stdin)
	case *syntax.DeclClause:
		p.declare(c)
	case *syntax.Block:
		p.statements(c.Stmts)
	case *syntax.Subshell:
		p.branch(func() { p.statements(c.Stmts) })
	case *syntax.FuncDecl:
		if c.Name != nil {
			p.functions[c.Name.Value] = function{c.Body, p.script}
		}
	case *syntax.TimeClause:
		if c.Stmt != nil {
			return p.statement(c.Stmt, stdin)
		}
	case *syntax.IfClause:
		for ; c != nil; c = c.Else {
			p.statements(c.Cond)
			p.branch(func() { p.statements(c.Then) })
		}
	case *syntax.WhileClause:
		p.statements(c.Cond)
		p.branch(func() { p.statements(c.Do) })
	case *syntax.ForClause:
		if loop, ok := c.Loop.(*syntax.WordIter); ok {
			p.set(loop.Name.Value, text(computed), p.pos(loop))
		}
		p.branch(func() { p.statements(c.Do) })
	case *syntax.CaseClause:
		for _, item := range c.Items {
			p.branch(func() { p.statements(item.Stmts) })
		}
	}
	return nil
}

func (p *process) binary(c *syntax.BinaryCmd, stdin *Text) *Text {
	if c.Op == syntax.Pipe || c.Op == syntax.PipeAll {
		return p.statement(c.Y, p.statement(c.X, stdin))
	}
	// In a && b && c, all that b did is certain for c.
	rest, first := []*syntax.Stmt{c.Y}, c.X
	for {
		left, ok := first.Cmd.(*syntax.BinaryCmd)
		if !ok || left.Op != c.Op {
			break
		}
		rest, first = append(rest, left.Y), left.X
	}
	slices.Reverse(rest)
	p.statement(first, stdin)
	p.branch(func() { p.statements(rest) })
	return nil
}

func (p *process) declare(c *syntax.DeclClause) {
	export := c.Variant.Value == "export"
	for _, a := range c.Args {
		if a.Name == nil {
			if option := p.literal(a.Value); strings.HasPrefix(option, "-") {
				export = export && option != "-n" || strings.Contains(option, "x")
			} else {
				p.sourced = true // as in export $(cat file)
			}
			continue
		}
		if !a.Naked {
			p.set(a.Name.Value, p.value(a), p.pos(a))
		}
		v := p.variables[a.Name.Value]
		v.Exported = export || v.Exported && c.Variant.Value != "export"
		p.variables[a.Name.Value] = v
	}
}
