package lab

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// ways holds the fabric's ends of its wires to the world.
type ways struct {
	internetGateway, endpoints port
	peers                      map[string]port
	// subnetGateways has each subnet's NAT and egress-only gateway.
	subnetGateways map[*cluster.Subnet]port
}

// buildOutside makes all that lies beyond the fabric, and each subnet's route table.
func (l *lab) buildOutside() {
	network := &l.Cluster.Network
	w := ways{peers: map[string]port{}, subnetGateways: map[*cluster.Subnet]port{}}
	l.internet = l.scenery("internet", false)
	l.internet.listen(fleet.Host{Kind: cluster.InternetParty})
	w.internetGateway = l.buildInternetGateway()
	for i := range network.Peers {
		w.peers[network.Peers[i].Name.V] = l.buildPeer(&network.Peers[i])
	}
	var toControlPlane port
	if network.ControlPlane.Managed() {
		l.controlPlane, toControlPlane = l.stub(cluster.ControlPlaneParty)
	}
	if len(network.Endpoints) > 0 {
		l.endpoints, w.endpoints = l.stub(cluster.CloudParty)
	}
	inFabric := func(s *space, way port, a netip.Addr) {
		s.own(a)
		way.carry(mainTable, prefixes.Single(a))
		l.inFabric = append(l.inFabric, a)
	}
	for _, e := range network.Endpoints {
		for _, f := range cluster.Families() {
			if a := l.CloudAddr(e.Name.V, f); l.IsInternet(a) {
				l.endpoints.own(a)
			} else {
				inFabric(l.endpoints, w.endpoints, a)
			}
		}
	}
	for _, a := range l.outsideAddresses() {
		if l.IsInternet(a) {
			l.internet.own(a)
		}
		if prefixes.Contain(network.ControlPlane.CIDRs.Values(), a) {
			inFabric(l.controlPlane, toControlPlane, a)
		}
		for _, p := range network.Peers {
			if prefixes.Contain(p.CIDRs.Values(), a) {
				l.peers[p.Name.V].own(a)
			}
		}
	}
	for i := range network.Subnets {
		s := &network.Subnets[i]
		if s.Egress.V.Kind == cluster.NATGateway || s.Egress6.V.Kind == cluster.EgressOnly {
			w.subnetGateways[s] = l.buildSubnetGateway(s)
		}
		l.routeSubnet(s, 1000+2*i, &w)
	}
}

// stub makes a space that answers probes, and sends everything to the fabric.
func (l *lab) stub(kind cluster.PartyKind) (*space, port) {
	s := l.scenery(string(kind), false)
	way, back := l.fabric.wire(s)
	back.carry(mainTable, everything()...)
	s.listen(fleet.Host{Kind: kind})
	return s, way
}

// relay makes a space between the fabric and the internet. It returns the
// fabric's and the internet's ends of its wires, then its own inner one.
func (l *lab) relay(s *space) (fromFabric, fromInternet, inner port) {
	const outward = 100
	fromFabric, inner = l.fabric.wire(s)
	fromInternet, outer := l.internet.wire(s)
	inner.steer(outward, netip.Addr{})
	outer.carry(outward, everything()...)
	return fromFabric, fromInternet, inner
}

// routable lists the ranges behind a subnet, in one family, that the internet knows as they are.
func (l *lab) routable(s *cluster.Subnet, f cluster.Family) []netip.Prefix {
	if f == cluster.IPv4 && l.Cluster.Network.Provider.V.IsCloud() {
		return nil
	}
	var list []netip.Prefix
	for _, n := range l.Nodes {
		for _, nic := range n.NICs {
			if nic.Subnet == s {
				list = append(list, f.Ranges(l.routedTo(nic))...)
			}
		}
	}
	return prefixes.Subtract(list, fleet.PrivateRanges())
}

// buildInternetGateway maps public IPs to primary addresses, one to one, and passes the rest as it is.
// What the internet then cannot answer gets no answer.
func (l *lab) buildInternetGateway() port {
	s := l.scenery("internet gateway", true)
	way, fromInternet, inner := l.relay(s)
	inner.carry(mainTable, everything()...)
	var in, out []nft.Rule
	for _, n := range l.Nodes {
		if private := n.NICs[0].Addr(cluster.IPv4); n.PublicIP.IsValid() {
			fromInternet.carry(mainTable, prefixes.Single(n.PublicIP))
			in = append(in, nft.Rule{nft.To(prefixes.Single(n.PublicIP)), nft.DNAT(private)})
			out = append(out, nft.Rule{nft.From(prefixes.Single(private)), nft.SNAT(n.PublicIP)})
		}
	}
	s.filter(nft.Inet, hooked("in", nft.NAT, nft.Prerouting, nft.DstNAT, in...), hooked("out", nft.NAT, nft.Postrouting, nft.SrcNAT, out...))
	for i := range l.Cluster.Network.Subnets {
		for _, f := range cluster.Families() {
			fromInternet.carry(mainTable, l.routable(&l.Cluster.Network.Subnets[i], f)...)
		}
	}
	return way
}

