package netfilter

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Both kinds of iptables give the kernel the same structures, from linux/netfilter/xt_*.h.

// anyBit matches if the field has any of the bits.
func anyBit(field Field, bits uint32, not bool) Match {
	return Match{Field: field, Mask: word(bits), Spans: Just(word(0)), Not: !not}
}

// AddExtension adds one of iptables' matches to the rule.
func (r *Rule) AddExtension(name string, revision int, info []byte) {
	u16 := func(at int) uint32 { return uint32(binary.NativeEndian.Uint16(info[at:])) }
	m := Unknown(name)
	switch {
	case name == "comment":
		text, _, _ := bytes.Cut(info, []byte{0})
		r.Comment = string(text)
		return
	case name == "state" && len(info) >= 4:
		m = anyBit(XTState, binary.NativeEndian.Uint32(info), false)
	case name == "conntrack" && revision >= 2 && len(info) >= 152:
		const flags, inverted, states = 146, 148, 150
		const byState, alias = 1, 1 << 13
		if u16(flags)&^alias == byState {
			m = anyBit(XTState, u16(states), u16(inverted)&byState != 0)
		}
	case name == "mark" && revision == 1 && len(info) >= 9:
		m = Match{Field: Mark, Mask: info[4:8], Spans: Just(info[:4]), Not: info[8] != 0}
	case name == "addrtype" && revision == 1 && len(info) >= 8:
		const unicast = 1 << 1
		for side := range 2 {
			if types := u16(2 * side); types != 0 {
				inverted := binary.NativeEndian.Uint32(info[4:])&(1<<side) != 0
				r.Matches = append(r.Matches, Match{Field: AddressType, Spans: Just(word(1)), Not: inverted == (types&unicast != 0)})
			}
		}
		return
	case slices.Contains([]string{"tcp", "udp", "sctp"}, name) && len(info) >= 8 && u16(4) == u16(6):
		m = Match{Field: DestPort, Spans: Just(binary.BigEndian.AppendUint16(nil, uint16(u16(4))))}
	}
	r.Matches = append(r.Matches, m)
}

// SetTarget gives the rule the verdict of one of iptables' targets. Those that only mark or log have none.
func (r *Rule) SetTarget(name string, revision int, info []byte) {
	r.Verdict = map[string]Verdict{"REJECT": Reject, "MASQUERADE": Masquerade, "SNAT": SNAT, "DNAT": DNAT, "NFQUEUE": Queue}[name]
	at, size := 4, cluster.Pick(r.Family(), 4, 16) // after the flags
	if revision == 0 {
		at = 8 // and a count
	}
	if (r.Verdict == SNAT || r.Verdict == DNAT) && len(info) >= at+size {
		r.To = info[at : at+size]
	}
}
