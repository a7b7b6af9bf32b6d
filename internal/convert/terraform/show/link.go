package show

import (
	"slices"
	"strings"
)

// A Link is what an attribute that holds an id, or a list of ids, points at.
type Link struct {
	// Resources may be shared with other links, and must not be changed.
	Resources []*Resource
	// Choice is set if the value is only some of them, and the plan does not say which.
	Choice bool
	// Open is set if it may be something else besides, such as what a local value holds.
	Open bool
}

// Exact reports whether the attribute points at all of Resources and nothing else.
func (l Link) Exact() bool { return !l.Open && !l.Choice }

// One returns the resource if the link can lead to no other, or nil.
func (l Link) One() *Resource {
	if len(l.Resources) == 1 && !l.Open {
		return l.Resources[0]
	}
	return nil
}

// Link finds the resources of the types that the attribute points at: by id, or by the references
// in its expression if the id is not known yet. An id that is in no file gives an Outside resource of the first type.
func (a Attr) Link(types ...string) Link {
	if a.of == nil {
		return Link{}
	}
	set, items := a.of.file.set, []Attr{a}
	if a.value.isList() {
		items = a.Items()
	}
	w := walk{set: set, types: types, loose: a.partOf}
	for _, item := range items {
		if item.value.text() != "" {
			w.found = append(w.found, []*Resource{set.find(item, types)})
		}
	}
	if a.Unknown() || a.value.isList() && slices.ContainsFunc(items, func(item Attr) bool { return item.value.raw == "null" }) {
		known := len(w.found)
		if a.of.group != nil {
			w.expression(scope{a.of.group, a.of.key}, a.written, nil)
		}
		w.open = w.open || len(w.found) == known
	}
	return w.link()
}

// ProviderLink finds the resources of the types that an argument of the resource's provider refers to.
func (r *Resource) ProviderLink(argument string, types ...string) Link {
	if r.group == nil {
		return Link{Open: true}
	}
	provider := r.file.providers.get(r.group.declaration.provider)
	w := walk{set: r.file.set, types: types, anyAttribute: true}
	if provider.get("module_address").isBlank() {
		w.expression(scope{group: &group{module: r.file.root}}, provider.get("expressions").get(argument), nil)
	}
	return w.link()
}

func (s *Set) find(id Attr, types []string) *Resource {
	text := id.value.text()
	for _, t := range types {
		if r := s.byID[identity{t, text}]; r != nil {
			return r
		}
	}
	r := &Resource{Type: types[0], Outside: true, file: id.of.file, at: id.at, address: text}
	if id.Secret() {
		r.address = "sensitive"
	}
	s.byID[identity{r.Type, text}] = r
	return r
}

// A scope is the instance in whose block an expression stands, which gives count.index and each their meaning.
type scope struct {
	*group
	key string
}

// A walk follows references. A plan lists those of an expression, and not what the expression does with them.
type walk struct {
	set   *Set
	types []string
	// loose is set where the references are those of more than the value that is sought.
	loose, anyAttribute bool

	found [][]*Resource
	// selective is set by a reference to something that holds no id, and so may pick among those that do.
	open, selective, whole bool
	steps                  int
}

func (w *walk) link() Link {
	l := Link{Open: w.open}
	if len(w.found) == 1 && !slices.ContainsFunc(w.found[0][:1], func(r *Resource) bool { return r.Data || r.twin != nil }) {
		l.Resources = w.found[0]
	} else {
		seen := map[*Resource]bool{}
		for _, r := range slices.Concat(w.found...) {
			for r.twin != nil {
				r = r.twin
			}
			if !seen[r] {
				seen[r], l.Resources = true, append(l.Resources, r)
			}
		}
	}
	l.Choice = (w.selective || w.loose) && len(l.Resources) > 1
	w.set.TookWhole = w.set.TookWhole || w.whole && l.Exact() && len(l.Resources) > 1
	return l
}