// buildSubnetGateway makes a subnet's NAT for IPv4, and its egress-only gateway for IPv6.
func (l *lab) buildSubnetGateway(subnet *cluster.Subnet) port {
	provider := l.Cluster.Network.Provider.V
	s := l.scenery("gateway of subnet "+subnet.Name.V, true)
	way, fromInternet, inner := l.relay(s)
	inner.carry(mainTable, everything()...)
	fromInternet.carry(mainTable, prefixes.Single(l.NATAddr(subnet)))
	if subnet.Egress6.V.Kind == cluster.EgressOnly {
		fromInternet.carry(mainTable, l.routable(subnet, cluster.IPv6)...)
	}
	fromInside := nft.InLink.Is(nft.Link(inner.name()))
	admit := []nft.Rule{{nft.InLink.IsNot(nft.Link(inner.name())), nft.New, nft.Drop}}
	var translate []nft.Rule
	for _, r := range cluster.IPv4.Ranges(subnet.NATSources.Values()) {
		admit = append(admit, nft.Rule{fromInside, nft.From(r), nft.Invalid, nft.Drop}, nft.Rule{fromInside, nft.From(r), nft.Accept})
		translate = append(translate, nft.Rule{nft.From(r), nft.SNAT(l.NATAddr(subnet))})
	}
	if provider.IsCloud() { // on metal it is a router besides
		admit = append(admit, nft.Rule{fromInside, nft.OfFamily(cluster.IPv4), nft.Drop})
	}
	s.filter(nft.Inet, hooked("admit", nft.Filter, nft.Prerouting, nft.Mangle, admit...), hooked("out", nft.NAT, nft.Postrouting, nft.SrcNAT, translate...))
	if provider == cluster.GCP { // Cloud NAT hands Google's APIs what it serves, untranslated
		s.own(l.CloudAddr("googleapis", cluster.IPv4))
		s.listen(fleet.Host{Kind: cluster.CloudParty})
	}
	return way
}

// buildPeer makes a network that routes back only what it is said to, and lets that out to the internet if asked.
func (l *lab) buildPeer(p *cluster.Peer) port {
	s := l.scenery("peer "+p.Name.V, true)
	l.peers[p.Name.V] = s
	way, fromInternet, inner := l.relay(s)
	inner.carry(mainTable, p.RoutesBack.Values()...)
	var translate []nft.Rule
	for _, f := range cluster.Families() {
		exit := l.PeerExitAddr(p.Name.V, f)
		fromInternet.carry(mainTable, prefixes.Single(exit))
		translate = append(translate, nft.Rule{nft.OfFamily(f), nft.OutLink.IsNot(nft.Link(inner.name())), nft.SNAT(exit)})
	}
	s.filter(nft.Inet, hooked("admit", nft.Filter, nft.Forward, 0, nft.Rule{nft.Invalid, nft.Drop}),
		hooked("out", nft.NAT, nft.Postrouting, nft.SrcNAT, translate...))
	s.listen(fleet.Host{Kind: cluster.PeerParty, Name: p.Name.V})
	return way
}

// routeSubnet gives a subnet its route table. It uses that table's number and the next.
func (l *lab) routeSubnet(s *cluster.Subnet, table int, w *ways) {
	l.fillTable(s, table, w)
	l.bridges[s].steer(table, netip.Addr{})
	if l.Cluster.Network.Provider.V != cluster.GCP || s.Egress.V.Kind != cluster.NATGateway {
		return
	}
	// On GCP a public IP wins over Cloud NAT, for the node's own address.
	l.fillTable(s, table+1, w)
	w.internetGateway.carry(table+1, cluster.IPv4.Everything())
	for _, n := range l.Nodes {
		if n.Subnet == s && n.PublicIP.IsValid() {
			l.bridges[s].steer(table+1, n.NICs[0].Addr(cluster.IPv4))
		}
	}
}

// fillTable writes a subnet's routes. Of two for the same range, the later stays.
func (l *lab) fillTable(s *cluster.Subnet, table int, w *ways) {
	network := &l.Cluster.Network
	for _, f := range cluster.Families() {
		switch egress := s.WayOut(f).V; egress.Kind {
		case cluster.InternetGateway:
			w.internetGateway.carry(table, f.Everything())
		case cluster.NATGateway, cluster.EgressOnly:
			w.subnetGateways[s].carry(table, f.Everything())
		case cluster.ViaPeer:
			w.peers[egress.Peer].carry(table, f.Everything())
		case cluster.NoEgress: // the main table has no default route
		}
		for _, e := range network.Endpoints {
			if e.Type.V == cluster.GatewayEndpoint && slices.Contains(e.Subnets.Values(), s.Name.V) {
				w.endpoints.carry(table, prefixes.Single(l.CloudAddr(e.Name.V, f)))
			}
		}
	}
	for _, p := range slices.Backward(network.Peers) {
		if slices.Contains(p.Subnets.Values(), s.Name.V) {
			w.peers[p.Name.V].carry(table, p.CIDRs.Values()...)
		}
	}
	// What is the network's own is thrown to the main table, which knows each address's place.
	local := slices.Concat(network.CIDRs.Values(), network.ControlPlane.CIDRs.Values())
	for i := range network.Subnets {
		local = append(local, network.Subnets[i].CIDRs.Values()...)
	}
	for _, a := range l.inFabric {
		local = append(local, prefixes.Single(a))
	}
	for nic := range l.plugs {
		local = append(local, l.routedTo(nic)...)
	}
	for _, r := range local {
		l.fabric.route(r, netlink.Route{Table: table, Type: unix.RTN_THROW})
	}
}
