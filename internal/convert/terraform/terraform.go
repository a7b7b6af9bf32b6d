// Package terraform reads AWS and GCP networks and their EKS and GKE clusters from
// Terraform and OpenTofu plans and states, and renders variables for the GKE module.
//
// Plans hold secrets. So only names, ranges, numbers and switches are taken from one, and
// nothing is quoted: a value that cannot be read is unknown, like one that is not there yet.
package terraform

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{Name: "a Terraform or OpenTofu plan or state, from show -json", IsFile: show.Recognize, Together: true, Read: read}}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{{Name: gkeTarget, Summary: "variables for the terraform-google-modules GKE module", Render: renderGKE}}
}

// A reader gathers what the files tell of one cluster.
type reader struct {
	*show.Set
	out, fallback cluster.Description
	assumed       map[string]bool
}

func read(sources []convert.Source) convert.Reading {
	r := &reader{Set: show.NewSet(slices.Concat(awsTypes, eksTypes, gcpTypes, kubernetesTypes)...), assumed: map[string]bool{}}
	var problems cluster.Problems
	for _, s := range sources {
		problems = append(problems, r.Add(s.File, s.Data)...)
	}
	if problems != nil {
		return convert.Reading{Problems: problems}
	}
	r.out.Pos = r.Pos
	specs := sources[0].Specs
	if subject := r.choose(specs.Name.V, "cluster", r.clusters()); subject != nil && subject.Type == eksCluster {
		r.readEKS(subject)
	} else if subject != nil {
		r.readGKE(subject)
	} else {
		r.readNetworkAlone(specs)
	}
	if r.Incomplete {
		r.assume("The plan is targeted or defers changes; what it leaves out is taken to stay as it is.")
	}
	if r.PairedByKey {
		r.assume("An id that Terraform picks by count.index or each is taken to be that of the instance with the same key.")
	}
	if r.TookWhole {
		r.assume("A list of ids that refers to a resource with count or for_each is taken to hold all its instances.")
	}
	return convert.Reading{Description: r.out, Fallback: r.fallback}
}

// clusters lists those that the files manage, or else those that they look up.
func (r *reader) clusters() []*show.Resource { return preferManaged(r.All(eksCluster, gkeCluster)) }

func preferManaged(all []*show.Resource) []*show.Resource {
	if slices.ContainsFunc(all, (*show.Resource).Managed) {
		return slices.DeleteFunc(all, func(r *show.Resource) bool { return !r.Managed() })
	}
	return all
}

func (r *reader) readNetworkAlone(specs cluster.Description) {
	networks := preferManaged(r.All(awsVPC, gcpNetwork))
	switch subject := r.choose(specs.Name.V, "network", networks); {
	case subject != nil && subject.Type == awsVPC, subject == nil && len(r.All(awsSubnet)) > 0:
		newAWS(r).describe(subject, nil, nil)
	case subject != nil, len(r.All(gcpSubnet)) > 0:
		newGCP(r).describe(subject, nil)
	default:
		r.assume("%s holds no AWS or GCP network, and no EKS or GKE cluster.", r.Pos.File)
	}
	if r.out.Network.Provider.IsSet() && len(specs.Nodes) == 0 {
		r.assume("%s holds no cluster, so nodes are taken to stand in every subnet.", r.Pos.File)
	}
	r.readBareConfigMap()
	// A spec that speaks of pods means its own default. Without one, nothing says what networks them.
	if specs.Pods.Pos == (cluster.Pos{}) && !slices.ContainsFunc(specs.Nodes, func(p cluster.Pool) bool { return p.Pods.Pos != cluster.Pos{} }) {
		r.fallback.Pods.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, r.Pos)
	}
}

// choose returns the one that a spec names, or else the first, with a warning if there are others.
func (r *reader) choose(wanted, what string, all []*show.Resource) *show.Resource {
	if len(all) == 0 {
		return nil
	}
	names := uniqueNames(all, "name", "tags.Name")
	i := slices.IndexFunc(all, func(c *show.Resource) bool { return names[c].V == wanted || c.String() == wanted })
	chosen := all[max(i, 0)]
	r.out.Name = names[chosen]
	if i < 0 && len(all) > 1 {
		var others []string
		for _, other := range all[1:] {
			others = append(others, fmt.Sprintf("%q", names[other].V))
		}
		r.remark(cluster.ClusterUnchecked, all[1].Pos(), "only %s %q is checked, and not %s: to check another, add a spec with its name as `name`",
			what, names[chosen].V, spelling.Abridge(others, 5))
	}
	return chosen
}

// uniqueNames calls each resource by the first of the attributes that it has, else by its label, and by its address where those collide.
func uniqueNames(all []*show.Resource, attributes ...string) map[*show.Resource]cluster.Value[string] {
	names, uses := map[*show.Resource]cluster.Value[string]{}, map[string]int{}
	for _, r := range all {
		name := cluster.At(r.Label(), r.Pos())
		for _, attribute := range attributes {
			if given := r.Get(attribute).Word(); given.IsSet() {
				name = given
				if prefix := strings.TrimRight(given.V, "-"); strings.HasSuffix(attribute, "_prefix") && prefix != "" {
					name.V = prefix
				}
				break
			}
		}
		names[r] = name
		uses[name.V]++
	}
	taken := map[string]int{}
	for _, r := range all {
		name := names[r]
		if uses[name.V] > 1 {
			name = cluster.At(r.String(), r.Pos())
		}
		for base := name.V; taken[name.V] > 0; name.V = fmt.Sprintf("%s-%d", base, taken[base]) {
			taken[base]++
		}
		taken[name.V]++
		names[r] = name
	}
	return names
}

func (r *reader) assume(format string, args ...any) {
	const most = 40 // a large plan could say the same of thousands of resources
	text := fmt.Sprintf(format, args...)
	if r.assumed[text] {
		return
	}
	if r.assumed[text] = true; len(r.assumed) <= most {
		r.out.Assumptions = append(r.out.Assumptions, text)
	} else if len(r.assumed) == most+1 {
		r.out.Assumptions = append(r.out.Assumptions, "Further assumptions about the plan are not shown.")
	}
}

func (r *reader) remark(kind cluster.RemarkKind, at cluster.Pos, format string, args ...any) {
	r.out.Remarks = append(r.out.Remarks, cluster.Remark{Kind: kind, Pos: at, Message: fmt.Sprintf(format, args...)})
}

// ours returns the resources whose attribute points at the cluster. One that cannot be followed counts if there is no other cluster.
func (r *reader) ours(c *show.Resource, all []*show.Resource, find func(*show.Resource) *show.Resource) []*show.Resource {
	alone := len(r.All(c.Type)) == 1
	return slices.DeleteFunc(all, func(member *show.Resource) bool {
		of := find(member)
		if of == nil && alone {
			r.assume("The plan does not show which cluster %s belongs to; it is taken to be the only one there is.", member)
			return false
		} else if of == nil {
			r.assume("The plan does not show which cluster %s belongs to; it is left out.", member)
		}
		return of != c
	})
}
