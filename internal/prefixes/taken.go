package prefixes

import "net/netip"

// Taken tells whether a range overlaps any earlier one, at a cost that does not follow their number. The zero Taken is empty.
type Taken struct {
	// first has each range, and each that holds one, with the first range within it.
	first map[netip.Prefix]netip.Prefix
	added map[netip.Prefix]bool
}

// Add takes a range.
func (t *Taken) Add(p netip.Prefix) {
	if t.first == nil {
		t.first, t.added = map[netip.Prefix]netip.Prefix{}, map[netip.Prefix]bool{}
	}
	t.added[p.Masked()] = true
	for bits := p.Bits(); bits >= 0; bits-- {
		around := netip.PrefixFrom(p.Addr(), bits).Masked()
		if _, ok := t.first[around]; ok {
			return
		}
		t.first[around] = p
	}
}

// Overlapping returns a taken range that shares an address with p.
func (t *Taken) Overlapping(p netip.Prefix) (netip.Prefix, bool) {
	for bits := range p.Bits() {
		if around := netip.PrefixFrom(p.Addr(), bits).Masked(); t.added[around] {
			return around, true
		}
	}
	inner, ok := t.first[p.Masked()]
	return inner, ok
}
