// Package cluster is the model of a cluster's network: what was written, where,
// and what follows from the defaults and the dataplane's profile. It does no I/O.
//
// Readers produce a [Description] per file, [Merge] joins them, and [Resolve]
// turns the result into a [Cluster], in which every value is filled in.
package cluster

import (
	"fmt"
	"strings"
)

// A Pos is a place in an input file. Lines and columns count from one.
type Pos struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

const awsScheme = "aws:"

// InAWS is the position of what AWS told of a resource. It has no line.
func InAWS(resource string) Pos { return Pos{File: awsScheme + resource} }

// Live reports whether p is in a cloud account, and not in a file.
func (p Pos) Live() bool { return p.Line == 0 && strings.HasPrefix(p.File, awsScheme) }

// Or returns p, or the fallback if p is nowhere.
func (p Pos) Or(fallback Pos) Pos {
	if p == (Pos{}) {
		return fallback
	}
	return p
}

// An Origin says how a value came to be.
type Origin uint8

// The origins. In a Description, anything but Unset counts as given.
const (
	Unset      Origin = iota
	Written           // stands in a file
	Default           // ours, a profile's, or that of a foreign file's own tool
	Discovered        // read from the node
	Assumed           // a stand-in for an address range that nobody gave
)

// A Source says where a value came from.
type Source struct {
	// Pos is the value's key, or the value itself in a list. For a default it
	// is the nearest thing that was written.
	Pos    Pos
	Origin Origin
	// Unknown means that the value cannot be told; it is then the zero value.
	Unknown bool
}

// IsSet reports whether there is a value, be it "unknown".
func (s Source) IsSet() bool { return s.Origin != Unset }

// Known reports whether there is a value that can be relied on.
func (s Source) Known() bool { return s.IsSet() && !s.Unknown }

// A Value is a setting and its source.
type Value[T any] struct {
	V T
	Source
}

// At returns a value that was written at pos.
func At[T any](v T, pos Pos) Value[T] { return Value[T]{v, Source{Pos: pos, Origin: Written}} }

// DefaultAt returns a default whose nearest written thing is at pos.
func DefaultAt[T any](v T, pos Pos) Value[T] { return Value[T]{v, Source{Pos: pos, Origin: Default}} }

// UnknownAt is the source of a value that what stands at pos does not tell.
func UnknownAt(pos Pos) Source { return Source{Pos: pos, Origin: Default, Unknown: true} }

func (v *Value[T]) orDefault(def T, pos Pos) {
	if !v.IsSet() {
		*v = DefaultAt(def, pos)
	}
}

func (s *Source) orUnknown(pos Pos) {
	if !s.IsSet() {
		*s = UnknownAt(pos)
	}
}

// A List is a setting with several values. An empty list can be set.
type List[T any] struct {
	Items []Value[T]
	Source
}

// ListOf returns a list whose items all come from src.
func ListOf[T any](src Source, values ...T) List[T] {
	l := List[T]{Source: src}
	for _, v := range values {
		l.Items = append(l.Items, Value[T]{v, src})
	}
	return l
}

// Values returns the items without their sources.
func (l List[T]) Values() []T {
	out := make([]T, len(l.Items))
	for i, item := range l.Items {
		out[i] = item.V
	}
	return out
}

func (l *List[T]) orDefault(pos Pos, values ...T) {
	if !l.IsSet() {
		*l = ListOf(Source{Pos: pos, Origin: Default}, values...)
	}
}
