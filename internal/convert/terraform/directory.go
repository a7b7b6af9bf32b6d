package terraform

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// A directory finds the resources of a type that go by a name, which a plan knows before the id.
type directory struct {
	kind    string
	byName  map[string][]*show.Resource
	outside map[string]*show.Resource
}

func (r *reader) directoryOf(kind string) *directory {
	d := &directory{kind: kind, byName: map[string][]*show.Resource{}, outside: map[string]*show.Resource{}}
	for _, target := range r.All(kind) {
		name := target.Get("name").Unguarded()
		d.byName[name] = append(d.byName[name], target)
	}
	return d
}

// find takes a name, or a path or URL that ends in one. Of like names, the one in the region and project of near wins.
// It returns nil if the plan does not tell.
func (d *directory) find(a show.Attr, near *show.Resource) *show.Resource {
	if !a.Given() {
		return a.Link(d.kind).One()
	}
	parts := strings.Split(a.Unguarded(), "/")
	name, want := parts[len(parts)-1], placeOf(near)
	for i, part := range parts[:len(parts)-1] {
		switch part {
		case "projects":
			want.project = parts[i+1]
		case "regions", "locations", "zones":
			want.region = regionOf(parts[i+1])
		}
	}
	named := preferManaged(slices.DeleteFunc(slices.Clone(d.byName[name]), func(r *show.Resource) bool { return !placeOf(r).mayBe(want) }))
	if len(named) > 1 {
		named = slices.DeleteFunc(named, func(r *show.Resource) bool { return r.Module() != near.Module() })
		if len(named) != 1 {
			return nil
		}
	}
	if len(named) == 1 {
		return named[0]
	}
	if d.outside[name] == nil {
		d.outside[name] = a.Link(d.kind).One()
	}
	return d.outside[name]
}

// A place is where a named resource is. What is not known is empty.
type place struct{ project, region string }

func placeOf(r *show.Resource) place {
	return place{r.Get("project").Unguarded(), regionOf(r.Get("region").Unguarded() + r.Get("location").Unguarded())}
}

func (p place) mayBe(other place) bool {
	same := func(a, b string) bool { return a == "" || b == "" || a == b }
	return same(p.project, other.project) && same(p.region, other.region)
}

// regionOf takes the letter off a zone of GCP.
func regionOf(location string) string {
	location = location[strings.LastIndexByte(location, '/')+1:]
	if isZone(location) {
		return location[:len(location)-2]
	}
	return location
}

func isZone(location string) bool {
	n := len(location)
	return n > 2 && location[n-2] == '-' && location[n-1] >= 'a' && location[n-1] <= 'z'
}
