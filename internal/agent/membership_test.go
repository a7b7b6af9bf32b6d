package agent

import (
	"fmt"
	"maps"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// The changes alone must lead to the admitted members, whose blocks never clash, and nobody is refused without cause.
func TestMembershipAgainstItsChanges(t *testing.T) {
	limits := bounds{ranges: prefixes.Must("10.244.0.0/20"), blocks: prefixes.Must("10.244.0.0/24")}
	member := func(t *rapid.T, name int) plan.Member {
		block := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, rapid.ByteMax(17).Draw(t, "block"), 0}), rapid.IntRange(22, 24).Draw(t, "bits"))
		return plan.Member{Name: fmt.Sprint(name), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + name)})}, PodCIDRs: []netip.Prefix{block.Masked()}}
	}
	rapid.Check(t, func(t *rapid.T) {
		m, roster := newMembership(limits), newRoster(nil)
		told, routed := map[string]plan.Member{}, map[string]plan.Member{}
		name := rapid.IntRange(0, 7)
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				one := member(t, name.Draw(t, "name"))
				told[one.Name] = one
				roster.Put(one)
			},
			"remove": func(t *rapid.T) {
				gone := fmt.Sprint(name.Draw(t, "name"))
				delete(told, gone)
				roster.Remove(gone)
			},
			"replace": func(t *rapid.T) {
				clear(told)
				var all []plan.Member
				for i := range name.Draw(t, "count") {
					all = append(all, member(t, i))
					told[all[i].Name] = all[i]
				}
				roster.Replace(all)
			},
			"hear": func(t *rapid.T) {
				for _, c := range m.hear(roster.take()) {
					if !sameMember(routed[c.Old.Name], c.Old) {
						t.Fatalf("%v was %v", c, routed[c.Old.Name])
					}
					if delete(routed, c.Old.Name); c.New.Name != "" {
						routed[c.New.Name] = c.New
					}
				}
				if !maps.EqualFunc(routed, m.admitted, sameMember) || len(m.admitted)+len(m.refused) != len(told) {
					t.Fatalf("told %v, routed %v, admitted %v, refused %v", told, routed, m.admitted, m.refused)
				}
				for _, one := range told {
					block := one.PodCIDRs[0]
					fits := prefixes.Covers(limits.ranges[0], block) && !block.Overlaps(limits.blocks[0])
					for _, other := range routed {
						fits = fits && (other.Name == one.Name || !other.PodCIDRs[0].Overlaps(block))
					}
					if fits != sameMember(routed[one.Name], one) {
						t.Fatalf("%v fits: %t, among %v", one, fits, routed)
					}
				}
			},
		})
	})
}

func TestABlockStaysWithTheMemberThatHasIt(t *testing.T) {
	claim := func(name string) plan.Member {
		return plan.Member{Name: name, PodCIDRs: prefixes.Must("10.244.1.0/24")}
	}
	m := newMembership(bounds{ranges: prefixes.Must("10.244.0.0/16")})
	m.hear(news{listed: true, all: []plan.Member{claim("holder")}})
	if changes := m.hear(news{listed: true, all: []plan.Member{claim("elder"), claim("holder")}}); len(changes) > 0 {
		t.Errorf("a rival's claim changed %v", changes)
	}
	if m.hear(news{edits: []edit{{claim("holder"), true}}}); len(m.list()) != 1 || m.list()[0].Name != "elder" {
		t.Errorf("once the block was free, the members were %v", m.list())
	}
}
