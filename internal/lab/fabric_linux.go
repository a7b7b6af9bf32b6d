package lab

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// buildFabric makes the router, with a bridge for each subnet.
func (l *lab) buildFabric() {
	l.fabric = l.scenery("fabric", true)
	l.fabric.sysctl("bridge/bridge-nf-call-iptables", "0")
	l.fabric.sysctl("bridge/bridge-nf-call-ip6tables", "0")
	for i := range l.Cluster.Network.Subnets {
		s := &l.Cluster.Network.Subnets[i]
		l.bridges[s] = l.fabric.bridge(s.MTU.V)
		for _, r := range s.CIDRs.Values() {
			l.bridges[s].address(netip.PrefixFrom(fleet.Router(r), r.Bits()))
		}
	}
}

// buildNode makes a node as it is after booting, before anything of ours has run.
func (l *lab) buildNode(n *fleet.Node) {
	s := l.space("node " + n.Name)
	l.nodes[n] = s
	// Strict, as some distributions have it, so that a plan that needs it loose must say so.
	s.sysctl("ipv4/conf/all/rp_filter", map[bool]string{true: "0", false: "1"}[len(n.Pool.Interfaces) > 0 || len(n.Pool.LocalRanges.Items) > 0])
	s.sysctl("ipv4/conf/default/rp_filter", "0")
	s.sysctl("ipv4/ip_forward", "0")
	for _, nic := range n.NICs {
		if isSecondaryENI(nic) && l.allocates(n) {
			continue
		}
		var near, far port
		if nic.Subnet == nil {
			near, far = s.cable(nic.Name, l.scenery("network beyond "+nic.Name, false), nic.MTU)
			far.up()
		} else {
			near, far = s.cable(nic.Name, l.fabric, nic.MTU)
			far.join(l.bridges[nic.Subnet])
			l.plugs[nic] = far
		}
		l.nics[nic] = near
		s.sysctl("ipv6/conf/"+nic.Name+"/accept_dad", "0")
		if isSecondaryENI(nic) {
			continue // attached, and left for the dataplane to set up
		}
		near.up()
		for _, a := range nic.Addresses {
			near.address(a)
		}
	}
	for _, f := range cluster.Families() {
		if nic := n.DefaultNIC(f); nic != nil {
			l.nics[nic].routeVia(mainTable, f.Everything(), fleet.Router(f.Range(nic.Addresses)))
		}
		// As DHCP gives it on the clouds.
		if own, provider := f.Range(n.NICs[0].Addresses), l.Cluster.Network.Provider.V; own.IsValid() && provider.IsCloud() {
			l.nics[n.NICs[0]].routeVia(mainTable, prefixes.Single(metadataAddr(provider, f)), fleet.Router(own))
		}
	}
	for _, r := range n.Pool.LocalRanges.Values() {
		s.route(r, netlink.Route{LinkIndex: s.bridge(1500).Attrs().Index, Priority: 2000})
	}
	s.listen(fleet.NodeHost(n))
}

func isSecondaryENI(nic *fleet.NIC) bool { return nic.ENI != nil && nic.ENI.Device > 0 }

// wireSubnets tells the router and the nodes where each address is, and sets the source/destination checks.
// On a cloud it is the hypervisor that answers for addresses, so nothing here is left to ARP.
func (l *lab) wireSubnets() {
	var arrivals, departures []nft.Rule
	var checks []nft.Chain
	for _, n := range l.Nodes {
		for _, nic := range n.NICs {
			if nic.Subnet == nil {
				continue
			}
			bridge := l.bridges[nic.Subnet]
			for _, own := range nic.Addresses {
				bridge.neighbor(own.Addr(), l.nics[nic])
			}
			for _, p := range l.routedTo(nic) {
				bridge.routeVia(mainTable, p, nic.Addr(cluster.FamilyOf(p.Addr())))
			}
			if !isSecondaryENI(nic) {
				l.tellNeighbors(nic)
			}
			if n.Pool.SourceDestCheck.V {
				plug := l.plugs[nic].name()
				arrivals = append(arrivals, nft.Rule{nft.InLink.Is(nft.Link(plug)), nft.Jump("from_" + plug)})
				departures = append(departures, nft.Rule{nft.OutLink.Is(nft.Link(plug)), nft.Jump("to_" + plug)})
				checks = append(checks, onlyAssigned("from_"+plug, nic, nft.From), onlyAssigned("to_"+plug, nic, nft.To))
			}
		}
	}
	if len(checks) > 0 {
		l.fabric.filter(nft.Bridge, append(checks,
			hooked("source_check", nft.Filter, nft.Prerouting, 0, arrivals...),
			hooked("destination_check", nft.Filter, nft.Postrouting, 0, departures...))...)
	}
}

// routedTo lists what the fabric leads to the interface.
func (l *lab) routedTo(nic *fleet.NIC) []netip.Prefix {
	var list []netip.Prefix
	candidates := nic.Assigned
	for _, b := range nic.Node.Blocks {
		if nic == nic.Node.NICs[0] && l.Cluster.Network.RoutesPods.Of(cluster.FamilyOf(b.Addr())).V {
			candidates = append(slices.Clip(candidates), b)
		}
	}
	for _, p := range candidates {
		if nic.Addr(cluster.FamilyOf(p.Addr())).IsValid() {
			list = append(list, p)
		}
	}
	return list
}

func (l *lab) tellNeighbors(nic *fleet.NIC) {
	router := l.bridges[nic.Subnet]
	tell := func(a netip.Addr, at port) {
		if prefixes.Contain(nic.Addresses, a) {
			l.nics[nic].neighbor(a, at)
		}
	}
	for _, a := range l.inFabric {
		tell(a, router)
	}
	for _, n := range l.Nodes {
		for _, other := range n.NICs {
			if other == nic || other.Subnet != nic.Subnet {
				continue
			}
			at := l.nics[other]
			if !l.Cluster.Network.Provider.V.SharesLink() {
				at = router
			}
			for _, own := range other.Addresses {
				tell(own.Addr(), at)
			}
			for _, pod := range n.Pods {
				for _, a := range pod.Addresses {
					if prefixes.Contain(other.Assigned, a) {
						tell(a, at)
					}
				}
			}
		}
	}
}

func onlyAssigned(name string, nic *fleet.NIC, match func(netip.Prefix) nft.Term) nft.Chain {
	chain := nft.Chain{Name: name}
	for _, kind := range []nft.Value{nft.NeighborSolicit, nft.NeighborAdvert} {
		chain.Rules = append(chain.Rules, nft.Rule{nft.Protocol.Is(nft.ICMPv6), nft.ICMPv6Type.Is(kind), nft.Accept})
	}
	for _, p := range nic.Assigned {
		chain.Rules = append(chain.Rules, nft.Rule{match(p), nft.Accept})
	}
	for _, f := range cluster.Families() {
		chain.Rules = append(chain.Rules, nft.Rule{nft.OfFamily(f), nft.Drop})
	}
	return chain
}
