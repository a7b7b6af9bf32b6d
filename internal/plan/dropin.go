package plan

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A DropIn is a network that is configured as for the reference plugins. Each of
// them is a call of its own, and fills in its part. Such a network has no stacks,
// since any IPAM plugin may give its addresses.
type DropIn struct {
	// Bridge is empty if another plugin makes the pods' interfaces.
	Bridge string `json:"bridge,omitempty"`
	// Subnets are those in which its pods have addresses.
	Subnets []netip.Prefix `json:"subnets,omitempty"`
	// Replies is empty until a port is mapped.
	Replies  Replies   `json:"replies,omitempty"`
	Firewall *Firewall `json:"firewall,omitempty"`
}

// Replies says whose connections to a mapped port are masqueraded, so that the reply comes back by the node.
type Replies string

// The choices.
const (
	RepliesNone  Replies = "none"
	RepliesLocal Replies = "local" // the subnet's, and those from 127.0.0.1
	RepliesAll   Replies = "all"
)

// A Firewall is what the plugin of that name asks for.
type Firewall struct {
	// AdminChain is the iptables chain that decides before our accepts.
	AdminChain string  `json:"adminChain"`
	Ingress    Ingress `json:"ingress"`
}

// An Ingress says which other pods may reach those on a bridge.
type Ingress string

// The ingress policies.
const (
	IngressOpen       Ingress = "open"
	IngressSameBridge Ingress = "same-bridge"
	IngressIsolated   Ingress = "isolated"
)

// DropInName names the drop-in network of a CNI configuration. No configuration can have a slash in its own name.
func DropInName(config string) string { return "drop-in/" + config }

// ForDropIn plans the drop-in network of a CNI configuration.
func ForDropIn(config string, d DropIn) *Node {
	return &Node{Network: Network{Name: DropInName(config), Addresses: cluster.NodeLocal, Link: cluster.Bridge, DropIn: &d}}
}
