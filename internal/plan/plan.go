// Package plan turns a cluster and one node's facts into that node's desired
// state, as plain data. Package reach walks packets through this data and
// package datapath makes the kernel match it, so the two cannot drift apart.
// It does no I/O.
//
// The JSON form of a [Node] is stored on nodes, so its keys are a file format.
package plan

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Node is all that Plumbline sets up on one node before its first pod.
type Node struct {
	Network  Network   `json:"network"`
	Uplinks  []Uplink  `json:"uplinks,omitempty"`
	Tunnel   *Tunnel   `json:"tunnel,omitempty"`
	Routes   []Route   `json:"routes,omitempty"`
	Rules    []Rule    `json:"rules,omitempty"`
	Steering *Steering `json:"steering,omitempty"`
	// Asymmetric names the links on which a packet may arrive that the node
	// would answer by another, so that strict reverse-path filtering must be loosened.
	Asymmetric []string `json:"asymmetric,omitempty"`
}

// A Reason says why the plan holds something. It is not stored: moving a line changes no node.
type Reason struct {
	Text string
	cluster.Source
}

// A Network says how pods are attached.
type Network struct {
	Name      string                `json:"name"`
	Addresses cluster.AddressSource `json:"addresses"`
	Link      cluster.Link          `json:"link"`
	MTU       int                   `json:"mtu"`
	Hairpin   bool                  `json:"hairpin"`
	// JobHairpin lets a pod's own choice take the place of Hairpin.
	JobHairpin bool `json:"jobHairpin,omitempty"`
	// OpenFirewall accepts the pods' traffic in a host firewall that drops forwarding.
	OpenFirewall bool `json:"openFirewall"`
	// Policy closes each pod until the agent has its NetworkPolicies in the kernel.
	Policy bool `json:"policy,omitempty"`
	// DropIn is set if the stand-ins for the reference plugins made the network.
	DropIn *DropIn `json:"dropIn,omitempty"`
	// Stacks has one entry per family, the primary first. A pod gets one address from each.
	Stacks []Stack `json:"stacks"`
}

// Stack returns the network's stack of the family, or nil.
func (n *Network) Stack(f cluster.Family) *Stack {
	for i := range n.Stacks {
		if n.Stacks[i].Family == f {
			return &n.Stacks[i]
		}
	}
	return nil
}

// A Stack is a network in one family.
type Stack struct {
	Family cluster.Family `json:"family"`
	// Blocks hold this node's addresses for pods.
	Blocks []Block `json:"blocks"`
	// Ranges hold the pods of the whole network. A pod whose default route
	// belongs to another interface still reaches these through this one.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Pinned get routes of their own in a pod, which stay if its default route is moved.
	Pinned []netip.Prefix `json:"pinned,omitempty"`
	// EgressOnly marks the IPv4 side of an IPv6-only pod: it is not reported
	// to the runtime, and no port is mapped to it.
	EgressOnly bool `json:"egressOnly,omitempty"`
	// NAT decides the source of a connection that a pod opens. The first match
	// wins, and the last entry matches everything.
	NAT []Decision `json:"nat"`
}

// A Block is a range of pod addresses on one node.
type Block struct {
	Prefix netip.Prefix `json:"prefix"`
	// Gateway is the node's address towards these pods. It lies outside the
	// prefix, and is link-local, when the cloud gave every address to pods.
	Gateway netip.Addr `json:"gateway"`
}

// An Action is what happens to the source of a pod's connection.
type Action string

// The actions.
const (
	Masquerade Action = "masquerade" // it becomes the address of the link that the packet leaves by
	Keep       Action = "keep"       // it stays, even if another program's rule would change it
	Leave      Action = "leave"      // Plumbline does nothing to it
)

// A Decision gives the action for some destinations.
type Decision struct {
	To     []netip.Prefix `json:"to"`
	Action Action         `json:"action"`
	Why    Reason         `json:"-"`
}

// An Uplink is a secondary ENI. It is brought up with these addresses and no route of its own.
type Uplink struct {
	Name      string       `json:"name"`
	MTU       int          `json:"mtu"`
	Addresses []netip.Addr `json:"addresses"`
}

// TunnelLink is the name of the VXLAN device.
const TunnelLink = "plumbline.vx"

// A Tunnel is the VXLAN device and the nodes behind it.
type Tunnel struct {
	// Kind is the encapsulation that the spec names. A stand-in plays any kind with VXLAN.
	Kind  cluster.Tunnel `json:"kind"`
	VNI   int            `json:"vni"`
	Port  int            `json:"port"`
	MTU   int            `json:"mtu"`
	Local netip.Addr     `json:"local"`
	// Addresses go on the device, as the node's own source inside the tunnel.
	Addresses []netip.Addr `json:"addresses"`
	Remotes   []Remote     `json:"remotes,omitempty"`
	// Senders are the members' addresses from which the tunnel accepts packets, besides those of Remotes.
	Senders []netip.Addr `json:"senders,omitempty"`
}

// A Remote is another node's end of the tunnel.
type Remote struct {
	Name     string     `json:"name"`
	Underlay netip.Addr `json:"underlay"`
	// NextHops are the Via addresses of the routes that lead to this node.
	NextHops []netip.Addr `json:"nextHops"`
}

// MainTable is the kernel's main routing table.
const MainTable = 254

// A Route is a kernel route. Via is always taken to be on the link.
type Route struct {
	Table int          `json:"table"`
	To    netip.Prefix `json:"to"`
	// Link is empty in a route that rejects its packets as unreachable. Such a
	// route yields to any other for the same prefix.
	Link   string     `json:"link,omitempty"`
	Via    netip.Addr `json:"via,omitzero"`
	Source netip.Addr `json:"source,omitzero"`
	Why    Reason     `json:"-"`
}

// A Rule picks a routing table. Its conditions are those that are not zero.
type Rule struct {
	Family   cluster.Family `json:"family"`
	Priority int            `json:"priority"`
	From     netip.Prefix   `json:"from,omitzero"`
	Mark     uint32         `json:"mark,omitempty"`
	Mask     uint32         `json:"mask,omitempty"`
	Table    int            `json:"table"`
}

// Steering picks the ENI by which a pod's packets leave. The choice is made once
// per connection, after any DNAT, and kept in its conntrack mark; each packet
// from a pod then carries that mark to the [Rule]s, unless it is for another of
// the node's pods. While a connection has no mark:
//
//  1. A packet that arrives on a lane's link gives it that lane's mark, if
//     RepliesFollow is set or the connection was DNATed.
//  2. A packet from a pod to one of ViaPrimary gives it the first lane's mark.
//  3. A packet from a pod gives it the mark of the lane that holds its source.
//
// A packet that belongs to no connection leaves by the lane that holds its source.
type Steering struct {
	Mask uint32 `json:"mask"`
	// Lanes has the primary ENI first.
	Lanes         []Lane         `json:"lanes"`
	ViaPrimary    []netip.Prefix `json:"viaPrimary,omitempty"`
	RepliesFollow bool           `json:"repliesFollow"`
}

// A Lane is one ENI as a way out.
type Lane struct {
	Link    string         `json:"link"`
	Mark    uint32         `json:"mark"`
	Sources []netip.Prefix `json:"sources,omitempty"`
}
