package reach

import (
	"fmt"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// outOf follows a subnet's default route.
func (k *walk) outOf(at string, s *cluster.Subnet) bool {
	f := cluster.FamilyOf(k.packet.dst)
	egress := s.WayOut(f)
	if egress.V.Kind == cluster.ViaPeer {
		if peer := k.Peer(egress.V.Peer); k.IsInternet(k.packet.dst) || holds(peer.CIDRs, k.packet.dst) {
			return k.toPeer(at, peer, egress.Pos)
		}
	}
	// An unknown way out may lead to any network, but not to the cluster's own nodes and pods.
	if !k.IsInternet(k.packet.dst) && (!egress.Unknown || k.farEnd().Node != nil) {
		return k.noRoute(at, s)
	}
	switch egress.V.Kind {
	case cluster.InternetGateway:
		return k.throughInternetGateway(s)
	case cluster.NATGateway:
		return k.throughNAT(s)
	case cluster.EgressOnly:
		k.step(AtEgressOnly, egress.Pos, "passed untranslated")
		return k.toInternet()
	case cluster.NoEgress, cluster.ViaPeer:
		return k.stop(at, NoRoute, egress.Pos, "subnet %q has no %s way out", s.Name.V, f.Title())
	}
	if !k.replying && !k.routesTo(k.packet.src) {
		return k.stopSource(at, NoReturnRoute, k.Cluster.Network.RoutesPods.Of(f).Pos, "the fabric has no route back to pods' addresses")
	}
	return k.stop(at, EgressUnknown, egress.Pos, "nothing says where subnet %q sends its %s traffic", s.Name.V, f.Title())
}

// publicIP returns the public address that is mapped to the packet's source, if any.
func (k *walk) publicIP() netip.Addr {
	if nic := k.owner(k.packet.src); nic != nil && nic.Node.NICs[0].Addr(cluster.IPv4) == k.packet.src {
		return nic.Node.PublicIP
	}
	return netip.Addr{}
}

// translate changes the source on the way out, and remembers it for the reply.
func (k *walk) translate(at string, to packet, pos cluster.Pos, why string) bool {
	if !k.replying {
		k.gateway = &translation{in: k.packet, out: to}
		if k.source.Text != "" {
			why = k.source.Text + ", and " + why
		}
		k.source = plan.Reason{Text: why, Source: cluster.Source{Pos: pos}}
	}
	k.packet = to
	k.step(at, pos, "translated")
	return k.toInternet()
}

func (k *walk) throughInternetGateway(s *cluster.Subnet) bool {
	const at = AtInternetGateway
	egress := s.WayOut(cluster.FamilyOf(k.packet.dst))
	if public := k.publicIP(); public.IsValid() {
		return k.translate(at, packet{public, k.packet.dst}, egress.Pos, "the internet gateway maps the node's address to its public one")
	}
	if k.packet.src.Is4() && (k.Cluster.Network.Provider.V.IsCloud() || !fleet.IsPublic(k.packet.src)) {
		if n := k.nodeEnd(); n != nil && !n.PublicIP.IsValid() {
			return k.stop(at, NoPublicAddress, n.Pool.HasPublicIP(n.Subnet).Pos,
				"the nodes of pool %q have no public IP, and subnet %q has no NAT gateway", n.Pool.Name.V, s.Name.V)
		}
		if !k.Cluster.Network.Provider.V.IsCloud() {
			return k.stopSource(at, NoPublicAddress, egress.Pos, "subnet %q has no NAT, so the internet cannot answer a private address", s.Name.V)
		}
		return k.stopSource(at, NoPublicAddress, egress.Pos, "the internet gateway of subnet %q serves only a node's primary address", s.Name.V)
	}
	k.step(at, egress.Pos, "passed untranslated")
	return k.toInternet()
}

// nodeEnd is the node that the packet now on its way started from.
func (k *walk) nodeEnd() *fleet.Node {
	if k.replying {
		return k.conn.To.Node
	}
	return k.conn.From.Node
}

func (k *walk) throughNAT(s *cluster.Subnet) bool {
	const at = AtNATGateway
	provider := k.Cluster.Network.Provider.V
	if provider == cluster.GCP && k.publicIP().IsValid() && k.owner(k.packet.src).Subnet == s {
		return k.throughInternetGateway(s)
	}
	switch served := holds(s.NATSources, k.packet.src); {
	case s.NATSources.Unknown:
		k.doubtful(at, NATSourcesUnknown, s.NATSources.Pos, "nothing says which sources the NAT of subnet %q serves", s.Name.V)
	case !served && !provider.IsCloud() && fleet.IsPublic(k.packet.src):
		k.step(at, s.NATSources.Pos, "passed untranslated")
		return k.toInternet()
	case !served && !k.replying:
		return k.stopSource(at, NATSkipsSource, s.NATSources.Pos, "the NAT of subnet %q serves only %s", s.Name.V, prefixes.Join(s.NATSources.Values()))
	}
	if k.replying {
		return k.stop(at, InboundClosed, s.Egress.Pos, "subnet %q answers through a NAT, which passes only connections opened from inside", s.Name.V)
	}
	if provider == cluster.GCP && k.packet.dst == k.CloudAddr("googleapis", cluster.IPv4) {
		k.step(at, s.Egress.Pos, "Cloud NAT never translates Google's APIs")
		return k.arrive(fleet.Host{Kind: cluster.CloudParty, Name: "googleapis"}, s.Egress.Pos)
	}
	return k.translate(at, packet{k.NATAddr(s), k.packet.dst}, s.Egress.Pos, "the NAT gateway translates the source")
}

func (k *walk) throughNAT64(at string, s *cluster.Subnet) bool {
	if !s.NAT64.V {
		return k.stop(at, NoRoute, s.DNS64.Pos, "subnet %q has no NAT64 route for %s", s.Name.V, fleet.NAT64Range())
	}
	embedded, _ := netip.AddrFromSlice(k.packet.dst.AsSlice()[12:])
	return k.translate(AtNAT64, packet{k.NATAddr(s), embedded}, s.NAT64.Pos, "NAT64 translates it to IPv4")
}

func (k *walk) toInternet() bool {
	if !k.IsInternet(k.packet.dst) {
		return k.stop(AtInternet, NoRoute, k.Cluster.Network.Pos, "the internet has no route to %s", k.packet.dst)
	}
	return k.arrive(fleet.Host{Kind: cluster.InternetParty}, k.Cluster.Network.Pos)
}

func (k *walk) toPeer(at string, peer *cluster.Peer, pos cluster.Pos) bool {
	k.step(at, pos, "routed to peer %q", peer.Name.V)
	host := fleet.Host{Kind: cluster.PeerParty, Name: peer.Name.V}
	switch {
	case holds(peer.CIDRs, k.packet.dst):
		return k.arrive(host, peer.Pos)
	case k.replying:
		return k.stop(host.String(), InboundClosed, pos, "the way out is peer %q, which passes only connections opened from inside", peer.Name.V)
	case !k.peerRoutes(peer, k.packet.src):
		return false
	}
	exit := packet{k.PeerExitAddr(peer.Name.V, cluster.FamilyOf(k.packet.src)), k.packet.dst}
	return k.translate(host.String(), exit, pos, fmt.Sprintf("peer %q lets it out under its own address", peer.Name.V))
}

// peerRoutes reports whether the peer has, or may have, a route to a.
func (k *walk) peerRoutes(peer *cluster.Peer, a netip.Addr) bool {
	at, back := "peer:"+peer.Name.V, peer.RoutesBack
	what := "that address"
	if k.conn.From.Pod != nil && k.exposed || k.conn.To.Pod != nil && !k.replying {
		what = "pods' addresses"
	}
	switch {
	case holds(back, a):
	case back.Origin == cluster.Default || back.Unknown:
		k.doubtful(at, PeerRoutesUnknown, back.Pos, "nothing says whether peer %q routes %s", peer.Name.V, what)
	case k.exposed:
		return k.stop(at, PeerCannotAnswer, back.Pos, "%s, and peer %q routes back only %s", k.source.Text, peer.Name.V, prefixes.Join(back.Values()))
	default:
		return k.stop(at, PeerCannotAnswer, back.Pos, "peer %q has no route to %s: it routes only %s", peer.Name.V, what, prefixes.Join(back.Values()))
	}
	return true
}

// fromOutside sends a packet from anything that isn't a node or a pod.
func (k *walk) fromOutside(from fleet.Host) bool {
	k.step(from.String(), k.Cluster.Network.Pos, "sent")
	switch from.Kind {
	case cluster.InternetParty:
		return k.fromInternet()
	case cluster.PeerParty:
		return k.peerRoutes(k.Peer(from.Name), k.packet.dst) && k.throughFabric(nil)
	case cluster.MetadataParty:
		sender := k.conn.From
		if limit := sender.Node.Pool.MetadataHopLimit; k.Cluster.Network.Provider.V == cluster.AWS && limit.V == 1 && sender.Pod != nil {
			return k.stop(sender.Node.Name, MetadataClosed, limit.Pos, "the metadata hop limit is 1, so the answer dies on the node")
		}
	default:
	}
	return k.throughFabric(nil)
}

func (k *walk) fromInternet() bool {
	if g := k.gateway; g != nil && k.packet == g.out.reversed() {
		k.packet = g.in.reversed()
		k.step(AtSameGateway, k.source.Pos, "the translation is undone")
		return k.throughFabric(nil)
	}
	dst := k.packet.dst
	if n := k.publicIPs[dst]; n != nil {
		k.packet.dst = n.NICs[0].Addr(cluster.IPv4)
		k.step(AtInternetGateway, n.Pool.HasPublicIP(n.Subnet).Pos, "the public address is mapped to the node's")
		return k.throughFabric(nil)
	}
	if !fleet.IsPublic(dst) || dst.Is4() && k.Cluster.Network.Provider.V.IsCloud() {
		pos := k.Cluster.Network.Pos
		if far := k.farEnd(); far.Node != nil {
			pos = far.Node.Subnet.CIDRs.Pos
		}
		if k.replying {
			return k.stopSource(AtInternet, NoPublicAddress, pos, "the internet cannot answer a private address")
		}
		return k.stop(AtInternet, NoPublicAddress, pos, "the internet has no route to a private address")
	}
	if !k.replying && k.routesTo(dst) {
		subnet := k.subnetOf(dst)
		if egress := subnet.WayOut(cluster.FamilyOf(dst)); egress.V.Kind == cluster.EgressOnly {
			return k.stop(AtEgressOnly, InboundClosed, egress.Pos, "subnet %q lets connections out, and none in", subnet.Name.V)
		}
	}
	return k.throughFabric(nil)
}

// subnetOf returns the subnet behind which an address that the fabric routes lies.
func (k *walk) subnetOf(a netip.Addr) *cluster.Subnet {
	if nic := k.owner(a); nic != nil {
		return nic.Subnet
	}
	return k.holder(a).Subnet
}
