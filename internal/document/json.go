package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A jsonParser exists because JSON is not quite YAML: the YAML parser refuses
// leading tabs, escaped surrogate pairs and one value after another.
type jsonParser struct {
	decoder  *json.Decoder
	cursor   *cursor
	problems cluster.Problems
}

// parseJSON reports false if text is anything but a run of JSON objects and arrays.
func parseJSON(name, text string) ([]*Node, cluster.Problems, bool) {
	p := jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), cursor: newCursor(name, text)}
	p.decoder.UseNumber()
	var documents []*Node
	for {
		rest := strings.TrimLeft(text[p.decoder.InputOffset():], " \t\n")
		if rest == "" {
			return documents, p.problems, true
		}
		if isComment(rest) && (documents != nil || commentedJSON.MatchString(rest)) {
			return nil, commentAt(name, text, rest), true
		}
		if rest[0] != '{' && rest[0] != '[' {
			return nil, nil, false
		}
		root, err := p.value(1)
		if refusal, ok := errors.AsType[cluster.Problem](err); ok {
			return nil, cluster.Problems{refusal}, true
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, cluster.Problems{CutOff(newCursor(name, text).at(len(strings.TrimRight(text, " \t\n"))))}, true
		}
		if rest = strings.TrimLeft(text[p.decoder.InputOffset():], " \t\n,:"); err != nil && isComment(rest) {
			return nil, commentAt(name, text, rest), true
		}
		if err != nil {
			return nil, nil, false //nolint:nilerr // it may be YAML, and if not, that parser says where it goes wrong
		}
		documents = append(documents, root)
	}
}

var commentedJSON = regexp.MustCompile(`^(//.*\n\s*|/\*(?s:.*?)\*/\s*)+[{[]`)

func isComment(text string) bool {
	return strings.HasPrefix(text, "//") || strings.HasPrefix(text, "/*")
}

// commentAt refuses the comment with which rest, the end of text, starts. YAML would take it for a part of the next key.
func commentAt(name, text, rest string) cluster.Problems {
	return cluster.Problems{{Pos: newCursor(name, text).at(len(text) - len(rest)), Message: "invalid JSON: it cannot hold comments", Remedy: "remove the comment"}}
}

// CutOff is the refusal of a JSON file that ends at pos, inside a value.
func CutOff(pos cluster.Pos) cluster.Problem {
	return cluster.Problem{Pos: pos, Message: "the JSON ends in the middle of a value: the file is cut off", Remedy: "write or copy it again"}
}

// next returns the next token and where it starts.
func (p *jsonParser) next() (json.Token, cluster.Pos, error) {
	text := p.cursor.text
	pos := p.cursor.at(len(text) - len(strings.TrimLeft(text[p.decoder.InputOffset():], " \t\n,:")))
	token, err := p.decoder.Token()
	return token, pos, err
}

func (p *jsonParser) value(depth int) (*Node, error) {
	token, pos, err := p.next()
	if err != nil {
		return nil, err
	}
	if token == nil {
		return &Node{Pos: pos}, nil
	}
	delimiter, nested := token.(json.Delim)
	switch {
	case !nested:
		_, quoted := token.(string)
		return &Node{Kind: Scalar, Pos: pos, Text: fmt.Sprint(token), Literal: !quoted}, nil
	case depth > MaxDepth:
		return nil, tooDeep(pos)
	case delimiter == '[':
		return p.array(pos, depth)
	default:
		return p.object(pos, depth)
	}
}

func (p *jsonParser) array(pos cluster.Pos, depth int) (*Node, error) {
	n := &Node{Kind: List, Pos: pos}
	for p.decoder.More() {
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		n.Items = append(n.Items, item)
	}
	_, _, err := p.next()
	return n, err
}

func (p *jsonParser) object(pos cluster.Pos, depth int) (*Node, error) {
	var set fieldSet
	for p.decoder.More() {
		key, keyPos, err := p.next()
		if err != nil {
			return nil, err
		}
		value, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		set.addUnique(Field{Key: fmt.Sprint(key), Pos: keyPos, Value: value}, &p.problems)
	}
	_, _, err := p.next()
	return &Node{Kind: Mapping, Pos: pos, Fields: set.fields}, err
}
