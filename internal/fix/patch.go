package fix

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

// A mapping is a part of a patch. Its keys stay in the order in which they were set.
type mapping struct {
	keys []string
	// values are mappings, lists of them, ranges, words, booleans and numbers.
	values map[string]any
}

func (m *mapping) set(key string, value any) *mapping {
	if m.values == nil {
		m.values = map[string]any{}
	}
	if _, have := m.values[key]; !have {
		m.keys = append(m.keys, key)
	}
	m.values[key] = value
	return m
}

// at returns the mapping under key, which it adds if need be.
func (m *mapping) at(key string) *mapping {
	child, ok := m.values[key].(*mapping)
	if !ok {
		child = &mapping{}
		m.set(key, child)
	}
	return child
}

// add appends a mapping to the list under key.
func (m *mapping) add(key string) *mapping {
	list, _ := m.values[key].([]*mapping)
	item := &mapping{}
	m.set(key, append(list, item))
	return item
}

// named returns the entry of that name in the list under key, which it adds if need be. The name is a string, or nil for none.
func (m *mapping) named(key string, name any) *mapping {
	list, _ := m.values[key].([]*mapping)
	if i := slices.IndexFunc(list, func(item *mapping) bool { return item.values["name"] == name }); i >= 0 {
		return list[i]
	}
	if name == nil {
		return m.add(key)
	}
	return m.add(key).set("name", name)
}

// take lays a copy of other over m.
func (m *mapping) take(other *mapping) {
	for _, key := range other.keys {
		switch value := other.values[key].(type) {
		case *mapping:
			m.at(key).take(value)
		case []*mapping:
			for _, item := range value {
				m.add(key).take(item)
			}
		default:
			m.set(key, value)
		}
	}
}

func node(value any) *yaml.Node {
	switch v := value.(type) {
	case *mapping:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range v.keys {
			n.Content = append(n.Content, node(key), node(v.values[key]))
		}
		return n
	case []*mapping:
		n := sequence(v)
		n.Style = 0
		for _, item := range n.Content {
			item.Style = yaml.FlowStyle
		}
		return n
	case []string:
		return sequence(v)
	case []netip.Prefix:
		return sequence(v)
	case []netip.Addr:
		return sequence(v)
	case bool, int:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
	default:
		// The tag makes the library quote a name that would read as something else.
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: fmt.Sprint(v)}
	}
}

func sequence[T any](items []T) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, item := range items {
		n.Content = append(n.Content, node(item))
	}
	return n
}

// A proposal is a patch that has yet to be tried, and the words for it.
type proposal struct {
	*site
	patch mapping
	// steps say what to do, and manifest how a kOps manifest spells it.
	steps, manifest []string
}

func (s *site) propose() *proposal {
	p := &proposal{site: s}
	p.patch.set("apiVersion", spec.APIVersion)
	return p
}

// fork returns a copy, for a variant that does more.
func (p *proposal) fork() *proposal {
	variant := &proposal{site: p.site, steps: slices.Clone(p.steps), manifest: slices.Clone(p.manifest)}
	variant.patch.take(&p.patch)
	return variant
}

func (p *proposal) say(format string, args ...any) {
	p.steps = append(p.steps, fmt.Sprintf(format, args...))
}

// alone returns the proposal as a strategy's only one, or none if it changes nothing.
func (p *proposal) alone() []*proposal {
	if len(p.patch.keys) == 1 {
		return nil
	}
	return []*proposal{p}
}

func (p *proposal) summary() string {
	text := strings.Join(p.steps, ", and ")
	if len(p.manifest) > 0 {
		text += " (kOps: " + strings.Join(p.manifest, "; ") + ")"
	}
	return text
}

func (p *proposal) text() (string, error) {
	data, err := yaml.Dump(node(&p.patch), yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	return string(data), err
}

func (p *proposal) network() *mapping { return p.patch.at("network") }

// editPools writes the settings that edit gives each of the pools, once if they are the same for the whole cluster.
func (p *proposal) editPools(pools []*cluster.Pool, edit func(pool *cluster.Pool, settings *mapping)) {
	edits := make([]*mapping, len(pools))
	alike := len(pools) == len(p.Nodes)
	for i, pool := range pools {
		edits[i] = &mapping{}
		edit(pool, edits[i])
		alike = alike && reflect.DeepEqual(edits[0], edits[i])
	}
	switch {
	case !alike:
		for i, pool := range pools {
			if len(edits[i].keys) > 0 {
				p.patch.named("nodes", pool.Name.V).take(edits[i])
			}
		}
	case len(edits[0].keys) == 0:
	case slices.Equal(edits[0].keys, []string{"pods"}) && !p.poolsOverride:
		p.patch.take(edits[0])
	default:
		// An entry without a name reaches every pool, and so wins over their own values.
		p.patch.named("nodes", nil).take(edits[0])
	}
}

// overrule sets a dataplane's option if the pool has it, since it would win over the field that says the same.
func overrule(pool *cluster.Pool, settings *mapping, key string, value any) {
	if _, has := pool.Pods.Options[key]; has {
		setOption(settings, key, value)
	}
}

func setOption(settings *mapping, key string, value any) {
	settings.at("pods").at("options").set(key, fmt.Sprint(value))
}
