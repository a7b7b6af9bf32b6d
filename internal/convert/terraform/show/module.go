package show

import (
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/plumbline-cni/plumbline/internal/document"
)

// A step is a part of an address or reference: .name or [key].
type step struct {
	text    string
	indexed bool
	// among is set for count.index and each.key, to the instances whose key it is.
	among *group
}

const longestAddress = 4096

// parseSteps returns nil for what is no address.
func parseSteps(text string) []step {
	if len(text) > longestAddress {
		return nil
	}
	traversal, diagnostics := hclsyntax.ParseTraversalAbs([]byte(text), "", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil
	}
	steps := make([]step, len(traversal))
	for i, t := range traversal {
		switch t := t.(type) {
		case hcl.TraverseRoot:
			steps[i].text = t.Name
		case hcl.TraverseAttr:
			steps[i].text = t.Name
		case hcl.TraverseIndex:
			steps[i].indexed = true
			if t.Key.Type() == cty.String {
				steps[i].text = t.Key.AsString()
			} else if t.Key.Type() == cty.Number {
				n, _ := t.Key.AsBigFloat().Int64()
				steps[i].text = strconv.FormatInt(n, 10)
			}
		}
	}
	return steps
}

// A declaration is a resource block or module call in the configuration.
type declaration struct {
	expressions, forEach node
	repeated             bool
	provider             string
	source               *source // of a module call
}

func newDeclaration(n node) (d declaration) {
	for key, value := range n.members() {
		switch key {
		case "expressions":
			d.expressions = value
		case "for_each_expression":
			d.forEach, d.repeated = value, true
		case "count_expression":
			d.repeated = true
		case "provider_config_key":
			d.provider = value.text()
		case "module":
			d.source = newSource(value)
		}
	}
	return d
}

// A source is a module's configuration, which its instances share. It is indexed when first asked.
type source struct {
	whole              node
	blocks             map[string]node
	declarations       map[string]declaration
	outputs, variables node
}

func newSource(whole node) *source { return &source{whole: whole} }

// declared looks up "TYPE.NAME", "data.TYPE.NAME" or "module.NAME".
func (s *source) declared(name string) declaration {
	s.open()
	d, ok := s.declarations[name]
	if !ok {
		d = newDeclaration(s.blocks[name])
		s.declarations[name] = d
	}
	return d
}

func (s *source) open() {
	if s.blocks != nil {
		return
	}
	s.blocks, s.declarations = map[string]node{}, map[string]declaration{}
	parts := s.whole.index()
	s.outputs, s.variables = parts["outputs"], parts["variables"]
	for block := range parts["resources"].elements() {
		name := block.get("address").text()
		if strings.HasPrefix(name, "module.") { // not as Terraform writes it, but it can only mean this
			name = strings.TrimPrefix(block.get("mode").text()+".", "managed.") + block.get("type").text() + "." + block.get("name").text()
		}
		s.blocks[name] = block
	}
	for name, call := range parts["module_calls"].members() {
		s.blocks["module."+name] = call
	}
}

// A group is the instances of one declaration, in one instance of its module.
type group struct {
	module      *module
	name        string
	declaration declaration
	keyed       bool
	keys        []string
	// One of the two is filled.
	resources []*Resource
	modules   []*module
	index     map[string]int
}

func (g *group) add(key step) {
	if g.keyed = g.keyed || key.indexed; g.index == nil && key.indexed {
		g.index = map[string]int{}
	}
	if key.indexed {
		g.index[key.text] = len(g.keys)
	}
	g.keys = append(g.keys, key.text)
}

// A module is one instance of one.
type module struct {
	file   *file
	source *source
	call   *group // nil at the root
	key    string
	groups map[string]*group
}

func (m *module) group(kind, name string) *group {
	g := m.groups[kind+"."+name]
	if g == nil {
		g = &group{module: m, name: name, declaration: m.source.declared(kind + "." + name)}
		if m.groups == nil {
			m.groups = map[string]*group{}
		}
		m.groups[kind+"."+name] = g
	}
	return g
}

// instance returns the call's module of that key. Only those that hold resources are listed in a plan, so it may be new.
func (g *group) instance(key step) *module {
	if i, ok := g.index[key.text]; ok && key.indexed {
		return g.modules[i]
	}
	if !key.indexed && len(g.modules) > 0 {
		return g.modules[0]
	}
	m := &module{file: g.module.file, source: g.declaration.source, call: g, key: key.text}
	if m.source == nil {
		m.source = newSource(node{})
	}
	g.add(key)
	g.modules = append(g.modules, m)
	return m
}

// takeKey splits a leading [key] off.
func takeKey(steps []step) (key step, rest []step) {
	if len(steps) > 0 && steps[0].indexed {
		return steps[0], steps[1:]
	}
	return step{}, steps
}

// takeResource splits the resource that the steps begin with off.
func takeResource(steps []step) (kind, name string, rest []step, ok bool) {
	if len(steps) > 2 && steps[0].text == "data" {
		return "data." + steps[1].text, steps[2].text, steps[3:], true
	}
	if len(steps) < 2 || steps[0].text == "module" {
		return "", "", nil, false
	}
	return steps[0].text, steps[1].text, steps[2:], true
}

// place files a resource of the root module, or of one beneath it, under its address.
func (m *module) place(r *Resource) {
	steps := parseSteps(r.address)
	for depth := 0; len(steps) > 2 && steps[0].text == "module" && depth < document.MaxDepth; depth++ {
		key, rest := takeKey(steps[2:])
		m, steps = m.group("module", steps[1].text).instance(key), rest
	}
	if kind, name, rest, ok := takeResource(steps); ok {
		key, _ := takeKey(rest)
		r.group, r.key = m.group(kind, name), key.text
		r.group.add(key)
		r.group.resources = append(r.group.resources, r)
	}
}
