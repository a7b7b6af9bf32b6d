package fleet

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Conns lists the connections that settle a flow. It is empty if the fleet has
// no such sender or receiver, as with a pool of one node asked to reach itself.
func (f *Fleet) Conns(flow Flow) []Conn {
	from, to := f.onNodes(flow.From), f.onNodes(flow.To)
	var conns []Conn
	if from.Kind != cluster.PodParty && from.Kind != cluster.NodeParty {
		for _, sender := range f.outside(from, flow.Family) {
			if !livesOnNodes(to.Kind) {
				conns = append(conns, f.toOutside(sender, f.outside(to, flow.Family))...)
				continue
			}
			for _, n := range f.nodesOf(to.Pool) {
				conns = append(conns, f.toNode(sender, n, to.Kind, flow.Family)...)
			}
		}
		return conns
	}

	senders := func(n *Node) []Host {
		if from.Kind == cluster.NodeParty {
			return []Host{NodeHost(n)}
		}
		return podHosts(n)
	}
	if livesOnNodes(to.Kind) {
		for _, pair := range f.pairs(from.Pool, to.Pool) {
			for _, sender := range senders(pair[0]) {
				conns = append(conns, f.toNode(sender, pair[1], to.Kind, flow.Family)...)
			}
		}
		return conns
	}
	var receivers []Host
	if to.Kind != cluster.NeighborParty && to.Kind != cluster.SelfParty {
		receivers = f.outside(to, flow.Family)
	}
	for _, n := range f.nodesOf(from.Pool) {
		for _, sender := range senders(n) {
			if receivers == nil {
				conns = append(conns, f.toNode(sender, n, to.Kind, flow.Family)...)
			} else {
				conns = append(conns, f.toOutside(sender, receivers)...)
			}
		}
	}
	return conns
}

// onNodes turns a control plane that isn't managed into the nodes that it runs on.
func (f *Fleet) onNodes(p cluster.Party) cluster.Party {
	if p.Kind == cluster.ControlPlaneParty && !f.Cluster.Network.ControlPlane.Managed() {
		return cluster.Party{Kind: cluster.NodeParty}
	}
	return p
}

func livesOnNodes(k cluster.PartyKind) bool {
	return slices.Contains([]cluster.PartyKind{cluster.PodParty, cluster.NodeParty, cluster.HostPortParty, cluster.ServiceParty, cluster.DNSParty}, k)
}

func (f *Fleet) nodesOf(pool string) []*Node {
	return slices.DeleteFunc(slices.Clone(f.Nodes), func(n *Node) bool { return pool != "" && n.Pool.Name.V != pool })
}

// podHosts returns the node's pods, or one without a Pod if their addresses are unknown.
func podHosts(n *Node) []Host {
	if len(n.Pods) == 0 {
		return []Host{{Kind: cluster.PodParty, Node: n}}
	}
	hosts := make([]Host, 0, len(n.Pods))
	for _, p := range n.Pods {
		if !p.Spare {
			hosts = append(hosts, PodHost(p))
		}
	}
	return hosts
}

func (h Host) unplaced() bool { return h.Kind == cluster.PodParty && h.Pod == nil }

func conn(from, to Host, a netip.Addr, port uint16) Conn {
	c := Conn{From: from, To: to, Dial: netip.AddrPortFrom(a, port)}
	switch {
	case from.unplaced() || to.unplaced():
		c.Gap = PodsUnknown
	case !a.IsValid():
		c.Gap = NoAddress
	}
	return c
}

// toNode lists the sender's connections to what the kind names on one node.
func (f *Fleet) toNode(from Host, n *Node, kind cluster.PartyKind, family cluster.Family) []Conn {
	atNode := func(to Host, port uint16) Conn {
		c := conn(from, to, family.Addr(n.NodeIPs), port)
		if from.Kind == cluster.InternetParty && family == cluster.IPv4 && c.Gap == NoGap {
			if n.PublicIP.IsValid() {
				c.Dial = netip.AddrPortFrom(n.PublicIP, port)
			} else if n.Subnet.Egress.Unknown && !n.Pool.PublicIP.IsSet() {
				c.Gap = PublicIPUnknown
			}
		}
		return c
	}
	if kind == cluster.NodeParty {
		return []Conn{atNode(NodeHost(n), Port)}
	}
	var conns []Conn
	for _, to := range podHosts(n) {
		itself := to.Pod == from.Pod
		switch {
		case to.unplaced() || from.unplaced():
			conns = append(conns, conn(from, to, netip.Addr{}, 0))
		case kind == cluster.PodParty, kind == cluster.NeighborParty && !itself:
			conns = append(conns, conn(from, to, to.Pod.Addr(family), Port))
		case kind == cluster.HostPortParty, kind == cluster.SelfParty && (itself || from.Pod == nil):
			c := atNode(to, to.Pod.HostPort)
			if !to.Pod.Addr(family).IsValid() {
				c.Gap = NoAddress
			}
			conns = append(conns, c)
		case kind == cluster.ServiceParty, kind == cluster.DNSParty:
			conns = append(conns, f.toService(from, to, kind, family))
		}
	}
	return conns
}

