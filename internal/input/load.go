package input

import (
	"errors"
	"reflect"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Load is [Parse] followed by [Reading.Cluster].
func Load(files []File) (*cluster.Cluster, error) { return Parse(files).Cluster() }

// Cluster is [Reading.Description] followed by [cluster.Resolve]. Where the files have
// problems of form, it adds those of meaning that cannot be their consequence.
func (r Reading) Cluster() (*cluster.Cluster, error) {
	merged := r.merge()
	c, err := cluster.Resolve(merged)
	further, _ := errors.AsType[cluster.Problems](err)
	if len(r.problems) == 0 && len(further) == 0 {
		return c, err
	}
	if len(r.problems) == 0 {
		return nil, report(further)
	}
	s := soundness{names: !r.namesLost, values: map[cluster.Pos]bool{}, mappings: map[cluster.Pos]bool{}}
	s.walk(reflect.ValueOf(merged))
	for _, p := range further {
		if s.values[p.Pos] && !s.mappings[p.Pos] {
			r.problems = append(slices.Clip(r.problems), p)
		}
	}
	return nil, report(r.problems)
}

// soundness finds the places at which a complaint stands whatever else was
// unreadable: a number is judged alone, and a reference by the names. What is
// missing is reported at a mapping or a list, and may only be misspelt.
type soundness struct {
	names            bool // whether references can be judged
	values, mappings map[cluster.Pos]bool
}

func (s *soundness) walk(v reflect.Value) {
	switch x := v.Interface().(type) {
	case cluster.Pos:
		s.mappings[x] = true
	case cluster.Source:
	case cluster.Value[int]:
		s.mark(x.Source, true)
	case cluster.Value[string]:
		s.mark(x.Source, s.names)
	case cluster.Value[cluster.Party]:
		s.mark(x.Source, s.names)
	case cluster.Value[cluster.Egress]:
		s.mark(x.Source, s.names)
	default:
		s.walkInside(v)
	}
}

func (s *soundness) walkInside(v reflect.Value) {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		for _, item := range v.Seq2() {
			s.walk(item)
		}
	} else if v.Kind() == reflect.Struct {
		for field, value := range v.Fields() {
			if field.IsExported() {
				s.walk(value)
			}
		}
	}
}

func (s *soundness) mark(src cluster.Source, sound bool) {
	if sound && src.Origin == cluster.Written {
		s.values[src.Pos] = true
	}
}
