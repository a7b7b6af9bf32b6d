package fleet

import (
	"fmt"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Every address lies in exactly one part, and no cut tells it from the address that stands for that part.
func TestSplitAgainstEveryAddress(t *testing.T) {
	lists := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
		a := netip.AddrFrom4([4]byte{10, 0, rapid.ByteRange(0, 1).Draw(t, "net"), rapid.Byte().Draw(t, "host")})
		return netip.PrefixFrom(a, rapid.IntRange(22, 32).Draw(t, "bits")).Masked()
	}), 0, 8)
	whole := netip.MustParsePrefix("10.0.0.0/24")
	for seed := range 200 {
		cuts := lists.Example(seed)
		list := newCutList(cuts)
		parts := list.split([]netip.Prefix{whole})
		for a := whole.Addr(); whole.Contains(a); a = a.Next() {
			homes := 0
			for _, p := range parts {
				if !prefixes.Contain(p, a) {
					continue
				}
				homes++
				for _, cut := range cuts {
					if cut.Contains(a) != cut.Contains(p.host()) {
						t.Fatalf("with cuts %v, %s stands for %s", cuts, p.host(), a)
					}
				}
			}
			if homes != 1 {
				t.Fatalf("with cuts %v, %s is in %d parts", cuts, a, homes)
			}
		}
	}
}

func TestFirstBlocks(t *testing.T) {
	got := firstBlocks(prefixes.Must("10.0.0.0/23", "10.0.4.0/25", "10.1.0.0/16"), 24, 5)
	if want := "[10.0.0.0/23 10.1.0.0/23 10.1.2.0/24]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
