package nomad

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// maxBytes is far above any agent's configuration. The lexer holds all its tokens at once.
const maxBytes = 1 << 20

// A parser reads the first version of HCL, as Nomad's agent does. The second's parser refuses much that
// real files hold (quoted and dotted keys, commas, several keys on a line), so only its lexer is used.
// A block and a mapping are the same thing, labels nest, and a key may stand several times.
type parser struct {
	name   string
	text   []byte
	tokens hclsyntax.Tokens
}

// parseHCL returns what it read before a problem too, by which a broken file is still recognised.
func parseHCL(name string, text []byte) (*document.Node, *cluster.Problem) {
	tokens, _ := hclsyntax.LexConfig(withoutTemplates(text), name, hcl.InitialPos) // what is wrong is also a token
	p := parser{name, text, slices.DeleteFunc(tokens, func(t hclsyntax.Token) bool {
		return t.Type == hclsyntax.TokenNewline || t.Type == hclsyntax.TokenComment
	})}
	root := &document.Node{Kind: document.Mapping, Pos: p.pos()}
	return root, p.body(root, hclsyntax.TokenEOF, 1)
}

// withoutTemplates hides what only the second version takes for the start of a template, and keeps every offset.
func withoutTemplates(text []byte) []byte {
	out := bytes.ReplaceAll(text, []byte("%{"), []byte("_{"))
	for line := range bytes.Lines(out) {
		for i := len(line) - 1; i > 0 && line[i] != '}'; i-- {
			if line[i] == '{' && line[i-1] == '$' {
				line[i-1] = '_'
			}
		}
	}
	return out
}

func (p *parser) at(kind hclsyntax.TokenType) bool { return p.tokens[0].Type == kind }

func (p *parser) pos() cluster.Pos {
	start := p.tokens[0].Range.Start
	return cluster.Pos{File: p.name, Line: start.Line, Column: start.Column}
}

// next takes a token. The last, which is the file's end, stays.
func (p *parser) next() hclsyntax.Token {
	t := p.tokens[0]
	if len(p.tokens) > 1 {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) skip(kind hclsyntax.TokenType) bool {
	found := p.at(kind)
	if found {
		p.next()
	}
	return found
}

// expected never quotes the file, in which there may be a token or a password.
func (p *parser) expected(what string) *cluster.Problem {
	if p.at(hclsyntax.TokenEOF) {
		return &cluster.Problem{Pos: p.pos(), Message: "the HCL ends where " + what + " should stand: the file is cut off", Remedy: "write or copy it again"}
	}
	return &cluster.Problem{Pos: p.pos(), Message: "invalid HCL: expected " + what, Remedy: "check the file with: nomad config validate"}
}

func (p *parser) body(into *document.Node, end hclsyntax.TokenType, depth int) *cluster.Problem {
	for !p.skip(end) {
		if !p.at(hclsyntax.TokenIdent) && !p.at(hclsyntax.TokenOQuote) {
			return p.expected(map[bool]string{true: "a key", false: `a key or "}"`}[depth == 1])
		}
		if problem := p.entry(into, depth); problem != nil {
			return problem
		}
		p.skip(hclsyntax.TokenComma)
	}
	return nil
}

func (p *parser) entry(into *document.Node, depth int) *cluster.Problem {
	var key document.Node
	if problem := p.value(&key, depth); problem != nil {
		return problem
	}
	value := &document.Node{}
	into.Fields = append(into.Fields, document.Field{Key: key.Text, Pos: key.Pos, Value: value})
	switch {
	case p.skip(hclsyntax.TokenEqual), p.at(hclsyntax.TokenOBrace):
		problem := p.value(value, depth)
		if _, err := strconv.ParseFloat(value.Text, 64); problem == nil && value.Literal && err != nil && !isWordValue(value.Text) {
			return &cluster.Problem{Pos: value.Pos, Message: "invalid HCL: expected a value", Remedy: "put text in double quotes, and write true and false in lower case"}
		}
		return problem
	case p.at(hclsyntax.TokenIdent), p.at(hclsyntax.TokenOQuote):
		*value = document.Node{Kind: document.Mapping, Pos: p.pos()}
		return p.entry(value, depth+1)
	default:
		return p.expected(`"=" or "{"`)
	}
}

func isWordValue(word string) bool {
	_, err := strconv.ParseInt(word, 0, 64)
	return err == nil || word == "true" || word == "false"
}

func (p *parser) value(n *document.Node, depth int) *cluster.Problem {
	if n.Pos = p.pos(); depth > document.MaxDepth {
		return &cluster.Problem{Pos: n.Pos, Message: fmt.Sprintf("nesting is deeper than the limit of %d levels", document.MaxDepth)}
	}
	switch {
	case p.skip(hclsyntax.TokenOBrace):
		n.Kind = document.Mapping
		return p.body(n, hclsyntax.TokenCBrace, depth+1)
	case p.skip(hclsyntax.TokenOBrack):
		n.Kind = document.List
		return p.list(n, depth+1)
	case p.at(hclsyntax.TokenOQuote):
		return p.quoted(n, hclsyntax.TokenOQuote, hclsyntax.TokenCQuote)
	case p.at(hclsyntax.TokenOHeredoc):
		return p.quoted(n, hclsyntax.TokenOHeredoc, hclsyntax.TokenCHeredoc)
	}
	// A word is all that touches: a.b-c, -1, 0x1f.
	parts := []hclsyntax.TokenType{hclsyntax.TokenIdent, hclsyntax.TokenNumberLit, hclsyntax.TokenDot, hclsyntax.TokenMinus}
	start := p.tokens[0].Range.Start.Byte
	end := start
	for slices.Contains(parts, p.tokens[0].Type) && p.tokens[0].Range.Start.Byte == end {
		end = p.next().Range.End.Byte
	}
	if end == start {
		return p.expected("a value")
	}
	n.Kind, n.Text, n.Literal = document.Scalar, string(p.text[start:end]), true
	return nil
}

func (p *parser) list(n *document.Node, depth int) *cluster.Problem {
	for !p.skip(hclsyntax.TokenCBrack) {
		item := &document.Node{}
		n.Items = append(n.Items, item)
		if problem := p.value(item, depth); problem != nil {
			return problem
		}
		if !p.skip(hclsyntax.TokenComma) && !p.at(hclsyntax.TokenCBrack) {
			return p.expected(`"," or "]"`)
		}
	}
	return nil
}

// quoted reads a string or a heredoc. What stands in ${} is text too.
func (p *parser) quoted(n *document.Node, open, shut hclsyntax.TokenType) *cluster.Problem {
	start := p.next().Range.End.Byte
	for depth := 1; ; {
		switch {
		case p.at(hclsyntax.TokenEOF), p.at(hclsyntax.TokenQuotedNewline):
			return p.expected("the end of the string")
		case p.at(open):
			depth++
		case p.at(shut):
			depth--
		}
		if t := p.next(); depth == 0 {
			n.Kind, n.Text = document.Scalar, string(p.text[start:t.Range.Start.Byte])
			break
		}
	}
	if plain, err := strconv.Unquote(`"` + n.Text + `"`); err == nil && open == hclsyntax.TokenOQuote {
		n.Text = plain
	}
	n.Text = strings.ToValidUTF8(n.Text, "\ufffd")
	return nil
}
