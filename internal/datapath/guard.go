//go:build linux

package datapath

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func (r *ruleset) sourceSets() {
	for _, f := range cluster.Families() {
		r.set(nft.Set{Name: sourcesSet.of(f), Key: []nft.Type{nft.LinkType, nft.AddrType(f)}})
	}
}

// targetsSet repeats the bridge table's IPv6 sources, in the form that [nft.TargetSet] needs.
const targetsSet = "targets6"

func owned(f cluster.Family, address nft.Field) nft.Term {
	return nft.Concat{nft.InLink, address}.In(sourcesSet.of(f))
}

// guard drops, before conntrack sees them, the packets that no pod may send.
// Every packet passes here, so the chains repeat rules where they could share them by a jump.
func (r *ruleset) guard(plans []*plan.Node) {
	const guard, fromBridged, fromRouted = "guard", "from_pod", "from_routed_pod"
	r.sourceSets()
	r.hook(guard, nft.Filter, nft.Prerouting, nft.Raw)
	r.rule(guard, fromVeth, nft.Jump(fromRouted))
	chains := []string{fromRouted}
	if slices.ContainsFunc(plans, hasOwnBridge) {
		chains = append(chains, fromBridged)
		r.rule(guard, fromBridge, nft.Jump(fromBridged))
		r.rule(fromBridged, nft.From(loopback4), nft.Drop)
	}

	for _, chain := range chains {
		// Pod links have route_localnet on, for ports mapped on 127.0.0.1.
		r.rule(chain, nft.To(loopback4), nft.Drop)
	}
	for _, p := range plans {
		if t := p.Tunnel; t != nil {
			for _, chain := range chains {
				// Any node would unwrap such a packet, and believe the source inside.
				r.rule(chain, nft.Protocol.Is(nft.UDP), nft.DestPort.Is(nft.Port(uint16(t.Port))),
					nft.VXLANID.Is(nft.VNI(uint32(t.VNI))), nft.Drop)
			}
			r.guardTunnel(t)
		}
	}

	for _, f := range cluster.Families() {
		r.rule(fromRouted, owned(f, nft.Source(f)), nft.Accept)
	}
	for _, kind := range []nft.Value{nft.NeighborSolicit, nft.NeighborAdvert} {
		r.rule(fromRouted, nft.From(linkLocal), icmpv6, nft.ICMPv6Type.Is(kind), nft.Accept)
	}
	r.rule(fromRouted, nft.Drop)
}

// guardPorts is the bridge table. It checks sources at the bridge's ports,
// which the inet table cannot tell apart, and keeps a pod from posing as its neighbors.
func (r *ruleset) guardPorts() {
	const guard, fromPod, advert = "guard", "from_pod", "neighbor_advert"
	const beforeBridgeNetfilter = -200
	r.sourceSets()
	r.hook(guard, nft.Filter, nft.Prerouting, beforeBridgeNetfilter)
	r.rule(guard, fromVeth, nft.Jump(fromPod))

	r.rule(fromPod, owned(cluster.IPv4, nft.Source(cluster.IPv4)), nft.Accept)
	r.rule(fromPod, owned(cluster.IPv4, nft.ARPSender), nft.Accept)
	r.rule(fromPod, icmpv6, nft.ICMPv6Type.Is(nft.RouterAdvert), nft.Drop)
	r.rule(fromPod, icmpv6, nft.ICMPv6Type.Is(nft.Redirect), nft.Drop)
	r.rule(fromPod, icmpv6, nft.ICMPv6Type.Is(nft.NeighborAdvert), nft.Jump(advert))
	r.rule(fromPod, owned(cluster.IPv6, nft.Source(cluster.IPv6)), nft.Accept)
	gateway := linkLocalGateway.Addr()
	r.rule(fromPod, nft.From(linkLocal), nft.Source(cluster.IPv6).IsNot(nft.Addr(gateway)), nft.Accept)
	// A second tag would hide the header from these rules, and the receiver would strip both.
	for _, kind := range []nft.Value{nft.EtherIPv4, nft.EtherIPv6, nft.EtherARP, nft.EtherVLAN, nft.EtherQinQ} {
		r.rule(fromPod, nft.EtherType.Is(kind), nft.Drop)
	}

	r.set(nft.TargetSet(targetsSet))
	r.rule(advert, nft.Concat{nft.InLink, nft.NDTarget}.In(targetsSet), nft.Return)
	r.rule(advert, nft.NDTarget.Within(linkLocal), nft.NDTarget.IsNot(nft.Target(gateway)), nft.Return)
	r.rule(advert, nft.Drop)
}
