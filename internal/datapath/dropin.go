//go:build linux

package datapath

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// masqueradedSet holds the addresses of the drop-in's pods that asked for ipMasq.
const masqueradedSet name = "masqueraded"

// dropInLeaving is the chain that decides the source of those pods' connections.
const dropInLeaving = "drop_in_leaving"

// A DropInPod is what a pod of a drop-in network has besides.
type DropInPod struct {
	// Port is the node's end of the pod's veth. It is empty if the interface is another plugin's to remove.
	Port       string         `json:"port,omitempty"`
	Prefixes   []netip.Prefix `json:"prefixes,omitempty"` // the addresses, with their subnets' lengths
	Masquerade bool           `json:"masquerade,omitempty"`
}

// PortName names the node's end of a veth that the drop-in makes. It is not the
// lease's key, since links of that name are held to their own source address.
func PortName(key string) string { return portPrefix + strings.TrimPrefix(key, vethPrefix) }

// HostLink names the node's end of the pod's veth, or is empty if that is not ours to remove.
func (p *Pod) HostLink() string {
	if p.DropIn != nil {
		return p.DropIn.Port
	}
	return p.Veth
}

func dropIns(plans []*plan.Node) (out []*plan.DropIn) {
	for _, p := range plans {
		if d := p.Network.DropIn; d != nil {
			out = append(out, d)
		}
	}
	return out
}

func hasOwnBridge(p *plan.Node) bool {
	return p.Network.Link == cluster.Bridge && p.Network.DropIn == nil
}

// dropIns gives those networks what the reference plugins' rules would.
func (r *ruleset) dropIns(networks []*plan.DropIn) {
	if len(networks) == 0 {
		return
	}
	// After iptables, where the reference plugins append their rules to the operator's own.
	r.hook(dropInLeaving, nft.NAT, nft.Postrouting, nft.SrcNAT+10)
	for _, f := range cluster.Families() {
		r.set(nft.Set{Name: masqueradedSet.of(f), Key: []nft.Type{nft.AddrType(f)}})
	}
	for _, d := range networks {
		r.guardLoopback(d)
		for _, subnet := range d.Subnets {
			f := cluster.FamilyOf(subnet.Addr())
			var clients []netip.Prefix
			switch d.Replies {
			case plan.RepliesAll:
				clients = []netip.Prefix{f.Everything()}
			case plan.RepliesLocal:
				clients = f.Ranges([]netip.Prefix{subnet, loopback4})
			case plan.RepliesNone:
			}
			for _, from := range clients {
				r.masqueradeMapped(dropInLeaving, f, nft.From(from), nft.To(subnet))
			}
			multicast := f.Ranges(prefixes.Must("224.0.0.0/4", "ff00::/8"))[0]
			r.rule(dropInLeaving, nft.From(subnet), nft.Source(f).In(masqueradedSet.of(f)),
				nft.Dest(f).Outside(subnet), nft.Dest(f).Outside(multicast), nft.Masquerade)
		}
	}
	r.isolate(networks)
}

// spareDropIns keeps the rest of the chain, which knows a network's pods by their
// range, from pods on Nomad's bridge. By default the two have the same range.
func (r *ruleset) spareDropIns(chain string, plans []*plan.Node) {
	if n := len(dropIns(plans)); n == 0 || n == len(plans) {
		return
	}
	for _, f := range cluster.Families() {
		r.rule(chain, nft.Source(f).In(masqueradedSet.of(f)), nft.Return)
	}
}

// guardLoopback closes what route_localnet opens, which ports mapped on 127.0.0.1 need.
func (r *ruleset) guardLoopback(d *plan.DropIn) {
	const guard = "guard"
	if d.Bridge != "" {
		r.rule(guard, nft.InLink.Is(nft.Link(d.Bridge)), nft.To(loopback4), nft.Drop)
		r.rule(guard, nft.InLink.Is(nft.Link(d.Bridge)), nft.From(loopback4), nft.Drop)
		return
	}
	for _, subnet := range cluster.IPv4.Ranges(d.Subnets) {
		r.rule(guard, nft.InLink.IsNot(nft.Link("lo")), nft.From(subnet), nft.To(loopback4), nft.Drop)
	}
}

// isolate carries out the firewall plugin's ingressPolicy, which holds between the bridges that have one.
func (r *ruleset) isolate(networks []*plan.DropIn) {
	const isolate = "isolate"
	closed := slices.DeleteFunc(slices.Clone(networks), func(d *plan.DropIn) bool {
		return d.Firewall == nil || d.Firewall.Ingress == plan.IngressOpen
	})
	if len(closed) > 0 {
		r.hook(isolate, nft.Filter, nft.Forward, 0)
	}
	for _, from := range closed {
		for _, to := range closed {
			if from.Bridge != to.Bridge || from == to && to.Firewall.Ingress == plan.IngressIsolated {
				r.rule(isolate, nft.InLink.Is(nft.Link(from.Bridge)), nft.OutLink.Is(nft.Link(to.Bridge)), nft.Drop)
			}
		}
	}
}
