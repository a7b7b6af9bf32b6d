package document

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Kind is the shape of a value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Scalar
	List
	Mapping
)

// A Node is a value in a file. A scalar has no type of its own: the reader asks
// for the one it needs, so quoting makes no difference.
type Node struct {
	Kind   Kind
	Pos    cluster.Pos
	Text   string  // of a scalar
	Items  []*Node // of a list
	Fields []Field // of a mapping, each key once
	// Literal marks a scalar that was written as a number or a boolean.
	Literal bool
	// body is where the lines of a block scalar start, if they stand in the file as they do in Text.
	body cluster.Pos
}

// A Field is a mapping's entry.
type Field struct {
	Key   string
	Pos   cluster.Pos // of the key
	Value *Node
}

// Field returns the mapping's entry for key. A null value counts as none.
func (n *Node) Field(key string) (Field, bool) {
	for _, f := range n.Fields {
		if f.Key == key && f.Value.Kind != Null {
			return f, true
		}
	}
	return Field{}, false
}

// TextOf returns the trimmed text of the mapping's scalar at key, or "".
func (n *Node) TextOf(key string) string {
	if f, ok := n.Field(key); ok {
		return strings.TrimSpace(f.Value.Text)
	}
	return ""
}

// Elements returns a list's items, less the null ones. A lone value is a list of one.
func (n *Node) Elements() []*Node {
	all := n.Items
	if n.Kind != List {
		all = []*Node{n}
	}
	var out []*Node
	for _, item := range all {
		if item.Kind != Null {
			out = append(out, item)
		}
	}
	return out
}

// Mismatch is the error for a value that is not what is wanted, such as "a mapping".
func (n *Node) Mismatch(want string) error {
	found := [...]string{Null: "nothing", Scalar: Quote(n.Text), List: "a list", Mapping: "a mapping"}[n.Kind]
	return fmt.Errorf("expected %s, found %s", want, found)
}

// Bool reads true, yes, on and their opposites, in any letter case.
func (n *Node) Bool() (bool, error) {
	switch strings.ToLower(strings.TrimSpace(n.Text)) {
	case "true", "yes", "y", "on":
		return true, nil
	case "false", "no", "n", "off":
		return false, nil
	}
	return false, n.Mismatch("true or false")
}

// Int reads a whole number, also where a generator wrote it as 1500.0 or 1e3.
func (n *Node) Int() (int, error) {
	f, err := strconv.ParseFloat(strings.TrimSpace(n.Text), 64)
	if err != nil || f != math.Trunc(f) {
		return 0, n.Mismatch("a whole number")
	}
	if math.Abs(f) > math.MaxInt32 {
		return 0, fmt.Errorf("%s is out of range", Quote(n.Text))
	}
	return int(f), nil
}

// Word reads a name or keyword: short, trimmed, and safe to print.
func (n *Node) Word() (string, error) {
	const longest = 512
	word := strings.TrimSpace(n.Text)
	switch {
	case n.Kind != Scalar:
		return "", n.Mismatch("a single value")
	case len(word) > longest:
		return "", fmt.Errorf("%s is longer than the limit of %d bytes", Quote(word), longest)
	case strings.ContainsFunc(word, isHidden):
		return "", fmt.Errorf("%s holds a control or invisible character", Quote(word))
	}
	return word, nil
}

// isHidden spares the two joiners, which emoji and several scripts need.
func isHidden(r rune) bool { return !unicode.IsGraphic(r) && r != '\u200c' && r != '\u200d' }

// Verbatim reads a scalar's text as it stands. It may span lines, but holds nothing that drives a terminal.
func (n *Node) Verbatim() (string, error) {
	switch {
	case n.Kind != Scalar:
		return "", n.Mismatch("a single value")
	case strings.ContainsFunc(n.Text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }):
		return "", fmt.Errorf("%s holds a control character", Quote(n.Text))
	}
	return n.Text, nil
}

// Prefix reads a CIDR.
func (n *Node) Prefix() (netip.Prefix, error) {
	if n.Kind != Scalar {
		return netip.Prefix{}, n.Mismatch("a CIDR")
	}
	word, err := n.Word()
	if err != nil {
		return netip.Prefix{}, err
	}
	return prefixes.Parse(word)
}

// Addr reads an IP address.
func (n *Node) Addr() (netip.Addr, error) {
	word := strings.TrimSpace(n.Text)
	if a, err := netip.ParseAddr(word); err == nil && a.Zone() == "" {
		return a.Unmap(), nil
	}
	if p, err := netip.ParsePrefix(word); err == nil {
		return netip.Addr{}, fmt.Errorf("%q is a range: write the address alone, as %s", word, p.Addr())
	}
	return netip.Addr{}, n.Mismatch("an IP address")
}

// Quote shows text from a file in a message, escaped and cut short.
func Quote(text string) string {
	const longest = 80
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "") + "…")
	}
	return strconv.Quote(text)
}
