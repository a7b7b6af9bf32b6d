package convert

import (
	"slices"

	"go.yaml.in/yaml/v4"
)

// YAML encodes a struct, a [Map] or a yaml.Node in the style of all our output.
// Text that any version of YAML would take for something else is quoted.
func YAML[T any](v T) ([]byte, error) {
	return yaml.Dump(v, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
}

// A Map is a YAML mapping whose keys stay in the order in which they were first set.
type Map struct {
	keys   []string
	values map[string]any
}

// Set gives the key a value, which is anything that [YAML] encodes.
func (m *Map) Set(key string, value any) *Map {
	if m.values == nil {
		m.values = map[string]any{}
	}
	if !slices.Contains(m.keys, key) {
		m.keys = append(m.keys, key)
	}
	m.values[key] = value
	return m
}

// At returns the mapping under the keys, which it adds if need be.
func (m *Map) At(keys ...string) *Map {
	for _, key := range keys {
		child, ok := m.values[key].(*Map)
		if !ok {
			child = &Map{}
			m.Set(key, child)
		}
		m = child
	}
	return m
}

// MarshalYAML returns the mapping as a yaml.Node.
func (m *Map) MarshalYAML() (any, error) {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range m.keys {
		var k, v yaml.Node
		if err := k.Encode(key); err != nil {
			return nil, err
		}
		if err := v.Encode(m.values[key]); err != nil {
			return nil, err
		}
		n.Content = append(n.Content, &k, &v)
	}
	return n, nil
}
