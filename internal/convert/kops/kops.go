// Package kops reads a kOps manifest, a Cluster and its InstanceGroups, into the model.
//
// kOps's defaults differ from the spec's, so they are written out, at the
// nearest key of the manifest. What only the cloud account could tell is unknown.
// Like kOps, the package passes over the keys that it does not know.
package kops

import (
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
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

// A manifest is a Cluster on its way to a description.
type manifest struct {
	*notes
	spec    field
	cloud   cluster.Value[string] // as kOps names it
	ranges  ranges
	subnets []subnet
	// everyPool holds what the networking provider decides for all nodes.
	everyPool cluster.Pool
	out       cluster.Description
}

// Read converts recognized documents, in any order: one Cluster and any number of InstanceGroups.
func Read(documents []*document.Node) (cluster.Description, cluster.Problems) {
	n := &notes{ignored: map[cluster.Pos]bool{}}
	root, groups := sortKinds(n, documents)
	if !root.given() {
		if len(n.problems) == 0 && len(documents) > 0 {
			n.problems.Addf(documents[0].Pos, `give its file too; "kops get all -o yaml" prints the whole manifest`,
				"the kOps manifest has no Cluster")
		}
		return cluster.Description{}, n.problems
	}
	m := manifest{notes: n, spec: root.get("spec")}
	m.out.Pos = root.pos
	m.out.Name = root.get("metadata.name").word()
	m.out.Orchestrator = cluster.DefaultAt(cluster.Kubernetes, root.pos)

	m.readCloud()
	provider := m.chooseProvider()
	m.readRanges(provider)
	m.readSubnets()
	m.readServices()
	m.readPods(provider)
	m.readGroups(groups)
	m.out.Assumptions = n.assumptions
	return m.out, n.problems
}

func sortKinds(n *notes, documents []*document.Node) (root field, groups []field) {
	for _, node := range documents {
		f := field{notes: n, node: node, pos: node.Pos}
		_, f.version, _ = strings.Cut(strings.ToLower(node.TextOf("apiVersion")), "/")
		kind := node.TextOf("kind")
		switch {
		case f.version != v1alpha2 && f.version != v1alpha3:
			version := f.get("apiVersion")
			version.fail(version.node.Mismatch(apiGroup + "/" + v1alpha2 + " or " + apiGroup + "/" + v1alpha3))
		case IsCluster(node) && root.given():
			n.problems.Addf(f.pos, "give one cluster at a time", "a second kOps Cluster; the first is at %s", root.pos)
		case IsCluster(node):
			root = f
		case strings.EqualFold(kind, groupKind):
			groups = append(groups, f)
		case kind != "SSHCredential" && kind != "Keyset":
			n.problems.Addf(f.get("kind").pos, spelling.Hint(kind, []string{clusterKind, groupKind}),
				"unknown kOps kind %s", document.Quote(kind))
		}
	}
	return root, groups
}

// networking returns a key that v1alpha3 moved from spec to spec.networking.
func (m *manifest) networking(key string) field { return m.spec.either(key, "networking."+key) }

func (m *manifest) readCloud() {
	f := m.spec.get("cloudProvider")
	if f.version == v1alpha2 {
		m.cloud = f.word()
	} else if entries := f.entries(); len(entries) > 0 {
		m.cloud = cluster.At(entries[0].Key, entries[0].Pos)
		if len(entries) > 1 {
			m.problems.Addf(entries[1].Pos, "keep one", "%s names more than one cloud", f.path)
		}
	}
	m.cloud.V = strings.ToLower(m.cloud.V)
	if !f.given() || f.version == v1alpha3 && f.node.Kind == document.Mapping && !m.cloud.IsSet() {
		m.problems.Addf(f.pos, "name it as aws in v1alpha2, or as {aws: {}} in v1alpha3", "the Cluster has no spec.cloudProvider")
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
	m.out.Network.Pos = f.pos
	m.out.Network.Provider = following(m.cloud.Source, provider)
}

func (m *manifest) on(provider cluster.Provider) bool { return m.out.Network.Provider.V == provider }
