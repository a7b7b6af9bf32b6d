//go:build linux

package datapath

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Each network's own sets and chain.
const (
	podsSet       name = "pods" // this node's blocks
	masqueradeSet name = "masquerade"
	keepSet       name = "keep"
	sourceChain   name = "source"
)

// SourceNATPriority is that of the chain which decides the pods' source.
const SourceNATPriority = nft.SrcNAT - 10

// kubeProxyMark is on the packets that kube-proxy is about to masquerade.
const kubeProxyMark = 0x4000

// portMaps sends connections to the node's mapped ports on to their pods.
func (r *ruleset) portMaps(dropIn bool) {
	const arriving, local, maps = "arriving", "local", "port_maps"
	priority := int32(nft.DstNAT)
	if dropIn {
		priority-- // or a rule that the reference plugins left behind could swallow a port
	}
	r.hook(arriving, nft.NAT, nft.Prerouting, priority)
	// Or a host on the node's link could reach a port that is mapped on 127.0.0.1 alone.
	r.rule(arriving, nft.To(loopback4), nft.Return)
	r.rule(arriving, nft.ToLocal, nft.Jump(maps))

	r.hook(local, nft.NAT, nft.Output, priority)
	// ::1 cannot be routed to a pod, and a refusal lets the client go on to 127.0.0.1.
	r.rule(local, nft.To(loopback6), nft.Return)
	r.rule(local, nft.ToLocal, nft.Jump(maps))

	for _, f := range cluster.Families() {
		addr := nft.AddrType(f)
		target := []nft.Type{addr, nft.PortType}
		r.set(nft.Set{Name: boundPortsMap.of(f), Key: []nft.Type{addr, nft.ProtocolType, nft.PortType}, Data: target},
			nft.Set{Name: portsMap.of(f), Key: []nft.Type{nft.ProtocolType, nft.PortType}, Data: target})
		r.rule(maps, nft.DNATByMap(f, nft.Concat{nft.Dest(f), nft.Protocol, nft.DestPort}, boundPortsMap.of(f)))
		r.rule(maps, nft.DNATByMap(f, nft.Concat{nft.Protocol, nft.DestPort}, portsMap.of(f)))
	}
}

// sourceNAT decides the source of connections. It runs ahead of the usual
// priority, because the first NAT chain to decide has the last word.
func (r *ruleset) sourceNAT(plans []*plan.Node) {
	const leaving, noHairpin = "leaving", "no_hairpin"
	for _, f := range cluster.Families() {
		addr := nft.AddrType(f)
		r.set(nft.Set{Name: selfSet.of(f), Key: []nft.Type{addr, addr}},
			nft.Set{Name: mappedSet.of(f), Key: []nft.Type{addr, nft.ProtocolType, nft.PortType}})
	}
	r.hook(leaving, nft.NAT, nft.Postrouting, SourceNATPriority)
	r.rule(leaving, nft.PacketMark.Is(kubeProxyMark, kubeProxyMark), nft.Return)
	for _, prefix := range []string{vethPrefix, bridgePrefix} {
		r.rule(leaving, nft.From(loopback4), nft.OutLink.Is(nft.LinkPrefix(prefix)), nft.Masquerade)
	}
	if slices.ContainsFunc(plans, func(p *plan.Node) bool { return p.Network.JobHairpin }) {
		for _, f := range cluster.Families() {
			key := []nft.Type{nft.AddrType(f)}
			r.set(nft.Set{Name: hairpinOnSet.of(f), Key: key}, nft.Set{Name: hairpinOffSet.of(f), Key: key})
		}
	}
	r.spareDropIns(leaving, plans)
	hooked := false
	for _, p := range plans {
		network := &p.Network
		for i := range network.Stacks {
			f := network.Stacks[i].Family
			fromPod := nft.Source(f).In(podsSet.in(network, f))
			r.rule(leaving, fromPod, nft.Jump(sourceChain.in(network, f)))
			r.decideSource(network, &network.Stacks[i])
			if network.Hairpin && !network.JobHairpin {
				continue
			}
			if !hooked {
				r.hook(noHairpin, nft.Filter, nft.Forward, 0)
				r.spareDropIns(noHairpin, plans)
				hooked = true
			}
			refused := []nft.Term{fromPod, toSelf(f), nft.PacketMark.Is(0, kubeProxyMark)}
			if network.Hairpin {
				refused = append(refused, nft.Source(f).In(hairpinOffSet.of(f)))
			} else if network.JobHairpin {
				refused = append(refused, nft.Source(f).NotIn(hairpinOnSet.of(f)))
			}
			r.rule(noHairpin, append(refused, nft.Drop)...)
		}
	}
}

func toSelf(f cluster.Family) nft.Term {
	return nft.Concat{nft.Source(f), nft.Dest(f)}.In(selfSet.of(f))
}

// decideSource is the chain for connections that the stack's pods open.
func (r *ruleset) decideSource(network *plan.Network, stack *plan.Stack) {
	f := stack.Family
	chain, pods := sourceChain.in(network, f), podsSet.in(network, f)
	masquerade, keep := masqueradeSet.in(network, f), keepSet.in(network, f)
	var blocks []netip.Prefix
	for _, b := range stack.Blocks {
		blocks = append(blocks, b.Prefix)
	}
	r.set(nft.RangeSet(pods, f, blocks),
		nft.RangeSet(masquerade, f, stack.Destinations(plan.Masquerade)),
		nft.RangeSet(keep, f, stack.Destinations(plan.Keep)))

	if network.Hairpin || network.JobHairpin {
		r.rule(chain, toSelf(f), nft.Masquerade)
	}
	if network.Link == cluster.Bridge {
		// A neighbor would be answered across the bridge, where only bridge
		// netfilter undoes the DNAT.
		r.masqueradeMapped(chain, f, nft.Dest(f).In(pods))
	}
	r.rule(chain, nft.Dest(f).In(masquerade), nft.Masquerade)
	// Whoever DNATed a connection may need to change its source too.
	r.rule(chain, nft.NotDNATed, nft.Dest(f).In(keep), nft.KeepSource(f))
}

// masqueradeMapped covers the connections to mapped ports on a bridge that also match when. The nft
// program can read the dialed port back from a saved ruleset only after a match on one protocol.
func (r *ruleset) masqueradeMapped(chain string, f cluster.Family, when ...nft.Term) {
	mapped := nft.Concat{nft.Dest(f), nft.Protocol, nft.DialedPort}.In(mappedSet.of(f))
	for _, protocol := range Protocols() {
		r.rule(chain, slices.Concat([]nft.Term{nft.DNATed}, when, []nft.Term{nft.Protocol.Is(protocol.value()), mapped, nft.Masquerade})...)
	}
}
