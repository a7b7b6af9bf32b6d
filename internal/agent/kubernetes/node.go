package kubernetes

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A node is the little that we read of a Node. The rest, mostly images and managed fields, is never decoded.
type node struct {
	Metadata struct {
		Name, UID           string
		CreationTimestamp   time.Time
		Labels, Annotations map[string]string
	}
	Spec struct {
		PodCIDR  string
		PodCIDRs []string
	}
	Status struct {
		Addresses  []struct{ Type, Address string }
		Conditions []struct{ Type, Status string }
	}
}

// A peer is what is kept of another Node.
type peer struct {
	plan.Member
	uid     string
	created time.Time
	// setUp means that its own agent has taken its blocks into use, and chosen its addresses.
	setUp bool
}

func (n *node) peer() peer {
	p := peer{Member: plan.Member{Name: n.Metadata.Name}, uid: n.Metadata.UID, created: n.Metadata.CreationTimestamp}
	blocks := n.Spec.PodCIDRs
	if len(blocks) == 0 && n.Spec.PodCIDR != "" {
		blocks = []string{n.Spec.PodCIDR}
	}
	for _, text := range blocks {
		block, _ := netip.ParsePrefix(text) // the loop refuses the zero Prefix
		p.PodCIDRs = append(p.PodCIDRs, block)
	}
	p.Addresses = onePerFamily(strings.Split(n.Metadata.Annotations[AddressesAnnotation], ","))
	if p.setUp = len(p.Addresses) > 0; !p.setUp {
		var internal []string
		for _, a := range n.Status.Addresses {
			if a.Type == "InternalIP" {
				internal = append(internal, a.Address)
			}
		}
		p.Addresses = onePerFamily(internal)
	}
	return p
}

func onePerFamily(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if a, err := netip.ParseAddr(text); err == nil && !cluster.FamilyOf(a).Addr(addresses).IsValid() {
			addresses = append(addresses, a)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

func (p peer) same(other peer) bool {
	return p.uid == other.uid && p.setUp == other.setUp && slices.Equal(p.Addresses, other.Addresses) && slices.Equal(p.PodCIDRs, other.PodCIDRs)
}

// bySeniority puts first the Node with the better claim to a range, in a way that every agent agrees on.
func bySeniority(a, b peer) int {
	rank := func(p peer) int {
		if p.setUp {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.created.Compare(b.created), cmp.Compare(a.Name, b.Name))
}

// installersPoolLabels are where installers put the name of a node's group.
var installersPoolLabels = []string{
	"kops.k8s.io/instancegroup", "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name",
	"karpenter.sh/nodepool", "cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool",
}

// defaultPool, if the spec has it, takes the Nodes that no label places.
const defaultPool = "default"

// pool takes our own label at its word, and an installer's only if the spec has such a pool.
func (n *node) pool(pools []string) string {
	if name := n.Metadata.Labels[PoolLabel]; name != "" {
		return name
	}
	for _, label := range installersPoolLabels {
		if name := n.Metadata.Labels[label]; name != "" && slices.Contains(pools, name) {
			return name
		}
	}
	if slices.Contains(pools, defaultPool) {
		return defaultPool
	}
	return ""
}
