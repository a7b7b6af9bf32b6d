package masq

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

const (
	tableName = "plumbline_masq"
	// kubeProxyMark is on the packets that kube-proxy is about to masquerade.
	kubeProxyMark = 0x4000
)

// table masquerades all that goes to no spared destination. The ranges are one set, so their number adds no rule.
func (o *Options) table(spared []netip.Prefix) nft.Table {
	// The original's jump is appended to POSTROUTING, so other programs' rules come first.
	rest := nft.Chain{Name: "rest", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Postrouting, Priority: nft.SrcNAT + 10}}
	pods := nft.Chain{Name: "pods", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Postrouting, Priority: nft.SrcNAT - 10}}
	translate := o.translation()
	t := nft.Table{Family: nft.Inet, Name: tableName}

	rest.Rules = []nft.Rule{{nft.ToLocal, nft.Return}}
	// Whoever marked or DNATed a connection may need to change its source too.
	pods.Rules = []nft.Rule{{nft.ToLocal, nft.Return}, {nft.PacketMark.Is(kubeProxyMark, kubeProxyMark), nft.Return}, {nft.DNATed, nft.Return}}
	for _, f := range cluster.Families() {
		if f == cluster.IPv6 && !o.IPv6 {
			continue
		}
		sparedSet, podSet := "spared_"+string(f), "pods_"+string(f)
		t.Sets = append(t.Sets, nft.RangeSet(sparedSet, f, spared))
		rest.Rules = append(rest.Rules, nft.Rule{nft.Dest(f).NotIn(sparedSet), nft.Jump(translate.Name)})
		if len(o.Pods) > 0 {
			t.Sets = append(t.Sets, nft.RangeSet(podSet, f, o.Pods))
			pods.Rules = append(pods.Rules,
				nft.Rule{nft.Source(f).In(podSet), nft.Dest(f).In(sparedSet), nft.KeepSource(f)},
				nft.Rule{nft.Source(f).In(podSet), nft.Jump(translate.Name)})
		}
	}
	t.Chains = []nft.Chain{translate, rest}
	if len(o.Pods) > 0 {
		t.Chains = append(t.Chains, pods)
	}
	return t
}

// translation picks a range of ports in proportion to its size.
func (o *Options) translation() nft.Chain {
	c := nft.Chain{Name: "translate"}
	for _, protocol := range []nft.Value{nft.TCP, nft.UDP, nft.SCTP} {
		var left uint32
		for _, r := range o.Ports {
			left += r.size()
		}
		for _, r := range o.Ports {
			rule := nft.Rule{nft.Protocol.Is(protocol)}
			if r.size() < left {
				rule = append(rule, nft.Chance(r.size(), left))
			}
			c.Rules = append(c.Rules, append(rule, nft.MasqueradeWith(r.Lowest, r.Highest, o.RandomPorts)))
			left -= r.size()
		}
	}
	c.Rules = append(c.Rules, nft.Rule{nft.MasqueradeWith(0, 0, o.RandomPorts)})
	return c
}
