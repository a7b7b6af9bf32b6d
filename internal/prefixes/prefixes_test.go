package prefixes

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseNamesTheRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.1.5/16": "the aligned range is 10.0.0.0/16", "10.0.0.1": "write 10.0.0.1/32",
		"10.0.0.0/33": "not a CIDR", "::ffff:10.0.0.0/104": "IPv4 written as IPv6",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) says %v, want %q", text, err, want)
		}
	}
}

func TestNthAndFree(t *testing.T) {
	if got, _ := Nth(netip.MustParsePrefix("fd00::/48"), 64, 257); got.String() != "fd00:0:0:101::/64" {
		t.Errorf("the 257th /64 is %s", got)
	}
	if got, ok := Nth(netip.MustParsePrefix("10.0.0.0/23"), 24, 2); ok {
		t.Errorf("a /23 has a third /24, %s", got)
	}
	if got, _ := Free(Must("10.0.0.0/16"), Must("10.0.0.0/24", "10.0.1.128/25"), 24); got.String() != "10.0.2.0/24" {
		t.Errorf("the first free /24 is %s", got)
	}
}

// The table's slow twin is a scan of the list.
func TestTableAgainstAScan(t *testing.T) {
	addrs := rapid.Custom(func(t *rapid.T) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, rapid.Byte().Draw(t, "host")}) })
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
		return netip.PrefixFrom(addrs.Draw(t, "base"), rapid.IntRange(24, 32).Draw(t, "bits")).Masked()
	}), 1, 12)
	for seed := range 300 {
		list, a := ranges.Example(seed), addrs.Example(seed+1000)
		var table Table[int]
		want := -1
		for i, p := range list {
			table.Add(p, i)
			if p.Contains(a) && (want < 0 || p.Bits() > list[want].Bits()) {
				want = i
			}
		}
		if p, got := table.Longest(a); p.IsValid() != (want >= 0) || want >= 0 && got != want {
			t.Fatalf("in %v, %s is under number %d (%s), want %d", list, a, got, p, want)
		}
	}
}
