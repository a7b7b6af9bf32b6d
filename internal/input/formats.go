package input

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/cilium"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/nomad"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

// foreign lists the formats besides the spec and kOps, in the order in which they are asked.
func foreign() []convert.Format {
	return slices.Concat(terraform.Formats(), eks.Formats(), cilium.Formats(), awsnode.Formats(), ipmasq.Formats(), nomad.Formats(), conflist.Formats())
}

// formats is the remedy for a file that cannot be told.
func formats() string {
	names := []string{"a spec (apiVersion: " + spec.APIVersion + ")", "a kOps manifest (Cluster and InstanceGroup)"}
	for _, f := range foreign() {
		if !slices.Contains(names, f.Name) {
			names = append(names, f.Name)
		}
	}
	names = append(names, "Kubernetes manifests, beside one of those")
	return "the formats read are: " + strings.Join(names, "; ")
}

// A claim is the sources that one call of a format's Read gets.
type claim struct {
	format  int
	sources []convert.Source
	part    int
}

// offer gives the source to the first format that claims it, and reports whether one did.
func (r *Reading) offer(s convert.Source) bool {
	for i, f := range foreign() {
		if s.Root == nil && (f.IsFile == nil || !f.IsFile(s.Data)) || s.Root != nil && (f.IsDocument == nil || !f.IsDocument(s.Root)) {
			continue
		}
		if at := slices.IndexFunc(r.claims, func(c claim) bool { return c.format == i }); f.Together && at >= 0 {
			r.claims[at].sources = append(r.claims[at].sources, s)
		} else {
			r.claims = append(r.claims, claim{i, []convert.Source{s}, len(r.parts)})
			r.parts = append(r.parts, cluster.Description{})
		}
		return true
	}
	return false
}

// readClaims fills the claims' parts, and returns what lies beneath all parts.
func (r *Reading) readClaims() (fallbacks []cluster.Description) {
	specs := cluster.Merge(r.parts...)
	for _, c := range r.claims {
		for i := range c.sources {
			c.sources[i].Specs = specs
		}
		read := foreign()[c.format].Read(c.sources)
		r.parts[c.part] = read.Description
		if read.Settle != nil {
			// The part's index will shift, so it is found again by its place.
			r.parts[c.part].Pos = read.Description.Pos.Or(cluster.Pos{File: c.sources[0].File, Line: 1, Column: 1})
			r.unsettled = append(r.unsettled, unsettled{r.parts[c.part].Pos, read.Settle})
		}
		at := read.Description.Pos.Or(cluster.Pos{File: c.sources[0].File, Line: 1, Column: 1})
		if len(fallbacks) == 0 {
			var untold cluster.Description
			untold.Pods.CIDRs.Source = cluster.UnknownAt(at)
			fallbacks = append(fallbacks, untold)
		}
		if c.part == 0 {
			r.foreignFirst = at
		}
		fallbacks = append(fallbacks, read.Fallback)
		r.lose(read.Problems...)
	}
	r.claims = nil
	return fallbacks
}

// An unsettled is a part whose meaning depends on the others.
type unsettled struct {
	at     cluster.Pos
	settle func(all cluster.Description) cluster.Description
}

// settled merges the parts, each with the meaning that it has beside the others.
func (r Reading) settled() cluster.Description {
	parts := slices.Clone(r.parts)
	for _, u := range r.unsettled {
		all := cluster.Merge(parts...)
		for i, part := range slices.Backward(parts) { // its fallback may have the same place, and comes earlier
			if part.Pos == u.at {
				parts[i] = u.settle(all)
				break
			}
		}
	}
	return cluster.Merge(parts...)
}
