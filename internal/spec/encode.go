package spec

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// An encoder is the decoder's reverse. It says beside each value where that came from.
type encoder struct {
	// untold lists the paths of the values that are unknown.
	untold []string
	err    error
}

// mapping returns a struct's set fields, or nil if there are none.
func (e *encoder) mapping(v reflect.Value, at place) *yaml.Node {
	s := shapes()[v.Type()]
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, f := range s.fields {
		inner := place{path: join(at.path, f.key), unknown: f.unknown || at.unknown, both: f.both}
		if value := e.encode(v.Field(f.index), inner); value != nil {
			n.Content = append(n.Content, e.text(f.key), value)
		}
	}
	switch {
	case len(n.Content) == 0 && s.lone != nil:
		return e.encode(v.Field(s.lone.index), at)
	case len(n.Content) == 0:
		return nil
	case at.both && len(n.Content) == 4 && n.Content[1].Value == n.Content[3].Value:
		return n.Content[1]
	}
	return n
}

func (e *encoder) encode(v reflect.Value, at place) *yaml.Node {
	switch {
	case v.Kind() == reflect.Map:
		return e.options(v.Interface().(map[string]cluster.Value[string]))
	case v.Kind() == reflect.Slice:
		return e.mappings(v, at)
	case !isSetting(v.Type()):
		return e.mapping(v, at)
	}
	source := v.FieldByName("Source").Interface().(cluster.Source)
	var n *yaml.Node
	switch items := v.FieldByName("Items"); {
	case !source.IsSet():
		return nil
	case source.Unknown:
		e.untold = append(e.untold, at.path)
		if !at.unknown {
			return nil
		}
		n = e.text("unknown")
		n.LineComment = "fill in"
		return n
	case items.IsValid():
		n = &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, item := range items.Seq2() {
			n.Content = append(n.Content, e.scalar(item.FieldByName("V")))
		}
	default:
		n = e.scalar(v.FieldByName("V"))
	}
	if n.Style != yaml.LiteralStyle {
		n.LineComment = origin(source)
	}
	return n
}

func (e *encoder) mappings(v reflect.Value, at place) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for i := range v.Len() {
		label := fmt.Sprint(i)
		if name := v.Index(i).FieldByName("Name"); name.IsValid() && name.Interface().(cluster.Value[string]).IsSet() {
			label = name.Interface().(cluster.Value[string]).V
		}
		if item := e.mapping(v.Index(i), place{path: at.path + "[" + label + "]"}); item != nil {
			n.Content = append(n.Content, item)
		}
	}
	if len(n.Content) == 0 {
		return nil
	}
	return n
}

func (e *encoder) options(options map[string]cluster.Value[string]) *yaml.Node {
	if len(options) == 0 {
		return nil
	}
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		value := e.text(options[key].V)
		if value.Style != yaml.LiteralStyle {
			value.LineComment = origin(options[key].Source)
		}
		n.Content = append(n.Content, e.text(key), value)
	}
	return n
}

func (e *encoder) scalar(v reflect.Value) *yaml.Node {
	switch v := v.Interface().(type) {
	case bool, int:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
	case cluster.Plugin:
		var document yaml.Node
		if err := yaml.Unmarshal([]byte(v), &document); err != nil {
			e.err = err
			return &document
		}
		return document.Content[0]
	default:
		return e.text(fmt.Sprint(v))
	}
}

// text leaves it to the library to quote what would read as something else.
func (e *encoder) text(text string) *yaml.Node {
	var n yaml.Node
	if err := n.Encode(text); err != nil {
		e.err = err
	}
	return &n
}

func origin(source cluster.Source) string {
	switch {
	case source.Pos.Live():
		return comment(source.Pos.File)
	case source.Pos.Line == 0:
		return ""
	case source.Origin == cluster.Written:
		return comment(fmt.Sprintf("%s:%d", filepath.Base(source.Pos.File), source.Pos.Line))
	default:
		return comment(fmt.Sprintf("implied by %s:%d", filepath.Base(source.Pos.File), source.Pos.Line))
	}
}

// comment keeps text on its one line.
func comment(text string) string {
	return "# " + strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text)
}
