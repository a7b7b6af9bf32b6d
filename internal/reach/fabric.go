package reach

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// ontoLink takes a packet from a node's interface, addressed to the next hop via if there is one.
func (k *walk) ontoLink(nic *fleet.NIC, via netip.Addr) bool {
	at := nic.Node.Name + " " + nic.Name
	if nic.Subnet == nil {
		if next := cmp.Or(k.owner(via), k.owner(k.packet.dst)); next != nil && next.Subnet == nil {
			return k.stop(at, IsolatedInterface, nic.Where, "interface %q is in no subnet, so nodes cannot reach each other by it", nic.Name)
		}
		return k.stop(at, InterfaceUnknown, nic.Where, "it leaves by interface %q, and nothing says what lies beyond", nic.Name)
	}
	if !k.passesCheck(nic, k.packet.src, "from") {
		return false
	}
	if fleet.IsMetadata(k.packet.dst) {
		return k.toMetadata(nic)
	}
	if next := k.owner(via); next != nil && next.Subnet == nic.Subnet {
		k.step(AtSubnet(nic.Subnet), nic.Subnet.Pos, "handed to %s on the shared link", next.Node.Name)
		return k.toNIC(next)
	}
	return k.throughFabric(nic.Subnet)
}

// passesCheck applies the source/destination check to one of the packet's addresses.
func (k *walk) passesCheck(nic *fleet.NIC, a netip.Addr, direction string) bool {
	check, at := nic.Node.Pool.SourceDestCheck, nic.Node.Name+" "+nic.Name
	switch {
	case prefixes.Contain(nic.Assigned, a):
	case check.Unknown:
		k.doubtful(at, FabricUnknown, check.Pos, "nothing says whether the fabric carries packets %s addresses that it didn't assign", direction)
	case check.V && nic.Node.Assigned(a):
		pods := &nic.Node.Pool.Pods
		return k.stop(at, AsymmetricPath, pods.Masquerade.Of(cluster.FamilyOf(a)).Pos,
			"a packet %s %s takes %s, which doesn't own that address, and the source/destination check drops it", direction, a, nic.Name)
	case check.V:
		return k.stopSource(at, SourceDestCheck, check.Pos, "the source/destination check of pool %q drops packets %s pods' addresses", nic.Node.Pool.Name.V, direction)
	}
	return true
}

func (k *walk) toNIC(nic *fleet.NIC) bool {
	return k.passesCheck(nic, k.packet.dst, "to") && k.throughNode(k.node(nic.Node), nic.Name)
}

func (k *walk) toMetadata(nic *fleet.NIC) bool {
	provider := k.Cluster.Network.Provider
	switch {
	case provider.V == cluster.OtherProvider:
		return k.stop(AtFabric, FabricUnknown, provider.Pos, "nothing says whether this provider has a metadata service")
	case provider.V == cluster.Metal || k.packet.dst != fleet.MetadataAddr(provider.V, cluster.FamilyOf(k.packet.dst)):
		return k.stop(AtFabric, NoRoute, provider.Pos, "%s has no metadata service there", provider.V)
	case !nic.Node.Assigned(k.packet.src):
		return k.stopSource("metadata", MetadataClosed, provider.Pos, "the metadata service answers only addresses that the cloud assigned to the node")
	}
	return k.arrive(fleet.Host{Kind: cluster.MetadataParty}, provider.Pos)
}

// throughFabric routes a packet by the table of the subnet that it comes from.
// From anywhere else, subnet is nil, and only the network's own routes apply.
func (k *walk) throughFabric(subnet *cluster.Subnet) bool {
	network, dst, at := &k.Cluster.Network, k.packet.dst, AtFabric
	if subnet != nil {
		at = AtSubnet(subnet)
	}
	if k.looping(at) {
		return false
	}
	if nic := k.owner(dst); nic != nil && nic.Subnet != nil {
		k.step(at, nic.Subnet.CIDRs.Pos, "the address is assigned to %s %s", nic.Node.Name, nic.Name)
		return k.toNIC(nic)
	}
	for _, e := range network.Endpoints {
		inVPC := e.Type.V == cluster.InterfaceEndpoint && !k.IsInternet(dst)
		routed := e.Type.V == cluster.GatewayEndpoint && lists(e.Subnets, subnet)
		if (inVPC || routed) && dst == k.CloudAddr(e.Name.V, cluster.FamilyOf(dst)) {
			if e.Subnets.Unknown {
				k.doubtful(at, EgressUnknown, e.Subnets.Pos, "nothing says which subnets have a route to the %s endpoint", e.Name.V)
			}
			k.step(at, e.Pos, "routed to the %s endpoint", e.Type.V)
			return k.arrive(fleet.Host{Kind: cluster.CloudParty, Name: e.Name.V}, e.Pos)
		}
	}

	for _, r := range k.routes.Around(dst) {
		switch routesPods := network.RoutesPods.Of(cluster.FamilyOf(dst)); {
		case r.controlPlane:
			return k.arrive(fleet.Host{Kind: cluster.ControlPlaneParty}, network.ControlPlane.Pos)
		case r.holder != nil:
			return k.toBlock(at, r.holder, *routesPods)
		case r.peer == nil:
			return k.noRoute(at, subnet)
		case lists(r.peer.Subnets, subnet):
			if r.peer.Subnets.Unknown {
				k.doubtful(at, EgressUnknown, r.peer.Subnets.Pos, "nothing says which subnets have a route to peer %q", r.peer.Name.V)
			}
			return k.toPeer(at, r.peer, r.peer.CIDRs.Pos)
		}
	}
	switch {
	case subnet == nil:
		return k.noRoute(at, nil)
	case fleet.NAT64Range().Contains(dst):
		return k.throughNAT64(at, subnet)
	default:
		return k.outOf(at, subnet)
	}
}

