//go:build linux

package hostlocal

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Range is a run of addresses in a subnet.
type Range struct {
	Subnet     netip.Prefix
	Start, End netip.Addr
	Gateway    netip.Addr
}

// A Set gives each attachment one address, from any of its ranges.
type Set []Range

// Complete fills in what was left out. Its error has the form "what is wrong: the remedy".
func (r *Range) Complete() error {
	switch base := r.Subnet.Masked(); {
	case !r.Subnet.IsValid():
		return fmt.Errorf("a range has no subnet: set %q", "subnet")
	case r.Subnet.Bits() > base.Addr().BitLen()-2:
		return fmt.Errorf("subnet %s is too small: give it at least four addresses", r.Subnet)
	}
	block := plan.BlockOf(r.Subnet)
	_, last := block.Usable()
	for _, field := range []struct {
		key   string
		value *netip.Addr
		usual netip.Addr
	}{{"gateway", &r.Gateway, block.Gateway}, {"rangeStart", &r.Start, block.Gateway}, {"rangeEnd", &r.End, last}} {
		if !field.value.IsValid() {
			*field.value = field.usual
		} else if !r.Subnet.Contains(*field.value) {
			return fmt.Errorf("%s %s is outside %s: use an address in the subnet", field.key, *field.value, r.Subnet)
		}
	}
	if r.End.Less(r.Start) {
		return fmt.Errorf("rangeStart %s is after rangeEnd %s: swap them", r.Start, r.End)
	}
	return nil
}

func (r Range) span() netipx.IPRange { return netipx.IPRangeFrom(r.Start, r.End) }

// Check refuses sets that mix families or share addresses, in the form of [Range.Complete].
func Check(sets []Set) error {
	for _, set := range sets {
		if len(set) == 0 {
			return fmt.Errorf("a list of ranges is empty: give it a %q, or remove it", "subnet")
		}
		if slices.ContainsFunc(set, func(r Range) bool { return r.Start.Is4() != set[0].Start.Is4() }) {
			return fmt.Errorf("%s mixes families: give each family a list of its own", set)
		}
	}
	all := slices.Concat(sets...)
	for i, r := range all {
		for _, other := range all[:i] {
			if r.span().Overlaps(other.span()) {
				return fmt.Errorf("%s overlaps %s: give each address to one range", r.span(), other.span())
			}
		}
	}
	return nil
}

func (s Set) String() string {
	texts := make([]string, len(s))
	for i, r := range s {
		texts[i] = r.span().String()
	}
	return strings.Join(texts, ", ")
}

// Gives reports whether an attachment can have the address from this set.
func (s Set) Gives(a netip.Addr) bool {
	_, ok := s.grant(a)
	return ok
}

func (s Set) grant(a netip.Addr) (Grant, bool) {
	for _, r := range s {
		if r.span().Contains(a) && a != r.Gateway {
			return Grant{netip.PrefixFrom(a, r.Subnet.Bits()), r.Gateway}, true
		}
	}
	return Grant{}, false
}

func (s Set) spans() []netipx.IPRange {
	spans := make([]netipx.IPRange, len(s))
	for i, r := range s {
		spans[i] = r.span()
	}
	return spans
}
