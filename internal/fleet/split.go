package fleet

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A part is a set of addresses that lie in the same ranges of the spec, so that one stands for all.
type part []netip.Prefix

// rangeLists returns every list of ranges in the spec that can tell two addresses apart.
func rangeLists(c *cluster.Cluster) [][]netip.Prefix {
	var lists [][]netip.Prefix
	seen := map[string]bool{}
	add := func(ranges []netip.Prefix) {
		if key := prefixes.Join(ranges); key != "" && !seen[key] {
			seen[key], lists = true, append(lists, ranges)
		}
	}
	n := &c.Network
	add(n.CIDRs.Values())
	add(c.Services.CIDRs.Values())
	add(occupied(c))
	add(subnetRanges(c))
	for i := range n.Subnets {
		add(n.Subnets[i].NATSources.Values())
	}
	for i := range n.Peers {
		add(n.Peers[i].RoutesBack.Values())
	}
	for i := range c.Nodes {
		pods := &c.Nodes[i].Pods
		for _, l := range []cluster.List[netip.Prefix]{pods.CIDRs, pods.Masquerade.Spared, pods.Masquerade.Except, pods.Masquerade.Always} {
			add(l.Values())
		}
	}
	return lists
}

func subnetRanges(c *cluster.Cluster) []netip.Prefix {
	var out []netip.Prefix
	for i := range c.Network.Subnets {
		out = append(out, c.Network.Subnets[i].CIDRs.Values()...)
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
func split(ranges, cuts []netip.Prefix) []part {
	var inner []netip.Prefix
	for _, cut := range cuts {
		if prefixes.Overlap(ranges, cut) {
			inner = append(inner, cut)
		}
	}
	slices.SortFunc(inner, netipx.ComparePrefix) // the wider first
	inner = slices.Compact(inner)

	var parts []part
	if rest := prefixes.Subtract(ranges, inner); len(rest) > 0 {
		parts = append(parts, rest)
	}
	for i, cut := range inner {
		narrower := slices.DeleteFunc(slices.Clone(inner[i+1:]), func(p netip.Prefix) bool { return !p.Overlaps(cut) })
		if own := prefixes.Subtract(prefixes.Intersect(ranges, inner[i:i+1]), narrower); len(own) > 0 {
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
