package document

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// bytesPerValue makes long text count as several values, so that aliases cannot multiply it either.
const bytesPerValue = 128

// A yamlParser turns the library's trees into ours.
type yamlParser struct {
	name     string
	lines    func() []string
	problems cluster.Problems
	open     map[*yaml.Node]bool // anchors that are being built
	aliased  int                 // the values that aliases have added
	alias    *yaml.Node          // the outermost alias that is being expanded
}

func parseYAML(name, text string) ([]*Node, cluster.Problems) {
	loader, err := yaml.NewLoader(strings.NewReader(text),
		yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(MaxDepth))))
	if err != nil {
		return nil, cluster.Problems{syntaxProblem(name, text, err)}
	}
	p := yamlParser{name: name, open: map[*yaml.Node]bool{}}
	p.lines = sync.OnceValue(func() []string { return strings.Split(text, "\n") })
	var documents []*Node
	for {
		var tree yaml.Node
		if err := loader.Load(&tree); errors.Is(err, io.EOF) {
			return documents, p.problems
		} else if err != nil {
			return nil, cluster.Problems{syntaxProblem(name, text, err)}
		}
		for _, content := range tree.Content {
			root, refusal := p.value(content, 1)
			if refusal != nil {
				return nil, cluster.Problems{*refusal}
			}
			if root.Kind != Null {
				documents = append(documents, root)
			}
		}
	}
}

func (p *yamlParser) pos(y *yaml.Node) cluster.Pos {
	return cluster.Pos{File: p.name, Line: y.Line, Column: y.Column}
}

// value returns the node, or the problem that ends the reading.
func (p *yamlParser) value(y *yaml.Node, depth int) (*Node, *cluster.Problem) {
	if p.alias != nil {
		if p.aliased += 1 + len(y.Value)/bytesPerValue; p.aliased > MaxExpansion {
			return nil, &cluster.Problem{
				Pos:     p.pos(p.alias),
				Message: fmt.Sprintf("aliases expand to more than the limit of %d values", MaxExpansion),
			}
		}
	}
	if y.Anchor != "" {
		p.open[y] = true
		defer delete(p.open, y)
	}
	if y.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(y.Tag, "!!") {
		p.problems.Addf(p.pos(y), `quote a value that starts with "!"`, "tag %s is not supported", Quote(y.Tag))
	}
	switch {
	case y.Kind == yaml.AliasNode:
		return p.expand(y, depth)
	case y.Kind == yaml.ScalarNode && y.ShortTag() == "!!null":
		return &Node{Pos: p.pos(y)}, nil
	case y.Kind == yaml.ScalarNode:
		tag := y.ShortTag()
		return &Node{Kind: Scalar, Pos: p.pos(y), Text: y.Value, Literal: tag == "!!bool" || tag == "!!int" || tag == "!!float", body: p.body(y)}, nil
	case depth > MaxDepth:
		return nil, new(tooDeep(p.pos(y)))
	case y.Kind == yaml.SequenceNode:
		return p.list(y, depth)
	default:
		return p.mapping(y, depth)
	}
}

func (p *yamlParser) expand(alias *yaml.Node, depth int) (*Node, *cluster.Problem) {
	if p.open[alias.Alias] {
		return nil, &cluster.Problem{Pos: p.pos(alias), Message: fmt.Sprintf("anchor %s contains itself", Quote(alias.Value))}
	}
	if p.alias == nil {
		p.alias = alias
		defer func() { p.alias = nil }()
	}
	n, refusal := p.value(alias.Alias, depth)
	if refusal == nil {
		n.Pos = p.pos(alias)
	}
	return n, refusal
}

func (p *yamlParser) list(y *yaml.Node, depth int) (*Node, *cluster.Problem) {
	n := &Node{Kind: List, Pos: p.pos(y), Items: make([]*Node, len(y.Content))}
	for i, content := range y.Content {
		var refusal *cluster.Problem
		if n.Items[i], refusal = p.value(content, depth+1); refusal != nil {
			return nil, refusal
		}
	}
	return n, nil
}

func (p *yamlParser) mapping(y *yaml.Node, depth int) (*Node, *cluster.Problem) {
	var set fieldSet
	var merged []*Node
	for i := 0; i+1 < len(y.Content); i += 2 {
		key, refusal := p.value(y.Content[i], depth+1)
		if refusal != nil {
			return nil, refusal
		}
		if key.Kind == List || key.Kind == Mapping {
			return nil, &cluster.Problem{
				Pos: key.Pos, Message: key.Mismatch("a key").Error(), Remedy: "if the file is a template, render it first",
			}
		}
		value, refusal := p.value(y.Content[i+1], depth+1)
		if refusal != nil {
			return nil, refusal
		}
		if y.Content[i].ShortTag() == "!!merge" {
			merged = append(merged, value.Elements()...)
		} else {
			set.addUnique(Field{Key: key.Text, Pos: key.Pos, Value: value}, &p.problems)
		}
	}
	// A mapping's own keys win over merged ones, and an earlier merge over a later.
	for _, source := range merged {
		if source.Kind != Mapping {
			p.problems.Addf(source.Pos, "", "%v", source.Mismatch("a mapping to merge"))
		}
		for _, f := range source.Fields {
			set.add(f)
		}
	}
	return &Node{Kind: Mapping, Pos: p.pos(y), Fields: set.fields}, nil
}

func syntaxProblem(name, text string, err error) cluster.Problem {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return cluster.Problem{Pos: cluster.Pos{File: name}, Message: "invalid YAML: " + err.Error()}
	}
	pos := cluster.Pos{File: name, Line: failure.Mark.Line, Column: max(failure.Mark.Column, 1)}
	if strings.Contains(failure.Message, "exceeded max depth") {
		return tooDeep(pos)
	}
	problem := cluster.Problem{Pos: pos, Message: "invalid YAML: " + failure.Message}
	if failure.ContextMsg != "" && failure.ContextMark.Line != pos.Line {
		problem.Message += fmt.Sprintf(" (%s that starts on line %d)", failure.ContextMsg, failure.ContextMark.Line)
	}
	line := lineOf(text, pos.Line)
	switch indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]; {
	case strings.Contains(indent, "\t"):
		problem.Remedy = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		problem.Remedy = "remove the Markdown fence around the document"
	case strings.Contains(text, "\u00a0"):
		// The parser takes one for a letter, and stumbles only some lines on.
		first := newCursor(name, text).at(strings.Index(text, "\u00a0"))
		problem.Remedy = fmt.Sprintf("replace the no-break spaces by plain ones; the first is at %s", first)
	case strings.Contains(line, "{{"):
		problem.Remedy = "if the file is a template, render it first"
	case strings.Contains(line, "::"):
		problem.Remedy = `quote an IPv6 address that starts or ends with "::"`
	}
	return problem
}

func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}
