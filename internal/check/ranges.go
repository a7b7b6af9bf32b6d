package check

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A rangeIndex finds the ranges that overlap one, without trying them all.
type rangeIndex[T any] struct {
	owners  map[netip.Prefix][]T
	sorted  []netip.Prefix // by address, once asked
	lengths []int
}

func (x *rangeIndex[T]) add(p netip.Prefix, owner T) {
	if x.owners == nil {
		x.owners = map[netip.Prefix][]T{}
	}
	if !slices.Contains(x.lengths, p.Bits()) {
		x.lengths = append(x.lengths, p.Bits())
	}
	x.owners[p], x.sorted = append(x.owners[p], owner), nil
}

// overlapping returns the owners of the ranges that hold p, then of those that p holds.
func (x *rangeIndex[T]) overlapping(p netip.Prefix) []T {
	if x.sorted == nil {
		for r := range x.owners {
			x.sorted = append(x.sorted, r)
		}
		slices.SortFunc(x.sorted, netip.Prefix.Compare)
	}
	var out []T
	for _, bits := range x.lengths {
		if bits < p.Bits() {
			out = append(out, x.owners[netip.PrefixFrom(p.Addr(), bits).Masked()]...)
		}
	}
	i, _ := slices.BinarySearchFunc(x.sorted, p, netip.Prefix.Compare)
	for last := netipx.PrefixLastIP(p); i < len(x.sorted) && x.sorted[i].Addr().Compare(last) <= 0; i++ {
		out = append(out, x.owners[x.sorted[i]]...)
	}
	return out
}

// stated drops the ranges that only stand in for ones that nobody gave.
func stated(ranges cluster.List[netip.Prefix]) []cluster.Value[netip.Prefix] {
	return slices.DeleteFunc(slices.Clone(ranges.Items), func(r cluster.Value[netip.Prefix]) bool { return r.Origin == cluster.Assumed })
}
