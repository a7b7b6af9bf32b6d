package fleet

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Generation is the nodes that were set up from one version of a cluster's description.
type Generation struct {
	// Ranges hold the blocks of other generations that its nodes take routes to.
	Ranges []netip.Prefix
}

// Mix is [New] for a rollout, in which each pool, by its name, belongs to a generation.
func Mix(c *cluster.Cluster, generations map[string]*Generation) (*Fleet, error) {
	return build(c, PodsPerNode, generations)
}

// BlocksKnown returns those of another node's blocks that n takes routes to.
func (n *Node) BlocksKnown(of *Node) []netip.Prefix {
	if n.Generation == of.Generation {
		return of.Blocks
	}
	return slices.DeleteFunc(slices.Clone(of.Blocks), func(block netip.Prefix) bool {
		return !slices.ContainsFunc(n.Generation.Ranges, func(r netip.Prefix) bool { return prefixes.Covers(r, block) })
	})
}
