// Package show reads the output of `terraform show -json` and `tofu show -json`:
// the resources of a plan or state, and which of them refers to which.
//
// It builds no tree. A resource of a wanted type is a few offsets into the
// file, and an attribute is decoded when it is asked for. So what nobody asks
// for, secrets included, is never read, and no problem quotes the file.
package show

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// A Set holds the resources of one or more files, as they will be once the plans are applied.
type Set struct {
	// Pos is the start of the first file.
	Pos cluster.Pos
	// Incomplete is set if a plan says that it leaves changes out.
	Incomplete bool
	// PairedByKey and TookWhole record that a [Link] leaned on the usual meaning of an expression, which a plan does not spell out.
	PairedByKey, TookWhole bool

	wanted  map[string]bool
	byType  map[string][]*Resource
	former  map[string][]*Resource
	byID    map[identity]*Resource
	parsed  map[string][]step
	subsets map[[2]*group]bool
}

type identity struct{ kind, id string }

// NewSet returns a set that keeps the resources and data sources of those types.
func NewSet(types ...string) *Set {
	s := &Set{
		wanted: map[string]bool{}, byType: map[string][]*Resource{}, former: map[string][]*Resource{},
		byID: map[identity]*Resource{}, parsed: map[string][]step{}, subsets: map[[2]*group]bool{},
	}
	for _, t := range types {
		s.wanted[t] = true
	}
	return s
}

// All lists the resources and data sources of the types, in the order of the files.
// One that is seen twice, as by a data source, is listed once.
func (s *Set) All(types ...string) []*Resource {
	var all []*Resource
	for _, t := range types {
		for _, r := range s.byType[t] {
			if r.twin == nil {
				all = append(all, r)
			}
		}
	}
	return all
}

// Former lists the resources of a type that a plan changes or removes, as they were before.
func (s *Set) Former(kind string) []*Resource { return s.former[kind] }

// A file is one plan or state.
type file struct {
	ruler
	set       *Set
	root      *module
	variables node
	providers node
	resources map[string]*Resource
	order     []*Resource
}

// Add reads a file. The set keeps data, which must not change.
func (s *Set) Add(name string, data []byte) cluster.Problems {
	f := &file{ruler: ruler{name: name, text: view(data)}, set: s, resources: map[string]*Resource{}}
	if problem, refused := refusal(data, &f.ruler); refused {
		return cluster.Problems{problem}
	}
	root := rootOf(f.text)
	s.Pos = s.Pos.Or(f.pos(root.at))
	top := root.index()
	var problems cluster.Problems
	if version := top["format_version"]; version.exists() && !slices.Contains([]string{"0", "1"}, strings.Split(version.text(), ".")[0]) {
		problems.Addf(f.pos(version.at), "use a later release of Plumbline", "this version of Terraform's JSON format is not known: 0 and 1 are read")
	}
	if errored := top["errored"]; errored.isTrue() {
		problems.Addf(f.pos(errored.at), "mend the error that Terraform reported, and plan again", "planning failed, so the plan lacks resources")
	}
	for key, want := range map[string]byte{"values": '{', "planned_values": '{', "prior_state": '{', "configuration": '{', "resource_changes": '['} {
		if n := top[key]; !n.isBlank() && n.raw[0] != want {
			problems.Addf(f.pos(n.at), howToShow, "%s does not have the form that Terraform gives it", key)
		}
	}
	if problems != nil {
		return problems
	}
	s.Incomplete = s.Incomplete || top["complete"].raw == "false"
	configuration := top["configuration"].index()
	f.root = &module{file: f, source: newSource(configuration["root_module"])}
	f.variables, f.providers = top["variables"], configuration["provider_config"]

	f.takeModule(top["values"].get("root_module"), 0, nil)
	f.takeModule(top["planned_values"].get("root_module"), 0, nil)
	gone := f.takeChanges(top["resource_changes"])
	// Data sources that were read while planning stand only here, as does what a targeted plan leaves alone.
	f.takeModule(top["prior_state"].get("values").get("root_module"), 0, func(e entry) bool {
		return !gone[e.address] && (e.data || top["resource_changes"].exists())
	})
	for _, r := range f.order {
		s.register(r)
	}
	f.resources, f.order = nil, nil
	return nil
}

