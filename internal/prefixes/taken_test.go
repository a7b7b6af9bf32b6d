package prefixes

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestTakenAgreesWithAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var taken Taken
		var list []netip.Prefix
		for range 12 {
			p := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(random.IntN(256)), 0, 0}), 10+random.IntN(7)).Masked()
			got, ok := taken.Overlapping(p)
			if ok != Overlap(list, p) || ok && (!got.Overlaps(p) || !slices.Contains(list, got)) {
				t.Fatalf("%s among %v: got %s, %t", p, list, got, ok)
			}
			taken.Add(p)
			list = append(list, p)
		}
	}
}
