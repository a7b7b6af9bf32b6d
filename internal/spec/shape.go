package spec

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

var descriptionType = reflect.TypeFor[cluster.Description]()

// A shape is what the spec tags of a struct allow in its mapping.
type shape struct {
	fields []field
	lone   *field // filled by a value that stands for the whole mapping
	path   string // the shortest way to it from the top, such as "network.subnets[]"
}

// A field is one parsed spec tag.
type field struct {
	key           string
	index         int
	unknown, both bool
}

func (s *shape) field(key string) (field, bool) {
	i := slices.IndexFunc(s.fields, func(f field) bool { return f.key == key })
	if i < 0 {
		return field{}, false
	}
	return s.fields[i], true
}

func (s *shape) keys() []string {
	keys := make([]string, len(s.fields))
	for i, f := range s.fields {
		keys[i] = f.key
	}
	return keys
}

// shapes holds every mapping of the spec.
var shapes = sync.OnceValue(func() map[reflect.Type]*shape {
	all := map[reflect.Type]*shape{descriptionType: {}}
	for queue := []reflect.Type{descriptionType}; len(queue) > 0; queue = queue[1:] {
		s := all[queue[0]]
		for member := range queue[0].Fields() {
			tag, tagged := member.Tag.Lookup("spec")
			if !tagged {
				continue
			}
			words := strings.Split(tag, ",")
			has := func(option string) bool { return slices.Contains(words[1:], option) }
			f := field{key: words[0], index: member.Index[0], unknown: has("unknown"), both: has("both")}
			if has("lone") {
				s.lone = &f
			}
			if f.key != "-" {
				s.fields = append(s.fields, f)
			}
			inner, path := member.Type, join(s.path, f.key)
			if inner.Kind() == reflect.Slice {
				inner, path = inner.Elem(), path+"[]"
			}
			if inner.Kind() == reflect.Struct && !isSetting(inner) && all[inner] == nil {
				all[inner] = &shape{path: path}
				queue = append(queue, inner)
			}
		}
	}
	return all
})

// isSetting reports whether t is a cluster.Value or a cluster.List.
func isSetting(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[interface{ IsSet() bool }]())
}

// homesOf lists the paths at which key is valid, the shallowest first.
func homesOf(key string) []string {
	var homes []string
	for _, s := range shapes() {
		if _, ok := s.field(key); ok {
			homes = append(homes, join(s.path, key))
		}
	}
	slices.Sort(homes)
	slices.SortStableFunc(homes, func(a, b string) int { return strings.Count(a, ".") - strings.Count(b, ".") })
	return homes
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