// references returns those of an expression, less the shorter forms that Terraform lists after each.
func (s *Set) references(expression node) (refs [][]step) {
	var texts []string
	shorter := map[string]bool{}
	for item := range expression.get("references").elements() {
		text := item.text()
		texts = append(texts, text)
		for i := range min(len(text), longestAddress) {
			if text[i] == '.' || text[i] == '[' {
				shorter[text[:i]] = true
			}
		}
	}
	seen := map[string]bool{}
	for i, text := range texts {
		// One that does not follow a longer form of itself was written as it stands.
		follows := i > 0 && len(texts[i-1]) > len(text) && strings.HasPrefix(texts[i-1], text)
		precedes := i+1 < len(texts) && len(texts[i+1]) > len(text) && strings.HasPrefix(texts[i+1], text) && !slices.Contains(texts[i+1:], text)
		if seen[text] || shorter[text] && (follows || precedes) {
			continue
		}
		steps, ok := s.parsed[text]
		if !ok {
			steps = parseSteps(text)
			s.parsed[text] = steps
		}
		seen[text], refs = true, append(refs, steps)
	}
	return refs
}

func is(ref []step, root, name string) bool {
	return len(ref) >= 2 && ref[0].text == root && ref[1].text == name
}

// expression follows an expression, of whose value the part at rest is sought.
func (w *walk) expression(at scope, expression node, rest []step) {
	const mostSteps = 10_000 // modules can make the paths multiply, and a damaged file can make them loop
	refs := w.set.references(expression)
	if w.steps += 1 + len(refs); w.steps > mostSteps {
		w.open = true
		return
	}
	if len(refs) == 0 {
		w.selective = w.selective || !isEmpty(expression.get("constant_value"))
		return
	}
	var others [][]step
	var keys []step
	for _, ref := range refs {
		if key, ok := w.key(at, ref); ok && len(refs) > 1 {
			keys = append(keys, key)
		} else {
			others = append(others, ref)
		}
	}
	switch {
	case len(others) == 1 && len(keys) <= 1:
		rest = append(keys, rest...)
	case len(keys) > 0 || len(rest) > 0:
		w.selective, rest = true, nil
	}
	for _, ref := range others {
		w.reference(at, ref, rest)
	}
}

func isEmpty(constant node) bool { return constant.exists() && constant.isBlank() }

// key returns the value of a reference that tells the scope's instances apart, if the plan has it.
func (w *walk) key(at scope, ref []step) (step, bool) {
	own := step{text: at.key, indexed: true, among: at.group}
	if is(ref, "count", "index") || is(ref, "each", "key") {
		return own, true
	}
	if !is(ref, "each", "value") {
		return step{}, false
	}
	each := at.declaration.forEach
	value := w.constant(at.module, each)
	if len(ref) == 2 && (value.isList() || each.isBlank()) { // a set, or toset of a literal list, which a plan leaves out
		return own, true
	}
	value = value.get(at.key)
	for _, s := range ref[2:] {
		value = value.get(s.text)
	}
	return step{text: value.text(), indexed: true}, value.text() != ""
}

// constant returns the value of an expression that is a literal, or a variable that was given one. It is only ever used as a key.
func (w *walk) constant(m *module, expression node) node {
	refs := w.set.references(expression)
	if len(refs) == 0 {
		return expression.get("constant_value")
	}
	if len(refs) > 1 || len(refs[0]) < 2 || refs[0][0].text != "var" {
		return node{}
	}
	name := refs[0][1].text
	var value node
	if m.call == nil {
		value = m.file.variables.get(name).get("value")
	} else if argument := m.call.declaration.expressions.get(name); argument.exists() {
		value = w.constant(m.call.module, argument)
	} else {
		m.source.open()
		value = m.source.variables.get(name).get("default")
	}
	for _, s := range refs[0][2:] {
		value = value.get(s.text)
	}
	return value
}

func (w *walk) reference(at scope, ref, rest []step) {
	m := at.module
	if len(ref) < 2 {
		w.open = true
		return
	}
	path := slices.Concat(ref[2:], rest)
	switch ref[0].text {
	case "count", "path", "terraform", "tofu":
		w.selective = true
	case "each":
		if ref[1].text == "key" {
			w.selective = true
		} else {
			w.expression(at, at.declaration.forEach, append([]step{{at.key, true, at.group}}, path...))
		}
	case "var":
		w.variable(m, ref[1].text, path)
	case "module":
		w.call(m.group("module", ref[1].text), path)
	case "local", "self", "ephemeral":
		w.open = true
	default:
		kind, name, path, _ := takeResource(ref)
		if !w.set.wanted[strings.TrimPrefix(kind, "data.")] {
			w.open = w.open || !w.loose
			return
		}
		w.resources(m.group(kind, name), len(path), slices.Concat(path, rest))
	}
}

