// Package shell follows a boot script without running it, to learn how it would
// call a program. What only running could tell stays marked as unknown.
package shell

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// The limits. EC2 takes 16 KB of user data, so only a wrong file comes near them.
const (
	maxScript = 256 << 10
	maxDepth  = 100
	maxSteps  = 50_000
)

// A Text is a stretch of a file.
type Text struct {
	Body  string
	Start cluster.Pos
	// Packed is set if Body's lines are not the file's. Every place in it is then Start.
	Packed bool
}

// At turns a line and column of the body into a place in the file.
func (t Text) At(line, column int) cluster.Pos {
	if t.Packed || line == 0 {
		return t.Start
	}
	if line == 1 {
		column += t.Start.Column - 1
	}
	return cluster.Pos{File: t.Start.File, Line: t.Start.Line + line - 1, Column: column}
}

// Part is the body that starts at a line and column of t.
func (t Text) Part(body string, line, column int) Text {
	return Text{body, t.At(line, column), t.Packed}
}

// A Call is one start of a program, less wrappers such as sudo.
type Call struct {
	Program Word
	Args    []Word
	// Env is what the program inherits. Withheld is what the script set, never used, and does not pass on.
	Env, Withheld map[string]Word
	// Conditional is set if the script may take a way around the call.
	Conditional bool
	// Sourced is set if the shell has taken in text that cannot be seen, so that Env may lack variables.
	Sourced bool
}

// A File is what a script writes from a here-document or with echo.
type File struct {
	Path string
	Text
}

// A Machine is a node on which scripts run in turn. They share its files.
type Machine struct {
	// Wanted picks the programs whose calls are kept.
	Wanted   func(program string) bool
	Calls    []Call
	Files    []File
	Problems cluster.Problems

	gaps         []Gap
	depth, steps int
	expanded     int // bytes
	branches     int // around the statement at hand
}

// Run follows a script.
func (m *Machine) Run(script Text) { m.newProcess(nil).run(script) }

// Write puts a file on the machine.
func (m *Machine) Write(name string, text Text) {
	m.Files = append(m.Files, File{path.Clean(name), text})
}

func (m *Machine) file(name string) (Text, bool) {
	for _, v := range slices.Backward(m.Files) {
		if v.Path == path.Clean(name) {
			return v.Text, true
		}
	}
	return Text{}, false
}

func (p *process) run(script Text) {
	if p.expanded += len(script.Body); len(script.Body) > maxScript || p.expanded > maxExpanded {
		p.Problems.Addf(script.Start, "check that it is the right file", "the script is larger than the limit of %d KB", maxScript>>10)
		return
	}
	parsed, err := syntax.NewParser().Parse(strings.NewReader(script.Body), "")
	if err != nil {
		p.Problems = append(p.Problems, syntaxProblem(script, err))
		return
	}
	outer := p.script
	p.script = script
	p.statements(parsed.Stmts)
	p.script = outer
}

func syntaxProblem(script Text, err error) cluster.Problem {
	problem := cluster.Problem{Pos: script.Start, Message: "invalid shell", Remedy: "check it with bash -n"}
	var at syntax.Pos
	if parse, ok := errors.AsType[syntax.ParseError](err); ok {
		at, problem.Message = parse.Pos, "invalid shell: "+strings.ToValidUTF8(strings.Map(printable, parse.Text), "")
		if parse.Incomplete {
			problem.Remedy = "if the file is cut off, write or copy it again"
		}
	} else if lang, ok := errors.AsType[syntax.LangError](err); ok {
		at, problem.Message = lang.Pos, fmt.Sprintf("invalid shell: bash has no %s", strings.Map(printable, lang.Feature))
	}
	problem.Pos = script.At(int(at.Line()), int(at.Col()))
	return problem
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}