// lists reports whether a subnet is, or may be, among those that have some route. By default all are.
func lists(names cluster.List[string], s *cluster.Subnet) bool {
	return s != nil && (names.Origin == cluster.Default || names.Unknown || slices.Contains(names.Values(), s.Name.V))
}

// holds reports whether any range of the list holds a.
func holds(list cluster.List[netip.Prefix], a netip.Addr) bool {
	for i := range list.Items {
		if list.Items[i].V.Contains(a) {
			return true
		}
	}
	return false
}

func (k *walk) toBlock(at string, holder *fleet.Node, routesPods cluster.Value[bool]) bool {
	if routesPods.Unknown {
		k.doubtful(at, FabricUnknown, routesPods.Pos, "nothing says whether the fabric has routes to the nodes' pod blocks")
	}
	if f := cluster.FamilyOf(k.packet.dst); !holder.NICs[0].Addr(f).IsValid() {
		return k.stop(at, NoAddress, holder.Subnet.CIDRs.Pos, "subnet %q has no %s range, so no such route can lead to its nodes", holder.Subnet.Name.V, f.Title())
	}
	k.step(at, routesPods.Pos, "the pod block is routed to %s", holder.Name)
	return k.toNIC(holder.NICs[0])
}

// routesTo reports whether the fabric has, or may have, a route to one of the cluster's addresses.
func (k *walk) routesTo(a netip.Addr) bool {
	if nic := k.owner(a); nic != nil {
		return nic.Subnet != nil
	}
	routesPods := k.Cluster.Network.RoutesPods.Of(cluster.FamilyOf(a))
	return k.holder(a) != nil && (routesPods.V || routesPods.Unknown)
}

// noRoute ends a walk whose destination the fabric cannot deliver to, and says whose address that is.
func (k *walk) noRoute(at string, from *cluster.Subnet) bool {
	network, dst, far := &k.Cluster.Network, k.packet.dst, k.farEnd()
	routesPods := network.RoutesPods.Of(cluster.FamilyOf(dst))
	nic := k.owner(dst)
	switch {
	case nic != nil:
		return k.stop(at, IsolatedInterface, nic.Where, "interface %q is in no subnet, so nothing else can reach it", nic.Name)
	case far.Pod != nil && k.replying:
		return k.stopSource(at, NoReturnRoute, routesPods.Pos, "the fabric has no route back to pods' addresses")
	case far.Pod != nil && far.Node.Pool.Pods.Addresses.V == cluster.NodeLocal:
		return k.misdelivered(at, far.Node, "")
	case far.Pod != nil:
		return k.stop(at, NoPodRoute, routesPods.Pos, "the packet is not tunnelled, and the fabric has no route to the nodes' pod blocks")
	case far.Kind == cluster.PeerParty && from != nil:
		peer := k.Peer(far.Name)
		if !lists(peer.Subnets, from) {
			return k.stop(at, NoRoute, peer.Subnets.Pos, "subnet %q has no route to peer %q", from.Name.V, far.Name)
		}
		return k.stop(at, ShadowedRoute, peer.CIDRs.Pos, "the network's own range covers %s of peer %q", dst, far.Name)
	case far.Kind == cluster.AddressParty && (holds(network.CIDRs, dst) || holds(k.Cluster.Services.CIDRs, dst)):
		return k.stop(at, FabricUnknown, network.CIDRs.Pos, "%s is the cluster's own, and the spec names nothing that has it", dst)
	default:
		return k.stop(at, NoRoute, network.Pos, "nothing routes %s", dst)
	}
}
