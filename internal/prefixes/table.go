package prefixes

import (
	"iter"
	"net/netip"
	"slices"
)

// A Table finds what belongs to the ranges around an address, at a cost that
// follows the number of distinct prefix lengths and not of ranges. The zero Table is empty.
type Table[T any] struct {
	values  map[netip.Prefix][]T
	lengths []int
}

// Add files a value under a range.
func (t *Table[T]) Add(p netip.Prefix, value T) {
	if t.values == nil {
		t.values = map[netip.Prefix][]T{}
	}
	t.values[p] = append(t.values[p], value)
	if i, found := slices.BinarySearch(t.lengths, p.Bits()); !found {
		t.lengths = slices.Insert(t.lengths, i, p.Bits())
	}
}

// Around yields each range that holds a, and its values: the longest first, and equal ones in the order added.
func (t *Table[T]) Around(a netip.Addr) iter.Seq2[netip.Prefix, T] {
	return func(yield func(netip.Prefix, T) bool) {
		for _, bits := range slices.Backward(t.lengths) {
			if bits > a.BitLen() {
				continue
			}
			p := netip.PrefixFrom(a, bits).Masked()
			for _, value := range t.values[p] {
				if !yield(p, value) {
					return
				}
			}
		}
	}
}

// Longest returns the first that [Table.Around] would yield, or zero values.
func (t *Table[T]) Longest(a netip.Addr) (p netip.Prefix, value T) {
	for p, value := range t.Around(a) {
		return p, value
	}
	return p, value
}
