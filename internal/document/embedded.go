package document

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Embedded parses a scalar that holds a file, as a ConfigMap's values do. Positions are those of
// the outer file: exact within a block (|), and the scalar's own where it is quoted or folded.
func (n *Node) Embedded() ([]*Node, cluster.Problems) {
	if n.Kind != Scalar {
		return nil, cluster.Problems{{Pos: n.Pos, Message: n.Mismatch("a file's text").Error(), Remedy: `put "|" after the key`}}
	}
	outer := func(inner *cluster.Pos) {
		if n.body.Line == 0 || inner.Line == 0 {
			*inner = n.Pos
			return
		}
		inner.Line += n.body.Line - 1
		inner.Column += n.body.Column - 1
	}
	documents, problems := Parse(n.Pos.File, []byte(n.Text))
	for i := range problems {
		outer(&problems[i].Pos)
	}
	for _, root := range documents {
		root.move(outer)
	}
	return documents, problems
}

func (n *Node) move(to func(*cluster.Pos)) {
	to(&n.Pos)
	n.body = cluster.Pos{}
	for _, item := range n.Items {
		item.move(to)
	}
	for i := range n.Fields {
		to(&n.Fields[i].Pos)
		n.Fields[i].Value.move(to)
	}
}

// body finds a literal block's indentation by its first line that is not empty.
func (p *yamlParser) body(y *yaml.Node) cluster.Pos {
	if y.Style&yaml.LiteralStyle == 0 {
		return cluster.Pos{}
	}
	rest := strings.TrimLeft(y.Value, "\n")
	first, _, _ := strings.Cut(rest, "\n")
	if at := y.Line + len(y.Value) - len(rest); at < len(p.lines()) {
		if indent, ok := strings.CutSuffix(p.lines()[at], first); ok {
			return cluster.Pos{File: p.name, Line: y.Line + 1, Column: len(indent) + 1}
		}
	}
	return cluster.Pos{}
}
