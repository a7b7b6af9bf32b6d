package cluster

import (
	"maps"
	"reflect"
	"slices"
)

// Merge joins descriptions in order. Mappings merge, lists of named things
// merge by name, other lists of mappings append, and all else is replaced. A
// pool without a name gives its settings to every pool. The inputs stay as they are.
func Merge(descriptions ...Description) Description {
	var merged Description
	var everyPool Pool
	sawUnnamed := false
	for _, d := range descriptions {
		pools := d.Nodes
		d.Nodes = nil
		overlay(&merged, d)
		for _, p := range pools {
			if p.Name.IsSet() {
				continue
			}
			sawUnnamed = true
			overlay(&everyPool, p)
			for i := range merged.Nodes {
				overlay(&merged.Nodes[i], p)
			}
		}
		for _, p := range pools {
			if !p.Name.IsSet() {
				continue
			}
			i := slices.IndexFunc(merged.Nodes, func(have Pool) bool { return have.Name.V == p.Name.V })
			if i < 0 {
				i = len(merged.Nodes)
				merged.Nodes = append(merged.Nodes, Pool{Pos: p.Pos})
				overlay(&merged.Nodes[i], everyPool)
			}
			overlay(&merged.Nodes[i], p)
		}
	}
	if sawUnnamed && len(merged.Nodes) == 0 {
		merged.Nodes = []Pool{everyPool}
	}
	return merged
}

// overlay lays src over *dst. It walks the types, so that a new field merges without being listed here.
func overlay[T any](dst *T, src T) { overlayValue(reflect.ValueOf(dst).Elem(), reflect.ValueOf(src)) }

func overlayValue(dst, src reflect.Value) {
	switch s := src.Interface().(type) {
	case Pos:
		dst.Set(reflect.ValueOf(dst.Interface().(Pos).Or(s)))
		return
	case interface{ IsSet() bool }:
		if s.IsSet() {
			dst.Set(src)
		}
		return
	case map[string]Value[string]:
		if len(s) > 0 {
			joined := map[string]Value[string]{}
			maps.Copy(joined, dst.Interface().(map[string]Value[string]))
			maps.Copy(joined, s)
			dst.Set(reflect.ValueOf(joined))
		}
		return
	case Masquerade:
		if s.All.IsSet() { // a scalar replaces the mapping before it
			dst.SetZero()
		}
	}
	switch src.Kind() {
	case reflect.Struct:
		for i := range src.NumField() {
			overlayValue(dst.Field(i), src.Field(i))
		}
	case reflect.Slice:
		overlayList(dst, src)
	default:
		dst.Set(src)
	}
}

func overlayList(dst, src reflect.Value) {
	if src.Len() == 0 {
		return
	}
	joined := reflect.AppendSlice(reflect.Zero(dst.Type()), dst)
	index := map[string]int{}
	for i := range joined.Len() {
		if name, ok := nameOf(joined.Index(i)); ok {
			index[name] = i
		}
	}
	for i := range src.Len() {
		name, named := nameOf(src.Index(i))
		at, seen := index[name]
		if !named || !seen {
			at = joined.Len()
			joined = reflect.Append(joined, reflect.Zero(dst.Type().Elem()))
		}
		overlayValue(joined.Index(at), src.Index(i))
	}
	dst.Set(joined)
}

func nameOf(item reflect.Value) (string, bool) {
	if item.Kind() != reflect.Struct {
		return "", false
	}
	field := item.FieldByName("Name")
	if !field.IsValid() {
		return "", false
	}
	name := field.Interface().(Value[string])
	return name.V, name.IsSet()
}