func (w *walk) variable(m *module, name string, path []step) {
	if m.call == nil {
		w.selective = w.selective || !isEmpty(m.file.variables.get(name).get("value"))
		return
	}
	if argument := m.call.declaration.expressions.get(name); argument.exists() {
		w.expression(scope{m.call, m.key}, argument, path)
		return
	}
	m.source.open()
	w.selective = w.selective || !isEmpty(m.source.variables.get(name).get("default"))
}

// pick returns the index of the instance that the path begins with, or -1 if it may be any.
func (w *walk) pick(g *group, path []step) (int, []step) {
	if len(path) == 0 {
		return -1, nil
	}
	i, found := g.index[path[0].text]
	if among := path[0].among; among != nil && found && len(g.keys) > 1 {
		// With keys left over, the expression must do more than index: wrap around, or divide.
		pair := [2]*group{among, g}
		subset, asked := w.set.subsets[pair]
		if !asked {
			subset = !slices.ContainsFunc(among.keys, func(key string) bool { _, has := g.index[key]; return !has })
			w.set.subsets[pair] = subset
		}
		found, w.set.PairedByKey = subset, w.set.PairedByKey || subset
	}
	switch {
	case found:
		return i, path[1:]
	case path[0].indexed:
		w.selective = true
		return -1, path[1:]
	default:
		return -1, path
	}
}

// call follows a reference into the outputs of a module.
func (w *walk) call(g *group, path []step) {
	modules := g.modules
	if !g.declaration.repeated && !g.keyed {
		modules = []*module{g.instance(step{})}
	} else if i, rest := w.pick(g, path); i >= 0 {
		modules, path = modules[i:i+1], rest
	} else {
		w.whole, w.open, path = true, w.open || len(modules) == 0, rest
	}
	for _, m := range modules {
		m.source.open()
		inside := scope{group: &group{module: m}}
		if len(path) > 0 && m.source.outputs.get(path[0].text).exists() {
			w.expression(inside, m.source.outputs.get(path[0].text).get("expression"), path[1:])
			continue
		}
		// After a splat or a computed index, the reference does not name the output.
		w.loose, w.open = true, w.open || !m.source.outputs.exists()
		for _, output := range m.source.outputs.members() {
			w.expression(inside, output.get("expression"), nil)
		}
	}
}

// resources follows a reference to a resource. The first written steps of the path stand in the reference itself.
func (w *walk) resources(g *group, written int, path []step) {
	instances := g.resources
	if len(instances) == 0 { // its count is zero
		return
	}
	if g.keyed {
		i, rest := w.pick(g, path)
		if written, path = written-(len(path)-len(rest)), rest; i >= 0 {
			instances = instances[i : i+1]
		}
	}
	attribute := ""
	if len(path) > 0 && !path[0].indexed {
		attribute = path[0].text
	}
	r := instances[0]
	isID := slices.Contains([]string{"", "id", "arn", "name", "self_link", "default_route_table_id", "main_route_table_id"}, attribute)
	switch sought := slices.Contains(w.types, r.Type); {
	case sought && r.Data && r.Get("id").Configured() && len(instances) == 1 && isID: // it looks up what the plan creates
		w.through(r, "id")
	case sought && (isID || w.anyAttribute):
		w.found, w.whole = append(w.found, instances), w.whole || len(instances) > 1
	case sought && written <= 0 && !r.Get(attribute).Given() && !r.Get(attribute).Unknown(): // a key of an object that holds them
		w.found, w.selective = append(w.found, instances), true
	case attribute == "" || isID && w.loose:
		w.open = w.open || !w.loose
	default:
		for _, r := range instances {
			w.through(r, attribute)
		}
	}
}

// through follows an attribute that passes an id on, as the vpc_id of an association does.
func (w *walk) through(r *Resource, attribute string) {
	switch a := r.Get(attribute); {
	case a.Unknown() && a.Configured():
		w.expression(scope{r.group, r.key}, a.written, nil)
	case a.Unknown():
		w.open = w.open || !w.loose
	case a.Given() && slices.ContainsFunc(w.types, func(t string) bool { return w.set.byID[identity{t, a.value.text()}] != nil }):
		w.found = append(w.found, []*Resource{w.set.find(a, w.types)})
	default:
		w.selective = true
	}
}
