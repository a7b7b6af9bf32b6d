package plan

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Facts are what a plan needs to know about a node beyond the cluster's description.
type Facts struct {
	Pool string
	// Links has the primary interface, the one in the pool's subnet, first.
	Links []Link
	// NodeIPs has at most one address per family; see [ChooseNodeIPs].
	NodeIPs []netip.Addr
	// Blocks are this node's share of the pod ranges, with node-blocks and gcp-alias.
	Blocks []netip.Prefix
	// Members are the other nodes.
	Members []Member
	// MarkMask holds the adjacent mark bits that steering may use; zero means DefaultMarkMask.
	MarkMask uint32
	// Allocating means that an agent gets ENI addresses as pods need them, so that there may be none.
	Allocating bool
}

// DefaultMarkMask avoids the bits of the VPC CNI (0x80), portmap (0x2000),
// kube-proxy (0xc000) and Calico (0xffff0000).
const DefaultMarkMask = 0x3f

// A Link is one of a node's own network interfaces.
type Link struct {
	Name string
	MTU  int
	// Addresses are the node's own, each with the length of its subnet.
	Addresses    []netip.Prefix
	DefaultRoute bool
	// ENI is set for an AWS interface when pods have ENI addresses.
	ENI *ENI
}

// Addr returns the link's first address of the family, or the zero Addr.
func (l *Link) Addr(f cluster.Family) netip.Addr { return f.Range(l.Addresses).Addr() }

// An ENI is what EC2 says of an interface.
type ENI struct {
	Device int // 0 is the primary
	// Subnets has one range per family. The router is each one's first address after the base.
	Subnets []netip.Prefix
	// PodAddresses are the secondary addresses and the delegated prefixes.
	PodAddresses []netip.Prefix
}

// A Member is a node as the others know it.
type Member struct {
	Name      string         `json:"name"`
	Pool      string         `json:"pool,omitempty"`
	Addresses []netip.Addr   `json:"addresses"`
	PodCIDRs  []netip.Prefix `json:"podCIDRs,omitempty"`
}
