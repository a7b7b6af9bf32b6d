// Package prefixes does arithmetic on address ranges.
package prefixes

import (
	"fmt"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
)

// Parse reads a CIDR strictly. Its errors carry the remedy.
func Parse(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	p, err := netip.ParsePrefix(text)
	if err != nil {
		if a, err := netip.ParseAddr(text); err == nil && a.Zone() == "" {
			return netip.Prefix{}, fmt.Errorf("%q has no prefix length: write %s for that one address", text, Single(a))
		}
		return netip.Prefix{}, fmt.Errorf("%q is not a CIDR: write one like 10.0.0.0/16 or fd00::/64", text)
	}
	if p.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%q is IPv4 written as IPv6: write the IPv4 range itself", text)
	}
	if p != p.Masked() {
		return netip.Prefix{}, fmt.Errorf("%q has host bits set: the aligned range is %s", text, p.Masked())
	}
	return p, nil
}

// Must parses ranges that are constants of the program.
func Must(texts ...string) []netip.Prefix {
	out := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		out[i] = netip.MustParsePrefix(text)
	}
	return out
}

// Single is the range that holds only a.
func Single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// Singles returns each address's [Single].
func Singles(addrs []netip.Addr) []netip.Prefix {
	out := make([]netip.Prefix, len(addrs))
	for i, a := range addrs {
		out[i] = Single(a)
	}
	return out
}

// Contain reports whether any of the ranges holds a.
func Contain(ranges []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(a) })
}

// Overlap reports whether any of the ranges shares an address with p.
func Overlap(ranges []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(ranges, p.Overlaps)
}

// Covers reports whether all of inner lies in outer.
func Covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Subtract returns the addresses of from that are not in less, as the fewest ranges, in order.
func Subtract(from, less []netip.Prefix) []netip.Prefix {
	var b netipx.IPSetBuilder
	for _, p := range from {
		b.AddPrefix(p)
	}
	for _, p := range less {
		b.RemovePrefix(p)
	}
	set, _ := b.IPSet() // fails only on invalid prefixes, which it leaves out
	return set.Prefixes()
}

// Union merges the lists into the fewest ranges, in order.
func Union(lists ...[]netip.Prefix) []netip.Prefix { return Subtract(slices.Concat(lists...), nil) }

// Intersect returns the addresses that are in both lists.
func Intersect(a, b []netip.Prefix) []netip.Prefix { return Subtract(a, Subtract(a, b)) }

// Nth returns the nth range of the given length within p, counting from zero.
func Nth(p netip.Prefix, bits int, n uint64) (netip.Prefix, bool) {
	size := p.Addr().BitLen()
	if bits < p.Bits() || bits > size || n >= Count(p, bits) {
		return netip.Prefix{}, false
	}
	sum := new(big.Int).Lsh(new(big.Int).SetUint64(n), uint(size-bits))
	sum.Add(sum, new(big.Int).SetBytes(p.Addr().AsSlice()))
	a, _ := netip.AddrFromSlice(sum.FillBytes(make([]byte, size/8)))
	return netip.PrefixFrom(a, bits), true
}

// Count is how many ranges of the given length fit in p, capped at 2^62.
func Count(p netip.Prefix, bits int) uint64 {
	if bits < p.Bits() {
		return 0
	}
	return 1 << min(bits-p.Bits(), 62)
}

// Free returns the first range of the given length that lies within the ranges and overlaps none of taken.
func Free(within, taken []netip.Prefix, bits int) (netip.Prefix, bool) {
	for _, outer := range within {
		for _, p := range Subtract([]netip.Prefix{outer}, taken) {
			if first, ok := Nth(p, bits, 0); ok {
				return first, true
			}
		}
	}
	return netip.Prefix{}, false
}

// Join lists ranges for a person.
func Join(ranges []netip.Prefix) string {
	texts := make([]string, len(ranges))
	for i, p := range ranges {
		texts[i] = p.String()
	}
	return strings.Join(texts, ", ")
}