// An entry is an item of a module's resources, or of resource_changes.
type entry struct {
	address, kind, previous   string
	data, deposed             bool
	at                        int
	values, sensitive, change node
}

func (f *file) entry(n node) (e entry, wanted bool) {
	for key, value := range n.members() {
		switch key {
		case "address":
			e.address, e.at = value.text(), n.at
		case "type":
			if e.kind = value.text(); !f.set.wanted[e.kind] {
				return e, false
			}
		case "mode":
			e.data = value.text() == "data"
		case "deposed", "deposed_key":
			e.deposed = !value.isBlank()
		case "previous_address":
			e.previous = value.text()
		case "values":
			e.values = value
		case "sensitive_values":
			e.sensitive = value
		case "change":
			e.change = value
		}
	}
	return e, e.kind != "" && e.address != "" && !e.deposed
}

func (f *file) takeModule(m node, depth int, keep func(entry) bool) {
	for key, list := range m.members() {
		for item := range list.elements() {
			if key == "child_modules" && depth < document.MaxDepth {
				f.takeModule(item, depth+1, keep)
			} else if key != "resources" {
				break
			} else if e, wanted := f.entry(item); wanted && f.resources[e.address] == nil && (keep == nil || keep(e)) {
				f.take(e)
			}
		}
	}
}

func (f *file) take(e entry) *Resource {
	r := &Resource{Type: e.kind, Data: e.data, file: f, address: e.address, at: e.at, values: e.values, sensitive: e.sensitive}
	f.resources[e.address], f.order = r, append(f.order, r)
	f.root.place(r)
	return r
}

// takeChanges learns which attributes are not known yet, and returns the addresses that will be no more.
func (f *file) takeChanges(changes node) (gone map[string]bool) {
	gone = map[string]bool{}
	for item := range changes.elements() {
		e, wanted := f.entry(item)
		if !wanted {
			continue
		}
		change := e.change.index()
		after, before := change["after"], change["before"]
		if before.isObject() && before.raw != after.raw && !e.data {
			old := &Resource{Type: e.kind, file: f, address: e.address, at: e.at, values: before, sensitive: change["before_sensitive"]}
			f.set.former[e.kind] = append(f.set.former[e.kind], old)
		}
		gone[e.previous] = true
		r := f.resources[e.address]
		if r == nil && !after.isObject() {
			gone[e.address] = true
			continue
		}
		if r == nil {
			e.values = after
			r = f.take(e)
		}
		if !r.values.isObject() {
			r.values = after
		}
		r.unknown, r.alsoSensitive = change["after_unknown"], change["after_sensitive"]
	}
	return gone
}

// register makes a resource findable by its id. Of two with one id, a managed one beats a data source, and a later file an earlier.
func (s *Set) register(r *Resource) {
	s.byType[r.Type] = append(s.byType[r.Type], r)
	id := identity{r.Type, r.values.get("id").text()}
	if id.id == "" {
		return
	}
	switch other := s.byID[id]; {
	case other == nil:
		s.byID[id] = r
	case !r.Data && !other.Data && r.file == other.file, differ(r, other, "arn"):
		// Some ids are only names, which two clusters or regions can share.
	case r.Data && (!other.Data || r.file == other.file):
		r.twin = other
	default:
		other.twin, s.byID[id] = r, r
	}
}

func differ(a, b *Resource, attribute string) bool {
	x, y := a.values.get(attribute).text(), b.values.get(attribute).text()
	return x != "" && y != "" && x != y
}
