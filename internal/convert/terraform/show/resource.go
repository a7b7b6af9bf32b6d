package show

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Resource is one instance of a resource or data source, or else something outside the files of which only the id is known.
type Resource struct {
	Type          string
	Data, Outside bool

	file    *file
	address string
	at      int
	// The last three have the shape of the first, with true where a value is so.
	values, unknown, sensitive, alsoSensitive node

	group *group // nil if the address cannot be parsed
	key   string
	twin  *Resource // the one that stands for it
}

// Managed reports whether the files create or own the resource, and so are likely to tell all about it.
func (r *Resource) Managed() bool { return r != nil && !r.Data && !r.Outside }

// Pos is where the resource stands, or the first mention of one that is outside.
func (r *Resource) Pos() cluster.Pos { return r.file.pos(r.at) }

// String returns the address, or the id of one that is outside, safe to print.
func (r *Resource) String() string {
	if word, ok := printable(r.address); ok {
		return word
	}
	return document.Quote(r.address)
}

// Label is a short name that others may share: aws_subnet.private[0] gives private-0.
func (r *Resource) Label() string {
	if r.group == nil {
		return r.String()
	}
	if word, ok := printable(strings.TrimSuffix(r.group.name+"-"+r.key, "-")); ok {
		return word
	}
	return r.String()
}

// A Module is one instance of a module. It serves to be compared.
type Module struct{ *module }

// Module returns the one in which the resource is declared.
func (r *Resource) Module() Module {
	if r.group == nil {
		return Module{}
	}
	return Module{r.group.module}
}

func printable(text string) (string, bool) {
	word, err := (&document.Node{Kind: document.Scalar, Text: strings.ToValidUTF8(text, "\x00")}).Word()
	return strings.Clone(word), err == nil && word != ""
}

// Get returns an attribute, as [Attr.Get] does. A nil resource has none.
func (r *Resource) Get(path string) Attr {
	if r == nil {
		return Attr{}
	}
	whole := Attr{of: r, at: r.at, value: r.values, unknown: r.unknown, sensitive: [2]node{r.sensitive, r.alsoSensitive}}
	if r.group != nil {
		whole.written = r.group.declaration.expressions
	}
	return whole.Get(path)
}

// An Attr is an attribute, a block or an item of a list. Reading one that is absent,
// not known until apply, sensitive or of another type gives an unset value.
type Attr struct {
	of             *Resource
	at             int
	value, unknown node
	sensitive      [2]node
	// written is its expression or block in the configuration, or the expression that it is a part of.
	written node
	partOf  bool
	// unseen is set within a dynamic block, which the configuration leaves out.
	unseen bool
}

// Pos is the attribute's key, or the nearest thing that is there.
func (a Attr) Pos() cluster.Pos {
	if a.of == nil {
		return cluster.Pos{}
	}
	return a.of.file.pos(a.at)
}

// Source says that a value was written at the attribute.
func (a Attr) Source() cluster.Source { return cluster.Source{Pos: a.Pos(), Origin: cluster.Written} }

// Get follows a dotted path. A list on the way stands for its first item, as a block that is allowed once is written so.
func (a Attr) Get(path string) Attr {
	for key := range strings.SplitSeq(path, ".") {
		if a.value.isList() && !a.value.isBlank() {
			a = a.Items()[0]
		} else if a.written.isList() {
			a.written = first(a.written)
		}
		a = a.Key(key)
	}
	return a
}

func first(list node) node {
	for item := range list.elements() {
		return item
	}
	return node{}
}

// Key follows one key, which may hold dots.
func (a Attr) Key(key string) Attr {
	value, at := a.value.member(key)
	a.value, a.unknown = value, under(a.unknown, key)
	a.sensitive = [2]node{under(a.sensitive[0], key), under(a.sensitive[1], key)}
	if value.exists() {
		a.at = at
	}
	if isExpression(a.written) {
		a.partOf = true
	} else {
		a.written = a.written.get(key)
	}
	return a
}

// under descends in a mask, where true covers all that is below.
func under(mask node, key string) node {
	if mask.isTrue() {
		return mask
	}
	return mask.get(key)
}

func isExpression(n node) bool {
	return n.get("references").isList() || n.get("constant_value").exists()
}

