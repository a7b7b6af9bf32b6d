package reach

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A World is a fleet with its nodes' plans and its fabric's routes. It is not safe for concurrent use.
type World struct {
	*fleet.Fleet
	policies
	dns         *cluster.Workload
	casts       map[cast][]fleet.Conn
	influential []*fleet.Node
	views       map[view]*node

	owners    prefixes.Table[*fleet.NIC]
	blocks    prefixes.Table[*fleet.Node]
	routes    prefixes.Table[fabricRoute]
	publicIPs map[netip.Addr]*fleet.Node
}

// A view is a node as planned for a connection: told of the other nodes that the
// connection concerns, and of the influential ones. Telling every node of every
// other would cost the square of the fleet, and change no walk.
type view struct {
	node   *fleet.Node
	others [3]*fleet.Node
}

// A fabricRoute says where a range leads. With no field set it is the network's
// own, and only assigned addresses are there.
type fabricRoute struct {
	controlPlane bool
	holder       *fleet.Node
	peer         *cluster.Peer
}

// New plans every node of the fleet, and lays out the fabric's routes.
func New(f *fleet.Fleet) (*World, error) {
	w := &World{Fleet: f, influential: f.Influential(), views: map[view]*node{}, publicIPs: map[netip.Addr]*fleet.Node{}}
	w.policies, w.casts = newPolicies(&f.Cluster.Manifests), map[cast][]fleet.Conn{}
	w.dns, _ = f.Cluster.Manifests.DNS()
	network := &f.Cluster.Network
	route := func(ranges []netip.Prefix, r fabricRoute) { // of equal ranges, the first added wins
		for _, p := range ranges {
			w.routes.Add(p, r)
		}
	}
	route(network.ControlPlane.CIDRs.Values(), fabricRoute{controlPlane: true})
	for _, n := range f.Nodes {
		if _, err := w.plan(view{node: n}); err != nil {
			return nil, cluster.Problems{{Pos: n.Pool.Pos, Message: fmt.Sprintf("a node of pool %q cannot be set up: %v", n.Pool.Name.V, err)}}
		}
		for _, nic := range n.NICs {
			for _, p := range nic.Assigned {
				w.owners.Add(p, nic)
			}
		}
		for _, b := range n.Blocks {
			w.blocks.Add(b, n)
			if routed := network.RoutesPods.Of(cluster.FamilyOf(b.Addr())); routed.V || routed.Unknown {
				w.routes.Add(b, fabricRoute{holder: n})
			}
		}
		if n.PublicIP.IsValid() {
			w.publicIPs[n.PublicIP] = n
		}
	}
	route(network.CIDRs.Values(), fabricRoute{})
	for i := range network.Subnets {
		route(network.Subnets[i].CIDRs.Values(), fabricRoute{})
	}
	for i := range network.Peers {
		route(network.Peers[i].CIDRs.Values(), fabricRoute{peer: &network.Peers[i]})
	}
	return w, nil
}

func (w *World) plan(v view) (*node, error) {
	if n := w.views[v]; n != nil {
		return n, nil
	}
	p, err := plan.For(w.Cluster, v.node.Facts(slices.Concat(v.others[:], w.influential)))
	if err != nil {
		return nil, err
	}
	w.views[v] = newNode(v.node, p, w.Cluster.Network.Provider.V)
	return w.views[v], nil
}

// node returns a node's kernel, as this walk meets it.
func (k *walk) node(n *fleet.Node) *node {
	v := view{node: n}
	others := v.others[:0]
	for _, end := range k.ends {
		if end != nil && end != n && !slices.Contains(others, end) {
			others = append(others, end)
		}
	}
	planned, err := k.plan(v)
	if err != nil {
		// New planned this node, and more members could only fail by their blocks, which the fleet keeps apart.
		panic(err)
	}
	return planned
}

// owner returns the interface that a was assigned to, or nil.
func (w *World) owner(a netip.Addr) *fleet.NIC {
	_, nic := w.owners.Longest(a)
	return nic
}

// holder returns the node that has the address, or whose block holds it, or nil.
func (w *World) holder(a netip.Addr) *fleet.Node {
	if nic := w.owner(a); nic != nil {
		return nic.Node
	}
	_, n := w.blocks.Longest(a)
	return n
}

// PodMTU is the MTU that the node's pods get.
func (w *World) PodMTU(n *fleet.Node) int { return w.views[view{node: n}].plan.Network.MTU }
