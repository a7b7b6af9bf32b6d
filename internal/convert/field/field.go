// Package field reads values out of a foreign document, leniently: keys that
// are not asked for are passed over, and each value keeps its position.
package field

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A Field is a place in a document that may or may not be written. Reading one
// that is absent or wrong gives an unset value, so that callers need no checks.
type Field struct {
	Path string
	Node *document.Node // nil if absent
	Pos  cluster.Pos    // of the key, or of the nearest one that is written

	problems *cluster.Problems
}

// Root returns the document as a field. What is wrong in it is added to problems.
func Root(root *document.Node, problems *cluster.Problems) Field {
	return Field{Node: root, Pos: root.Pos, problems: problems}
}

// Given reports whether the field is written.
func (f Field) Given() bool { return f.Node != nil }

// Fail records a problem with a field that is written.
func (f Field) Fail(err error) { f.problems.Addf(f.Node.Pos, "", "%s: %v", f.Path, err) }

// Get follows a dotted path of keys.
func (f Field) Get(path string) Field {
	for key := range strings.SplitSeq(path, ".") {
		f = f.Key(key)
	}
	return f
}

// Key follows one key, which may hold dots. An empty string is no value.
func (f Field) Key(key string) Field {
	entries := f.Entries()
	f.Node, f.Path = nil, strings.TrimPrefix(f.Path+"."+key, ".")
	for _, entry := range entries {
		if entry.Key == key && (entry.Value.Kind != document.Scalar || entry.Value.Text != "") {
			f.Node, f.Pos = entry.Value, entry.Pos
		}
	}
	return f
}

// Or returns f if it is written, else the first fallback that is, else f.
func (f Field) Or(fallbacks ...Field) Field {
	if i := slices.IndexFunc(fallbacks, Field.Given); !f.Given() && i >= 0 {
		return fallbacks[i]
	}
	return f
}

// Entries returns a mapping's entries, less the null ones.
func (f Field) Entries() []document.Field {
	if !f.Given() {
		return nil
	}
	if f.Node.Kind != document.Mapping {
		f.Fail(f.Node.Mismatch("a mapping"))
	}
	return slices.DeleteFunc(slices.Clone(f.Node.Fields), func(e document.Field) bool { return e.Value.Kind == document.Null })
}

// Items returns a list's items. A lone value is a list of one.
func (f Field) Items() []Field {
	if !f.Given() {
		return nil
	}
	var items []Field
	for i, n := range f.Node.Elements() {
		items = append(items, Field{fmt.Sprintf("%s[%d]", f.Path, i), n, n.Pos, f.problems})
	}
	return items
}

// Read converts the field with as.
func Read[T any](f Field, as func(*document.Node) (T, error)) cluster.Value[T] {
	if !f.Given() {
		return cluster.Value[T]{}
	}
	v, err := as(f.Node)
	if err != nil {
		f.Fail(err)
		return cluster.Value[T]{}
	}
	return cluster.At(v, f.Pos)
}

// Word reads a name or keyword.
func (f Field) Word() cluster.Value[string] { return Read(f, (*document.Node).Word) }

// Bool reads a switch.
func (f Field) Bool() cluster.Value[bool] { return Read(f, (*document.Node).Bool) }

// Int reads a whole number.
func (f Field) Int() cluster.Value[int] { return Read(f, (*document.Node).Int) }

// Prefix reads a CIDR.
func (f Field) Prefix() cluster.Value[netip.Prefix] { return Read(f, (*document.Node).Prefix) }

// Addr reads an IP address.
func (f Field) Addr() cluster.Value[netip.Addr] { return Read(f, (*document.Node).Addr) }

// Choice reads one of the choices, in any letter case.
func (f Field) Choice(choices ...string) cluster.Value[string] {
	return Read(f, func(n *document.Node) (string, error) {
		word, err := n.Word()
		if err != nil {
			return "", err
		}
		for _, choice := range choices {
			if strings.EqualFold(word, choice) {
				return choice, nil
			}
		}
		return "", fmt.Errorf("unknown value %q: %s", word, spelling.Hint(word, choices))
	})
}

// Prefixes reads a list of CIDRs. With none, the list is unset.
func (f Field) Prefixes() cluster.List[netip.Prefix] {
	var list cluster.List[netip.Prefix]
	for _, item := range f.Items() {
		if p := item.Prefix(); p.IsSet() {
			list.Source = cluster.Source{Pos: f.Pos, Origin: cluster.Written}
			list.Items = append(list.Items, p)
		}
	}
	return list
}