// Items returns a list's items.
func (a Attr) Items() []Attr {
	masks := [3]node{a.unknown, a.sensitive[0], a.sensitive[1]}
	var lists [3][]node
	for i, mask := range masks {
		lists[i] = slices.Collect(mask.elements())
	}
	whole, shown := isExpression(a.written), a.written.exists()
	var items []Attr
	for value := range a.value.elements() {
		var own [3]node
		for i, mask := range masks {
			if mask.isTrue() {
				own[i] = mask
			} else if len(items) < len(lists[i]) {
				own[i] = lists[i][len(items)]
			}
		}
		item := Attr{of: a.of, at: value.at, value: value, unknown: own[0], sensitive: [2]node{own[1], own[2]}, unseen: a.unseen || !shown}
		if whole {
			item.written, item.partOf = a.written, true
		}
		items = append(items, item)
	}
	if a.written.isList() {
		matchBlocks(items, slices.Collect(a.written.elements()))
	}
	return items
}

// matchBlocks finds each item's block in the configuration. The items of a set come in an order of their own.
func matchBlocks(items []Attr, blocks []node) {
	const most = 64 // each is held against each
	if len(items) == 1 && len(blocks) == 1 {
		items[0].written = blocks[0]
		return
	}
	fitting, used := make([][]int, len(blocks)), make([]bool, len(blocks))
	for b, block := range blocks {
		for i := 0; i < len(items) && max(len(items), len(blocks)) <= most; i++ {
			if items[i].fits(block) {
				fitting[b] = append(fitting[b], i)
			}
		}
	}
	for i := range items {
		items[i].unseen = true
		for b, block := range blocks {
			// Among items that look the same, it makes no difference which gets which block.
			differs := func(j int) bool { return items[j].value.raw != items[i].value.raw }
			if !used[b] && slices.Contains(fitting[b], i) && !slices.ContainsFunc(fitting[b], differs) {
				items[i].written, items[i].unseen, used[b] = block, false, true
				break
			}
		}
	}
}

func (a Attr) fits(block node) bool {
	for key, expression := range block.members() {
		value, constant := a.Key(key), expression.get("constant_value")
		if !constant.isBlank() && !slices.Equal(scalars(constant), scalars(value.value)) || expression.get("references").exists() && value.value.isBlank() && !value.Unknown() {
			return false
		}
	}
	return true
}

func scalars(n node) []string {
	texts := []string{n.text()}
	for item := range n.elements() {
		texts = append(texts, item.text())
	}
	slices.Sort(texts)
	return texts
}

// Given reports whether the attribute has a value now that is not null or empty.
func (a Attr) Given() bool { return !a.value.isBlank() }

// Configured reports whether the configuration is seen to set the attribute.
func (a Attr) Configured() bool {
	return a.written.exists() && a.written.get("constant_value").raw != "null"
}

// Unknown reports whether the value is not known until apply.
func (a Attr) Unknown() bool {
	// Terraform leaves out only what is unknown, so that tells even in a plan that is stripped of its changes.
	return a.unknown.isTrue() || !a.value.exists() && !a.partOf && a.written.get("references").exists()
}

// Secret reports whether Terraform marks the value as sensitive.
func (a Attr) Secret() bool { return a.sensitive[0].isTrue() || a.sensitive[1].isTrue() }

// Untold reports whether the attribute is set to something that cannot be read or must not be shown.
// One that is unknown only because it is left to the provider is not untold: its default holds.
func (a Attr) Untold() bool {
	return a.Secret() && a.Given() || a.Unknown() && (a.Configured() || a.unseen)
}

// Unguarded returns the text even if it is sensitive. It is for comparing and parsing, never for showing.
func (a Attr) Unguarded() string { return a.value.text() }

// Is reports whether the value is that text, in any letter case.
func (a Attr) Is(text string) bool { return strings.EqualFold(a.value.text(), text) }

func read[T any](a Attr, parse func(string) (T, bool)) cluster.Value[T] {
	if text := a.value.text(); text != "" && !a.Secret() {
		if v, ok := parse(text); ok {
			return cluster.At(v, a.Pos())
		}
	}
	return cluster.Value[T]{}
}

// Word reads a name or keyword that is safe to print.
func (a Attr) Word() cluster.Value[string] { return read(a, printable) }

// Bool reads a switch.
func (a Attr) Bool() cluster.Value[bool] {
	return read(a, func(text string) (bool, bool) {
		b, err := strconv.ParseBool(text)
		return b, err == nil
	})
}

// Int reads a whole number from least to most. Providers write 0 for one that is not set.
func (a Attr) Int(least, most int) cluster.Value[int] {
	return read(a, func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && n >= least && n <= most
	})
}

// Prefix reads a CIDR.
func (a Attr) Prefix() cluster.Value[netip.Prefix] {
	return read(a, func(text string) (netip.Prefix, bool) {
		p, err := prefixes.Parse(text)
		return p, err == nil
	})
}
