package shell

import (
	"maps"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

func (p *process) call(c *syntax.CallExpr, stdin *Text) *Text {
	words, given := p.fields(c.Args), map[string]Word{}
	for _, a := range c.Assigns {
		if a.Name == nil {
			continue
		}
		if v := p.value(a); len(words) == 0 {
			p.set(a.Name.Value, v, p.pos(a))
		} else {
			given[a.Name.Value] = Word{v.String(), p.pos(a)}
		}
	}
	words, inherits := unwrap(words, given)
	if len(words) == 0 {
		return nil
	}
	s := start{program: words[0], args: words[1:], given: given, inherits: inherits}
	if f, ok := p.functions[s.program.Text]; ok {
		script, args := p.script, p.args
		p.script, p.args = f.script, Texts(s.args)
		p.statement(f.body, stdin)
		p.script, p.args = script, args
		return nil
	}
	if slices.ContainsFunc([]string{"%{", "{%", "{{"}, func(mark string) bool { return strings.HasPrefix(s.program.Text, mark) }) {
		p.Problems.Addf(s.program.Pos, "render it first", "this line is the directive of an unrendered template")
	}
	args := Texts(s.args)
	switch path.Base(s.program.Text) {
	case "cat":
		if len(args) == 0 {
			return stdin
		}
	case "echo":
		return &Text{strings.Join(args, " ") + "\n", s.program.Pos, true}
	case "tee":
		for _, file := range args {
			if stdin != nil && !strings.HasPrefix(file, "-") {
				p.store(file, *stdin, slices.Contains(args, "-a"))
			}
		}
		return stdin
	case "set":
		p.setOptions(args)
	case "shift":
		p.args = p.args[min(1, len(p.args)):]
	case "unset":
		for _, name := range args {
			p.set(name, expand.Variable{}, s.program.Pos)
		}
	case "read", "mapfile", "readarray":
		for _, name := range args {
			p.set(name, text(computed), s.program.Pos)
		}
	case "eval":
		line := strings.Join(args, " ")
		p.sourced = p.sourced || Computed(line)
		p.run(Text{line, s.program.Pos, true})
	case ".", "source":
		p.source(s)
	case "bash", "sh":
		p.shell(s, stdin)
	default:
		p.start(s)
	}
	return nil
}

// A start is a program with its arguments, and the variables that are given to it alone.
type start struct {
	program  Word
	args     []Word
	given    map[string]Word
	inherits bool
}

// unwrap takes off the programs that only start another, and reports whether the shell's exported variables get through them.
func unwrap(words []Word, given map[string]Word) (_ []Word, inherits bool) {
	inherits = true
	for len(words) > 0 {
		wrapper := path.Base(words[0].Text)
		if !slices.Contains([]string{"sudo", "env", "exec", "nohup", "timeout"}, wrapper) {
			break
		}
		keeps := wrapper != "sudo"
		for words = words[1:]; len(words) > 0 && strings.HasPrefix(words[0].Text, "-"); words = words[1:] {
			switch option := words[0].Text; {
			case option == "-E" || strings.HasPrefix(option, "--preserve-env"):
				keeps = true
			case option == "-i":
				keeps = false
			case option == "-u" && len(words) > 1:
				words = words[1:]
			}
		}
		if !keeps {
			inherits = false
			clear(given)
		}
		for ; len(words) > 0; words = words[1:] {
			name, value, ok := strings.Cut(words[0].Text, "=")
			if !ok || !syntax.ValidName(name) {
				break
			}
			given[name] = Word{value, words[0].Pos}
		}
		if wrapper == "timeout" && len(words) > 0 {
			words = words[1:]
		}
	}
	return words, inherits
}

func (p *process) environment(s start) (env, withheld map[string]Word) {
	env, withheld = map[string]Word{}, map[string]Word{}
	p.steps += len(p.variables) / 16
	for name, v := range p.variables {
		switch w := (Word{v.String(), v.pos}); {
		case !v.Set:
		case v.Exported && s.inherits:
			env[name] = w
		case !v.used:
			withheld[name] = w
		}
	}
	maps.Copy(env, s.given)
	return env, withheld
}

// start follows a script that the user data wrote, or keeps the call of a wanted program.
func (p *process) start(s start) {
	if script, ok := p.file(s.program.Text); ok {
		p.child(s, script)
	} else if p.Wanted(s.program.Text) {
		env, withheld := p.environment(s)
		p.Calls = append(p.Calls, Call{s.program, s.args, env, withheld, p.branches > 0, p.sourced})
	}
}

func (p *process) child(s start, script Text) {
	if first, _, _ := strings.Cut(script.Body, "\n"); OtherLanguage(first) {
		return
	}
	env, _ := p.environment(s)
	child := p.newProcess(env)
	child.args, child.sourced = Texts(s.args), p.sourced
	child.run(script)
}

// OtherLanguage reports whether a script's first line names an interpreter that is no shell.
func OtherLanguage(first string) bool {
	return strings.HasPrefix(first, "#!") && !slices.ContainsFunc(strings.Fields(first[2:]), func(word string) bool {
		return slices.Contains([]string{"sh", "bash", "dash", "ksh", "zsh"}, path.Base(word))
	})
}

func (p *process) source(s start) {
	if len(s.args) == 0 {
		return
	}
	s.program, s.args = s.args[0], s.args[1:]
	if script, ok := p.file(s.program.Text); ok {
		p.run(script)
		return
	}
	p.sourced = true
	if p.Wanted(s.program.Text) && len(s.args) > 0 { // without arguments it is a namesake that sets variables
		for name, v := range p.variables {
			if _, own := s.given[name]; v.Set && !own {
				s.given[name] = Word{v.String(), v.pos}
			}
		}
		p.start(s)
	}
}

func (p *process) shell(s start, stdin *Text) {
	inline := false
	for len(s.args) > 0 && strings.HasPrefix(s.args[0].Text, "-") {
		option := s.args[0].Text
		short := !strings.HasPrefix(option, "--")
		inline = inline || short && strings.Contains(option, "c")
		if s.args = s.args[1:]; short && strings.HasSuffix(option, "o") && len(s.args) > 0 {
			s.args = s.args[1:]
		}
	}
	if len(s.args) == 0 {
		if stdin != nil {
			p.child(s, *stdin)
		}
		return
	}
	s.program, s.args = s.args[0], s.args[1:]
	if inline {
		s.args = s.args[min(1, len(s.args)):]
		p.child(s, Text{s.program.Text, s.program.Pos, true})
	} else {
		p.start(s)
	}
}

func (p *process) setOptions(args []string) {
	for i, option := range args {
		if option == "--" {
			p.args = args[i+1:]
			return
		}
		if !strings.HasPrefix(option, "-") && !strings.HasPrefix(option, "+") {
			continue
		}
		if strings.Contains(option, "a") || strings.HasSuffix(option, "o") && i+1 < len(args) && args[i+1] == "allexport" {
			p.exportAll = option[0] == '-'
		}
	}
}
