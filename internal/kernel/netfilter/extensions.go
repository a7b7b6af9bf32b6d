package netfilter

import (
	"bytes"
	"encoding/binary"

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
	case name == "tcp" && len(info) >= 12:
		const option, mask, flags, inverted, notDest, notFlags = 8, 9, 10, 11, 2, 4
		r.addPorts(info[0:4], info[4:8], info[inverted]&notDest != 0)
		if info[mask] != 0 {
			r.Matches = append(r.Matches, Match{Field: TCPFlags, Mask: info[mask:][:1], Spans: Just(info[flags:][:1]), Not: info[inverted]&notFlags != 0})
		}
		if info[option] == 0 {
			return
		}
	case name == "udp" && len(info) >= 9:
		r.addPorts(info[0:4], info[4:8], info[8]&2 != 0)
		return
	case name == "sctp" && len(info) >= 8: // the rest of it stays unknown
		r.addPorts(info[4:8], info[0:4], false)
	case name == "multiport" && revision == 1 && len(info) >= 48 && info[0] == 1: // by destination
		const ports, startsRange, inverted, most = 2, 32, 47, 15
		m = Match{Field: DestPort, Not: info[inverted] != 0}
		for i := 0; i < min(int(info[1]), most); i++ {
			first := port(info[ports+2*i:])
			if info[startsRange+i] != 0 {
				i++
			}
			m.Spans = append(m.Spans, Span{first, port(info[ports+2*i:])})
		}
	}
	r.Matches = append(r.Matches, m)
}

// port turns one from this machine's byte order into the wire's.
func port(native []byte) []byte {
	return binary.BigEndian.AppendUint16(nil, binary.NativeEndian.Uint16(native))
}

// addPorts takes two ranges, each of which may be all ports.
func (r *Rule) addPorts(source, dest []byte, notDest bool) {
	all := []byte{0, 0, 0xff, 0xff}
	if !bytes.Equal(source, all) {
		r.Matches = append(r.Matches, Unknown("sport"))
	}
	if !bytes.Equal(dest, all) {
		r.Matches = append(r.Matches, Match{Field: DestPort, Spans: []Span{{port(dest), port(dest[2:])}}, Not: notDest})
	}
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
