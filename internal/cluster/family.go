package cluster

import (
	"net/netip"
	"slices"
)

// A Family is an IP version.
type Family string

// The families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// Families lists both families, IPv4 first.
func Families() []Family { return []Family{IPv4, IPv6} }

// UnmarshalText reads a family in any letter case.
func (f *Family) UnmarshalText(text []byte) error { return choose(f, text, "family", Families()...) }

// FamilyOf returns the family of a.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4
	}
	return IPv6
}

// Title is the family's name in a sentence.
func (f Family) Title() string { return Pick(f, "IPv4", "IPv6") }

// Everything is the range that holds the whole family.
func (f Family) Everything() netip.Prefix {
	return netip.PrefixFrom(Pick(f, netip.IPv4Unspecified(), netip.IPv6Unspecified()), 0)
}

// Ranges keeps the ranges of this family.
func (f Family) Ranges(ranges []netip.Prefix) []netip.Prefix {
	var out []netip.Prefix
	for _, p := range ranges {
		if FamilyOf(p.Addr()) == f {
			out = append(out, p)
		}
	}
	return out
}

// Range returns the first range of this family, or the zero Prefix.
func (f Family) Range(ranges []netip.Prefix) netip.Prefix {
	for _, p := range ranges {
		if FamilyOf(p.Addr()) == f {
			return p
		}
	}
	return netip.Prefix{}
}

// Addr returns the first address of this family, or the zero Addr.
func (f Family) Addr(addrs []netip.Addr) netip.Addr {
	for _, a := range addrs {
		if FamilyOf(a) == f {
			return a
		}
	}
	return netip.Addr{}
}

// FamiliesOf lists the families of the ranges, in order of first appearance.
func FamiliesOf(ranges []netip.Prefix) []Family {
	var out []Family
	for _, p := range ranges {
		if f := FamilyOf(p.Addr()); !slices.Contains(out, f) {
			out = append(out, f)
		}
	}
	return out
}

// Pick returns the one of two things that belongs to the family.
func Pick[T any](f Family, ipv4, ipv6 T) T {
	if f == IPv4 {
		return ipv4
	}
	return ipv6
}

// PerFamily is a setting that can differ between the families.
type PerFamily[T any] struct {
	IPv4 Value[T] `spec:"ipv4"`
	IPv6 Value[T] `spec:"ipv6"`
}

// Both gives v to both families.
func Both[T any](v Value[T]) PerFamily[T] { return PerFamily[T]{v, v} }

// Of returns the family's value.
func (p *PerFamily[T]) Of(f Family) *Value[T] { return Pick(f, &p.IPv4, &p.IPv6) }
