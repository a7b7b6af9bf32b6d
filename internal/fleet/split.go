package fleet

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A part is a set of addresses that lie in the same ranges of the spec, so that one stands for all.
type part []netip.Prefix

// specCuts returns every range in the spec that can tell two addresses apart.
func specCuts(c *cluster.Cluster) cutList {
	n := &c.Network
	lists := [][]netip.Prefix{n.CIDRs.Values(), c.Services.CIDRs.Values(), occupied(c), subnetRanges(c)}
	add := func(l cluster.List[netip.Prefix]) {
		if l.Origin != cluster.Default { // those defaults repeat the network's and subnets' ranges
			lists = append(lists, l.Values())
		}
	}
	for i := range n.Subnets {
		add(n.Subnets[i].NATSources)
	}
	for i := range n.Peers {
		add(n.Peers[i].RoutesBack)
	}
	for i := range c.Nodes {
		pods := &c.Nodes[i].Pods
		m := &pods.Masquerade
		lists = append(lists, pods.CIDRs.Values(), m.Spared.Values(), m.Except.Values(), m.Always.Values())
	}
	inner, _ := PolicyCuts(c)
	return newCutList(append(lists, inner)...)
}

// A cutList is a set of ranges, which may nest.
type cutList struct {
	sorted []netip.Prefix // by address, the wider first
	table  prefixes.Table[struct{}]
}

func byAddress(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) }

func newCutList(lists ...[]netip.Prefix) cutList {
	l := cutList{sorted: slices.Concat(lists...)}
	slices.SortFunc(l.sorted, byAddress)
	l.sorted = slices.Compact(l.sorted)
	for _, p := range l.sorted {
		l.table.Add(p, struct{}{})
	}
	return l
}

// overlapping returns the cuts that share an address with any of the ranges, in order.
func (l *cutList) overlapping(ranges []netip.Prefix) []netip.Prefix {
	var out []netip.Prefix
	for _, r := range ranges {
		for around := range l.table.Around(r.Addr()) {
			out = append(out, around)
		}
		i, _ := slices.BinarySearchFunc(l.sorted, r, byAddress)
		for ; i < len(l.sorted) && r.Contains(l.sorted[i].Addr()); i++ {
			out = append(out, l.sorted[i])
		}
	}
	slices.SortFunc(out, byAddress)
	return slices.Compact(out)
}

// narrowest returns the longest cut around a, which decides its part.
func (l *cutList) narrowest(a netip.Addr) netip.Prefix {
	p, _ := l.table.Longest(a)
	return p
}

func subnetRanges(c *cluster.Cluster) []netip.Prefix {
	var out []netip.Prefix
	for i := range c.Network.Subnets {
		out = append(out, c.Network.Subnets[i].CIDRs.Values()...)
	}
	return out
}

// clusterRanges lists the ranges of the nodes and pods.
func clusterRanges(c *cluster.Cluster) []netip.Prefix {
	out := subnetRanges(c)
	for i := range c.Nodes {
		out = append(out, c.Nodes[i].Pods.CIDRs.Values()...)
	}
	return out
}

// occupied lists the ranges, besides the subnets, that something other than pods lives in.
func occupied(c *cluster.Cluster) []netip.Prefix {
	out := c.Network.ControlPlane.CIDRs.Values()
	for i := range c.Network.Peers {
		out = append(out, c.Network.Peers[i].CIDRs.Values()...)
	}
	for i := range c.Nodes {
		out = append(out, c.Nodes[i].LocalRanges.Values()...)
		for _, nic := range c.Nodes[i].Interfaces {
			if nic.CIDR.IsSet() {
				out = append(out, nic.CIDR.V)
			}
		}
	}
	return out
}

// split cuts the ranges at every cut that lies inside them. Prefixes nest or
// are apart, so the narrowest cut around an address decides its part.
func (l *cutList) split(ranges []netip.Prefix) []part {
	inner := l.overlapping(ranges)
	var parts []part
	if rest := prefixes.Subtract(ranges, inner); len(rest) > 0 {
		parts = append(parts, rest)
	}
	for i, cut := range inner {
		end := i + 1
		for end < len(inner) && inner[end].Overlaps(cut) {
			end++
		}
		if own := prefixes.Subtract(prefixes.Intersect(inner[i:i+1], ranges), inner[i+1:end]); len(own) > 0 {
			parts = append(parts, own)
		}
	}
	return parts
}

// host picks the address that stands for the part: one of preferred if it
// holds any, else one near its top, clear of the nodes and pods at the bottom.
func (p part) host(preferred ...netip.Addr) netip.Addr {
	if i := slices.IndexFunc(preferred, func(a netip.Addr) bool { return prefixes.Contain(p, a) }); i >= 0 {
		return preferred[i]
	}
	widest := slices.MinFunc(p, func(a, b netip.Prefix) int { return a.Bits() - b.Bits() })
	last := netipx.PrefixLastIP(widest)
	if widest.Bits() < last.BitLen()-1 {
		return last.Prev()
	}
	return last
}

// An allocator hands out ranges that don't overlap, from the bottom up.
type allocator struct {
	taken netipx.IPSetBuilder
}

// take returns a free range of the given length that overlaps the preferred
// part, or failing that any part. Only a part narrower than the range is left.
func (a *allocator) take(parts []part, preferred, bits int, within []netip.Prefix) (netip.Prefix, bool) {
	taken, _ := a.taken.IPSet() // fails only on invalid prefixes, and it is given none
	free := prefixes.Subtract(within, taken.Prefixes())
	for i := range parts {
		for _, p := range prefixes.Intersect(parts[(preferred+i)%len(parts)], free) {
			candidate := netip.PrefixFrom(p.Addr(), bits).Masked()
			if slices.ContainsFunc(free, func(f netip.Prefix) bool { return prefixes.Covers(f, candidate) }) {
				a.taken.AddPrefix(candidate)
				return candidate, true
			}
		}
	}
	return netip.Prefix{}, false
}

// firstBlocks returns the addresses of the first n blocks of the ranges.
func firstBlocks(ranges []netip.Prefix, bits int, n uint64) []netip.Prefix {
	var out []netip.Prefix
	for _, r := range ranges {
		if fits := prefixes.Count(r, bits); n >= fits {
			if fits > 0 {
				out, n = append(out, r), n-fits
			}
			continue
		}
		if end, ok := prefixes.Nth(r, bits, n); ok && n > 0 {
			out = netipx.IPRangeFrom(r.Addr(), end.Addr().Prev()).AppendPrefixes(out)
		}
		break
	}
	return out
}
