package kops

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// notes gathers what the reading of a manifest has to tell.
type notes struct {
	problems    cluster.Problems
	assumptions []string
	ignored     map[cluster.Pos]bool
}

func (n *notes) assume(format string, args ...any) {
	if sentence := fmt.Sprintf(format, args...); !slices.Contains(n.assumptions, sentence) {
		n.assumptions = append(n.assumptions, sentence)
	}
}

// A field is a place in a document that may or may not be written. Reading one
// that is absent or wrong gives an unset value, so that callers need no checks.
type field struct {
	*notes
	version string
	path    string
	node    *document.Node // nil if absent
	pos     cluster.Pos    // of the key, or of the nearest one that is written
}

func (f field) given() bool { return f.node != nil }

func (f field) fail(err error) { f.problems.Addf(f.node.Pos, "", "%s: %v", f.path, err) }

// get follows a dotted path of keys.
func (f field) get(path string) field {
	for key := range strings.SplitSeq(path, ".") {
		parent := f
		f.node, f.path = nil, strings.TrimPrefix(f.path+"."+key, ".")
		for _, entry := range parent.entries() {
			switch {
			// To kOps an empty string is no value.
			case entry.Key == key && (entry.Value.Kind != document.Scalar || entry.Value.Text != ""):
				f.node, f.pos = entry.Value, entry.Pos
			case entry.Key != key && misspells(entry.Key, key):
				f.ignore(entry.Pos, entry.Key, f.path)
			}
		}
	}
	return f
}

// misspells is strict, because the manifest is full of keys that are not read here.
func misspells(written, key string) bool {
	const distinctive, slips = 14, 2
	return strings.EqualFold(written, key) ||
		len(key) >= distinctive && len(written) <= len(key)+slips && levenshtein.ComputeDistance(written, key) <= slips
}

// ignore tells of a key that kOps's decoder drops without a word.
func (f field) ignore(pos cluster.Pos, key, instead string) {
	if !f.ignored[pos] {
		f.ignored[pos] = true
		f.assume("%s at %s has no effect: kOps ignores it in a %s file, which has %s instead.",
			document.Quote(key), pos, f.version, instead)
	}
}

// either follows the path of the document's API version.
func (f field) either(inV1alpha2, inV1alpha3 string) field {
	own, other := inV1alpha2, inV1alpha3
	if f.version == v1alpha3 {
		own, other = other, own
	}
	quiet := f
	quiet.notes = &notes{ignored: map[cluster.Pos]bool{}}
	if stray := quiet.get(other); stray.given() {
		f.ignore(stray.pos, other, f.path+"."+own)
	}
	return f.get(own)
}

// or returns f if it is written, else the first fallback that is, else f.
func (f field) or(fallbacks ...field) field {
	if i := slices.IndexFunc(fallbacks, field.given); !f.given() && i >= 0 {
		return fallbacks[i]
	}
	return f
}

// entries returns a mapping's entries, less the null ones.
func (f field) entries() []document.Field {
	if !f.given() {
		return nil
	}
	if f.node.Kind != document.Mapping {
		f.fail(f.node.Mismatch("a mapping"))
	}
	return slices.DeleteFunc(slices.Clone(f.node.Fields), func(e document.Field) bool { return e.Value.Kind == document.Null })
}

func (f field) items() []field {
	if !f.given() {
		return nil
	}
	var items []field
	for i, n := range f.node.Elements() {
		item := f
		item.node, item.pos, item.path = n, n.Pos, fmt.Sprintf("%s[%d]", f.path, i)
		items = append(items, item)
	}
	return items
}

func read[T any](f field, as func(*document.Node) (T, error)) cluster.Value[T] {
	if !f.given() {
		return cluster.Value[T]{}
	}
	v, err := as(f.node)
	if err != nil {
		f.fail(err)
		return cluster.Value[T]{}
	}
	return cluster.At(v, f.pos)
}

func (f field) word() cluster.Value[string]         { return read(f, (*document.Node).Word) }
func (f field) boolean() cluster.Value[bool]        { return read(f, (*document.Node).Bool) }
func (f field) number() cluster.Value[int]          { return read(f, (*document.Node).Int) }
func (f field) prefix() cluster.Value[netip.Prefix] { return read(f, (*document.Node).Prefix) }
func (f field) addr() cluster.Value[netip.Addr]     { return read(f, (*document.Node).Addr) }

// choice reads one of the choices, in any letter case.
func (f field) choice(choices ...string) cluster.Value[string] {
	return read(f, func(n *document.Node) (string, error) {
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

// switchedOn reads a switch that v1alpha2 has inverted, under another name.
func (f field) switchedOn(offInV1alpha2, onInV1alpha3 string) cluster.Value[bool] {
	v := f.either(offInV1alpha2, onInV1alpha3).boolean()
	if v.IsSet() && f.version == v1alpha2 {
		v.V = !v.V
	}
	return v
}

func (f field) prefixes() cluster.List[netip.Prefix] {
	var list cluster.List[netip.Prefix]
	for _, item := range f.items() {
		if p := item.prefix(); p.IsSet() {
			list.Source = cluster.Source{Pos: f.pos, Origin: cluster.Written}
			list.Items = append(list.Items, p)
		}
	}
	return list
}

func orDefault[T any](v cluster.Value[T], def T, pos cluster.Pos) cluster.Value[T] {
	if v.IsSet() {
		return v
	}
	return cluster.DefaultAt(def, pos)
}

// following returns v as a consequence of another value, with that one's source.
func following[T any](cause cluster.Source, v T) cluster.Value[T] {
	return cluster.Value[T]{V: v, Source: cause}
}

func unknown[T any](pos cluster.Pos) cluster.Value[T] {
	return cluster.Value[T]{Source: cluster.UnknownAt(pos)}
}

// listOf lists the values that are set. With none, the list is unset.
func listOf[T any](values ...cluster.Value[T]) cluster.List[T] {
	var list cluster.List[T]
	for _, v := range values {
		if !v.IsSet() {
			continue
		}
		if !list.IsSet() {
			list.Source = v.Source
		}
		list.Items = append(list.Items, v)
	}
	return list
}
