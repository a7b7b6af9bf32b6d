// Package kops converts between the model and a kOps manifest: a Cluster and its InstanceGroups.
//
// kOps's defaults differ from the spec's, so they are written out, at the
// nearest key of the manifest. What only the cloud account could tell is unknown.
// Like kOps, the package passes over the keys that it does not know.
package kops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

const (
	apiGroup    = "kops.k8s.io"
	legacyGroup = "kops"
	v1alpha2    = "v1alpha2"
	v1alpha3    = "v1alpha3"

	clusterKind = "Cluster"
	groupKind   = "InstanceGroup"
)

// Recognize reports whether the document is of kOps's API group.
func Recognize(root *document.Node) bool {
	group, _, _ := strings.Cut(strings.ToLower(root.TextOf("apiVersion")), "/")
	return group == apiGroup || group == legacyGroup
}

// IsCluster reports whether a recognized document is the Cluster.
func IsCluster(root *document.Node) bool { return strings.EqualFold(root.TextOf("kind"), clusterKind) }

// A resource is one document of the manifest.
type resource struct {
	field.Field
	version string
}

// either follows the path of the resource's API version.
func (r resource) either(f field.Field, inV1alpha2, inV1alpha3 string) field.Field {
	if r.version == v1alpha3 {
		return f.Get(inV1alpha3)
	}
	return f.Get(inV1alpha2)
}

// switchedOn reads a switch that v1alpha2 has inverted, under another name.
func (r resource) switchedOn(f field.Field, offInV1alpha2, onInV1alpha3 string) cluster.Value[bool] {
	v := r.either(f, offInV1alpha2, onInV1alpha3).Bool()
	if v.IsSet() && r.version == v1alpha2 {
		v.V = !v.V
	}
	return v
}

// A manifest is a Cluster on its way to a description.
type manifest struct {
	resource
	spec    field.Field
	cloud   cluster.Value[string] // as kOps names it
	ranges  ranges
	subnets []subnet
	// everyPool holds what the networking provider decides for all nodes.
	everyPool cluster.Pool

	out, fallback cluster.Description
	problems      cluster.Problems
}

func (m *manifest) assume(format string, args ...any) {
	if sentence := fmt.Sprintf(format, args...); !slices.Contains(m.out.Assumptions, sentence) {
		m.out.Assumptions = append(m.out.Assumptions, sentence)
	}
}

// Read converts recognized documents, in any order: at most one Cluster, and any number of InstanceGroups.
func Read(documents []*document.Node) convert.Reading {
	m := &manifest{}
	groups := m.sortKinds(documents)
	if !m.Given() && len(groups) > 0 {
		m.readGroupsAlone(groups)
		return convert.Reading{Description: m.out, Fallback: m.fallback, Problems: m.problems}
	}
	if !m.Given() {
		if len(m.problems) == 0 && len(documents) > 0 {
			m.problems.Addf(documents[0].Pos, `give its file too; "kops get all -o yaml" prints the whole manifest`,
				"the kOps manifest has no Cluster")
		}
		return convert.Reading{Problems: m.problems}
	}
	m.spec = m.Get("spec")
	m.out.Pos = m.Pos
	m.out.Name = m.Get("metadata.name").Word()
	m.out.Orchestrator = cluster.DefaultAt(cluster.Kubernetes, m.Pos)

	m.auditSpelling(m.resource, clusterKeys())
	m.readCloud()
	provider := m.chooseProvider()
	m.readRanges(provider)
	m.readSubnets()
	m.readServices()
	m.readPods(provider)
	m.readGroups(groups)
	return convert.Reading{Description: m.out, Fallback: m.fallback, Problems: m.problems}
}

// sortKinds keeps the Cluster, and returns the groups.
func (m *manifest) sortKinds(documents []*document.Node) (groups []resource) {
	for _, node := range documents {
		r := resource{Field: field.Root(node, &m.problems)}
		_, r.version, _ = strings.Cut(strings.ToLower(node.TextOf("apiVersion")), "/")
		kind := node.TextOf("kind")
		switch {
		case r.version != v1alpha2 && r.version != v1alpha3:
			version := r.Get("apiVersion")
			version.Fail(version.Node.Mismatch(apiGroup + "/" + v1alpha2 + " or " + apiGroup + "/" + v1alpha3))
		case IsCluster(node) && m.Given():
			m.problems.Addf(r.Pos, "give one cluster at a time", "a second kOps Cluster; the first is at %s", m.Pos)
		case IsCluster(node):
			m.resource = r
		case strings.EqualFold(kind, groupKind):
			groups = append(groups, r)
		case kind != "SSHCredential" && kind != "Keyset":
			m.problems.Addf(r.Get("kind").Pos, spelling.Hint(kind, []string{clusterKind, groupKind}),
				"unknown kOps kind %s", document.Quote(kind))
		}
	}
	return groups
}

// mayOmit reports whether the Cluster is an excerpt that leaves the field out. A whole one that lacks it is cut off, or wrong.
func (m *manifest) mayOmit(f field.Field) bool {
	whole := slices.ContainsFunc([]string{"api", "authorization", "channel", "configBase", "configStore", "etcdClusters"},
		func(key string) bool { return m.spec.Key(key).Given() })
	return !f.Given() && !whole
}

// networking returns a key that v1alpha3 moved from spec to spec.networking.
func (m *manifest) networking(key string) field.Field {
	return m.either(m.spec, key, "networking."+key)
}

func (m *manifest) readCloud() {
	f := m.spec.Get("cloudProvider")
	if m.version == v1alpha2 {
		m.cloud = f.Word()
	} else if entries := f.Entries(); len(entries) > 0 {
		m.cloud = cluster.At(entries[0].Key, entries[0].Pos)
		if len(entries) > 1 {
			m.problems.Addf(entries[1].Pos, "keep one", "%s names more than one cloud", f.Path)
		}
	}
	m.cloud.V = strings.ToLower(m.cloud.V)
	if m.mayOmit(f) {
		return
	}
	if !f.Given() || m.version == v1alpha3 && f.Node.Kind == document.Mapping && !m.cloud.IsSet() {
		m.problems.Addf(f.Pos, "name it as aws in v1alpha2, or as {aws: {}} in v1alpha3", "the Cluster has no spec.cloudProvider")
	}

	provider := cluster.OtherProvider
	switch m.cloud.V {
	case "aws":
		provider = cluster.AWS
	case "gce":
		provider = cluster.GCP
	case "", "azure", "do", "digitalocean", "hetzner", "linode", "metal", "openstack", "scaleway":
	default:
		m.problems.Addf(m.cloud.Pos, spelling.Hint(m.cloud.V, []string{
			"aws", "gce", "azure", "digitalocean", "hetzner", "linode", "metal", "openstack", "scaleway",
		}), "unknown kOps cloud %s", document.Quote(m.cloud.V))
	}
	m.out.Network.Pos = f.Pos
	m.out.Network.Provider = field.Following(m.cloud.Source, provider)
}

func (m *manifest) on(provider cluster.Provider) bool { return m.out.Network.Provider.V == provider }
