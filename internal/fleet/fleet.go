// Package fleet gives a cluster concrete nodes, pods and addresses, and lists
// the connections that make up each flow. The checker walks those connections
// and the lab opens them. It does no I/O, and knows no forwarding rule.
//
// Nodes come in classes, one per pool and subnet. A class is played by two
// nodes at most, and by one more for each further part into which the spec's
// prefixes cut its addresses, so the fleet's size does not follow the pools' counts.
package fleet

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Fleet is a cluster with stand-ins for all that has an address.
type Fleet struct {
	Cluster *cluster.Cluster
	Nodes   []*Node
	// Shortages tell of nodes for which a range had no room.
	Shortages []cluster.Problem

	// cuts holds every range that can tell two addresses apart, in order; blockCuts adds the nodes' blocks.
	cuts, blockCuts cutList
	internet        []netip.Prefix
	internetTable   prefixes.Table[bool]
	// standIns has where each preferred range of stand-in addresses came to lie.
	standIns  map[standInRange][]netip.Prefix
	subnets   map[*cluster.Subnet]int
	peers     map[string]int
	exits     map[netip.Addr]cluster.SeenAs
	pairings  map[[2]string][][2]*Node
	endpoints map[string][]netip.Addr
	serviceIP []netip.Addr
	dnsIP     []netip.Addr
}

// A Node stands for the nodes of one class.
type Node struct {
	Name   string
	Pool   *cluster.Pool
	Subnet *cluster.Subnet
	// NICs has the primary first.
	NICs     []*NIC
	NodeIPs  []netip.Addr
	Blocks   []netip.Prefix
	PublicIP netip.Addr
	Pods     []*Pod
	// Generation is nil outside a rollout.
	Generation *Generation

	// alone marks a class of one node: its stand-ins are alternatives, and never meet.
	alone bool
	// kind is equal for nodes that behave alike towards other nodes.
	kind int
}

// A NIC is a node's interface, as the node and the fabric see it.
type NIC struct {
	plan.Link
	Node *Node
	// Subnet is nil for an interface with a bare range, which leads out of the model.
	Subnet *cluster.Subnet
	// Assigned is all that the fabric has given to this interface, its own addresses included.
	Assigned []netip.Prefix
	// Where is the line that declares the interface.
	Where cluster.Pos
}

// A Pod stands for the pods of its node, or of one ENI.
type Pod struct {
	Name string
	Node *Node
	// Addresses has one per family, and the hidden IPv4 one with ipv4Egress.
	Addresses []netip.Addr
	// HostPort is mapped to the pod on its node, and ServicePort on every Service address.
	HostPort, ServicePort uint16
	// Spare marks a place that the lab keeps for workloads.
	Spare bool
}

// Port is where every pod, node and outside host listens.
const Port = 8080

// Facts returns what the node would discover about itself, if it were told of those members.
func (n *Node) Facts(members []*Node) plan.Facts {
	facts := plan.Facts{Pool: n.Pool.Name.V, NodeIPs: n.NodeIPs, Blocks: n.Blocks, Links: n.links()}
	for i, other := range members {
		if other != nil && other != n && !slices.Contains(members[:i], other) {
			member := other.Member()
			member.PodCIDRs = n.BlocksKnown(other)
			facts.Members = append(facts.Members, member)
		}
	}
	return facts
}

// Influential lists the nodes that can change another's flows without being at their far
// end: those whose blocks lie over something else, and one for each choice of families for a tunnel.
func (f *Fleet) Influential() []*Node {
	var list []*Node
	families := map[[2]bool]bool{}
	others := newCutList(subnetRanges(f.Cluster), occupied(f.Cluster))
	for _, n := range f.Nodes {
		has := [2]bool{cluster.IPv4.Addr(n.NodeIPs).IsValid(), cluster.IPv6.Addr(n.NodeIPs).IsValid()}
		if !families[has] || len(others.overlapping(n.Blocks)) > 0 {
			families[has], list = true, append(list, n)
		}
	}
	return list
}

// Member returns the node as the others know it.
func (n *Node) Member() plan.Member {
	return plan.Member{Name: n.Name, Pool: n.Pool.Name.V, Addresses: n.NodeIPs, PodCIDRs: n.Blocks}
}

func (n *Node) links() []plan.Link {
	links := make([]plan.Link, len(n.NICs))
	for i, nic := range n.NICs {
		links[i] = nic.Link
	}
	return links
}

// Owns reports whether a is an address of the node itself, a pod gateway included.
func (n *Node) Owns(a netip.Addr) bool {
	if slices.ContainsFunc(n.NICs, func(nic *NIC) bool { return nic.Addr(cluster.FamilyOf(a)) == a }) {
		return true
	}
	blocks := n.Blocks
	if n.Pool.Pods.Addresses.V == cluster.NodeLocal {
		blocks = n.Pool.Pods.CIDRs.Values()
	}
	return slices.ContainsFunc(blocks, func(b netip.Prefix) bool { return b.Addr().Next() == a })
}

// Assigned reports whether the fabric has given a to any of the node's interfaces.
func (n *Node) Assigned(a netip.Addr) bool {
	return slices.ContainsFunc(n.NICs, func(nic *NIC) bool { return prefixes.Contain(nic.Assigned, a) })
}

// Pod returns the node's pod that has the address, or nil.
func (n *Node) Pod(a netip.Addr) *Pod {
	for _, p := range n.Pods {
		if slices.Contains(p.Addresses, a) {
			return p
		}
	}
	return nil
}

// Addr returns the pod's address as others know it, or the zero Addr if it has none in the family.
func (p *Pod) Addr(f cluster.Family) netip.Addr {
	if !p.Node.Pool.Pods.Has(f) {
		return netip.Addr{}
	}
	return f.Addr(p.Addresses)
}

// Router is the fabric's address in a subnet's range.
func Router(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// DefaultNIC returns the interface that holds the node's default route in the family, or nil.
func (n *Node) DefaultNIC(f cluster.Family) *NIC {
	for _, nic := range n.NICs {
		if nic.DefaultRoute && nic.Addr(f).IsValid() {
			return nic
		}
	}
	if n.NICs[0].Addr(f).IsValid() {
		return n.NICs[0]
	}
	return nil
}