func (f *Fleet) toService(from, to Host, kind cluster.PartyKind, family cluster.Family) Conn {
	if f.Cluster.Orchestrator.V != cluster.Kubernetes {
		return Conn{From: from, To: to, Gap: NoServices}
	}
	a, gap := family.Addr(f.serviceIP), NoGap
	if kind == cluster.DNSParty {
		a, gap = f.resolver(from.Node, family)
		if gap == NoGap && slices.Contains(f.LocalDNS(from.Node), a) {
			return conn(from, NodeHost(from.Node), a, Port)
		}
	}
	c := conn(from, to, a, to.Pod.ServicePort)
	if gap != NoGap {
		c.Gap = gap
	} else if c.Gap == NoGap && !to.Pod.Addr(cluster.FamilyOf(a)).IsValid() {
		c.Gap = NoAddress
	}
	return c
}

// resolver returns the address that the node's pods ask for names, preferring the given family.
// A pod tries each address that it is told, in whichever family it can.
func (f *Fleet) resolver(n *Node, preferred cluster.Family) (netip.Addr, Gap) {
	services := f.Cluster.Services
	told, right := n.Pool.ClusterDNS.Values(), slices.Concat(services.DNS.Values(), services.NodeLocalDNS.Values())
	if len(told) == 0 {
		told, right = f.dnsIP, f.dnsIP
	}
	usable := slices.DeleteFunc(slices.Clone(told), func(a netip.Addr) bool { return !n.Pool.Pods.Has(cluster.FamilyOf(a)) })
	good := slices.DeleteFunc(slices.Clone(usable), func(a netip.Addr) bool { return !slices.Contains(right, a) })
	switch {
	case n.Pool.ClusterDNS.Unknown:
		return preferred.Addr(told), DNSUnknown
	case preferred.Addr(good).IsValid():
		return preferred.Addr(good), NoGap
	case len(good) > 0:
		return good[0], NoGap
	case len(usable) > 0 && !services.DNS.IsSet():
		return usable[0], DNSUnknown
	case len(told) > 0:
		return told[0], WrongDNS
	default:
		return netip.Addr{}, NoAddress
	}
}

func (f *Fleet) toOutside(from Host, receivers []Host) []Conn {
	var conns []Conn
	for _, receiver := range receivers {
		a := receiver.Addr
		if f.usesDNS64(from) && a.Is4() && receiver.Kind != cluster.AddressParty && f.IsInternet(a) {
			synthesised := NAT64Range().Addr().As16()
			copy(synthesised[12:], a.AsSlice())
			a = netip.AddrFrom16(synthesised)
		}
		conns = append(conns, conn(from, receiver, a, Port))
	}
	return conns
}

// usesDNS64 reports whether the sender has no IPv4 address and is given IPv6 ones for IPv4 names.
func (f *Fleet) usesDNS64(from Host) bool {
	switch {
	case from.Node == nil || !from.Node.Subnet.DNS64.V:
		return false
	case from.Pod != nil:
		return !cluster.IPv4.Addr(from.Pod.Addresses).IsValid()
	default:
		return !from.Node.NICs[0].Addr(cluster.IPv4).IsValid()
	}
}

// outside returns a host for each part of the party's ranges. A party without
// an address in the family is one host without an Addr.
func (f *Fleet) outside(p cluster.Party, family cluster.Family) []Host {
	c := f.Cluster
	host := Host{Kind: p.Kind, Name: p.Name}
	var ranges []netip.Prefix
	switch p.Kind {
	case cluster.InternetParty:
		ranges = f.internet
	case cluster.PeerParty:
		ranges = f.Peer(p.Name).CIDRs.Values()
	case cluster.ControlPlaneParty:
		ranges = c.Network.ControlPlane.CIDRs.Values()
	case cluster.CloudParty:
		host.Addr = f.CloudAddr(p.Name, family)
	case cluster.MetadataParty:
		host.Addr = MetadataAddr(c.Network.Provider.V, family)
	default:
		host.Addr = p.Addr
	}
	ranges = prefixes.Subtract(family.Ranges(ranges), prefixes.Must("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/127", "fe80::/10", "ff00::/8"))
	if len(ranges) == 0 {
		return []Host{host}
	}
	var hosts []Host
	for _, part := range f.blockCuts.split(ranges) {
		host.Addr, host.Stands = part.host(f.standIn(internetHosts, family, 44)), part
		hosts = append(hosts, host)
	}
	return hosts
}
