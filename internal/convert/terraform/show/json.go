package show

import (
	"iter"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A node is a JSON value that is not decoded: a part of the file's text, and its offset. The zero node is absent.
type node struct {
	raw string
	at  int
}

func (n node) exists() bool   { return n.raw != "" }
func (n node) isTrue() bool   { return n.raw == "true" }
func (n node) isList() bool   { return strings.HasPrefix(n.raw, "[") }
func (n node) isObject() bool { return strings.HasPrefix(n.raw, "{") }

// text decodes a scalar.
func (n node) text() string {
	if n.isList() || n.isObject() {
		return ""
	}
	return gjson.Parse(n.raw).String()
}

// isBlank reports whether the value is one of the ways in which providers write "not set".
func (n node) isBlank() bool {
	if n.isList() || n.isObject() {
		return strings.TrimSpace(n.raw[1:len(n.raw)-1]) == ""
	}
	return n.raw == "" || n.raw == "null" || n.raw == `""`
}

func (n node) each(yield func(key, value gjson.Result) bool) {
	gjson.Result{Type: gjson.JSON, Raw: n.raw, Index: n.at}.ForEach(yield)
}

// members yields an object's keys and values.
func (n node) members() iter.Seq2[string, node] {
	return func(yield func(string, node) bool) {
		if n.isObject() {
			n.each(func(key, value gjson.Result) bool { return yield(key.Str, node{value.Raw, value.Index}) })
		}
	}
}

func (n node) elements() iter.Seq[node] {
	return func(yield func(node) bool) {
		if n.isList() {
			n.each(func(_, value gjson.Result) bool { return yield(node{value.Raw, value.Index}) })
		}
	}
}

// member returns an object's value for the key, and where the key stands.
func (n node) member(name string) (found node, keyAt int) {
	if n.isObject() {
		n.each(func(key, value gjson.Result) bool {
			if key.Str == name {
				found, keyAt = node{value.Raw, value.Index}, key.Index
			}
			return !found.exists()
		})
	}
	return found, keyAt
}

func (n node) get(name string) node {
	found, _ := n.member(name)
	return found
}

// index is for an object that is asked for many keys.
func (n node) index() map[string]node {
	return maps.Collect(n.members())
}

// A ruler turns offsets into positions. A plan is one long line, so it keeps a mark every few bytes, not at each line.
type ruler struct {
	name, text string
	marks      []mark
}

type mark struct{ line, column int }

const markEvery = 512

func (r *ruler) pos(offset int) cluster.Pos {
	if r.marks == nil {
		r.marks = []mark{{1, 1}}
	}
	for n := len(r.marks); n <= offset/markEvery; n++ {
		r.marks = append(r.marks, r.marks[n-1].after(r.text[(n-1)*markEvery:n*markEvery]))
	}
	m := r.marks[offset/markEvery].after(r.text[offset-offset%markEvery : offset])
	return cluster.Pos{File: r.name, Line: m.line, Column: m.column}
}

func (m mark) after(text string) mark {
	if last := strings.LastIndexByte(text, '\n'); last >= 0 {
		m, text = mark{m.line + strings.Count(text, "\n"), 1}, text[last+1:]
	}
	for i := range len(text) {
		if utf8.RuneStart(text[i]) {
			m.column++
		}
	}
	return m
}
