package cluster

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Compute Engine gives each interface a /96 of its subnet, whose base is the node's address. GKE gives the first /112 of it to pods.
const (
	InterfaceRangeBits = 96
	InterfaceBlockBits = 112
)

// UsesInterfaceRange reports whether the pool's blocks of a family are part of each node's own range, and so of
// its subnet. That is what IPv6 alias addresses mean where pods.cidrs holds the pool's subnets.
func (c *Cluster) UsesInterfaceRange(pool *Pool, f Family) bool {
	return f == IPv6 && pool.Pods.Addresses.V == GCPAlias && pool.Pods.Has(f) && !slices.ContainsFunc(pool.Subnets.Values(), func(name string) bool {
		own := c.Subnet(name).Range(f)
		return !own.IsValid() || own.Bits() >= InterfaceRangeBits ||
			!slices.ContainsFunc(pool.Pods.CIDRs.Values(), func(r netip.Prefix) bool { return prefixes.Covers(r, own) })
	})
}
