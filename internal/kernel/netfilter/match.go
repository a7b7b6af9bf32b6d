package netfilter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Field is what a match looks at. One that is not listed here is not understood.
type Field string

// The fields. Each has the bytes that the kernel compares.
const (
	InLink    Field = "iifname"
	OutLink   Field = "oifname"
	InIndex   Field = "iif"
	OutIndex  Field = "oif"
	Source    Field = "saddr"
	Dest      Field = "daddr"
	Family    Field = "nfproto"
	EtherType Field = "protocol"
	Protocol  Field = "l4proto"
	DestPort  Field = "dport"
	TCPFlags  Field = "tcp flags"
	Mark      Field = "mark"
	State     Field = "ct state"
	Status    Field = "ct status"
	// XTState is iptables' blend of State and Status.
	XTState Field = "ctstate"
	// AddressType is that of the source or of the destination. Neither is the node's own.
	AddressType Field = "address type"
)

// A Span is the values from First to Last.
type Span struct{ First, Last []byte }

// Just is the span of one value.
func Just(value []byte) []Span { return []Span{{value, value}} }

// A Match holds if the start of the field, under the mask if there is one, lies in one of the spans.
type Match struct {
	Field Field
	Mask  []byte
	Spans []Span
	Not   bool
	// Opaque means that only the field is known.
	Opaque bool
}

// Unknown is a match that is not understood.
func Unknown(what string) Match { return Match{Field: Field(what), Opaque: true} }

// A Link is an interface.
type Link struct {
	Name  string
	Index int
}

// A Packet is a forwarded one of TCP's handshake, between ports that are not known.
type Packet struct {
	In, Out      Link
	Source, Dest netip.Addr
	// Reply means that its connection is established, and DNATed that it went to a mapped port.
	Reply, DNATed bool
	// AnyOtherPort means that its destination is none of the few ports that a rule singles out.
	AnyOtherPort bool
}

const linkNameSize = 16

func padded(name string) []byte {
	return append([]byte(name), make([]byte, max(0, linkNameSize-len(name)))...)
}

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func bit(set bool, value uint32) uint32 {
	if set {
		return value
	}
	return 0
}

// value returns nil for what is not known.
func (p *Packet) value(m *Match) []byte {
	const (
		established, fresh, xtDNAT = 1 << 1, 1 << 3, 1 << 7
		seenReply, confirmed, dnat = 1 << 1, 1 << 3, 1 << 5
		tcp, unicast               = 6, 1
		syn, ack                   = 0x02, 0x10
		kubeProxyMarks             = 0xc000
	)
	f, state := cluster.FamilyOf(p.Source), bit(p.Reply, established)|bit(!p.Reply, fresh)
	switch m.Field {
	case InLink:
		return padded(p.In.Name)
	case OutLink:
		return padded(p.Out.Name)
	case InIndex:
		return word(uint32(p.In.Index))
	case OutIndex:
		return word(uint32(p.Out.Index))
	case Source:
		return p.Source.AsSlice()
	case Dest:
		return p.Dest.AsSlice()
	case Family:
		return []byte{cluster.Pick[byte](f, 2, 10)}
	case EtherType:
		return cluster.Pick(f, []byte{0x08, 0}, []byte{0x86, 0xdd})
	case Protocol:
		return []byte{tcp}
	case TCPFlags:
		return []byte{byte(syn | bit(p.Reply, ack))}
	case AddressType:
		return word(unicast)
	case State:
		return word(state)
	case XTState:
		return word(state | bit(p.DNATed, xtDNAT))
	case Status:
		return word(bit(p.Reply, seenReply|confirmed) | bit(p.DNATed, dnat))
	case Mark:
		// Any rule may have marked it, but kube-proxy marks only what goes to a Service.
		if len(m.Mask) == 4 && binary.NativeEndian.Uint32(m.Mask)&^kubeProxyMarks == 0 {
			return word(0)
		}
	}
	return nil
}

// Holds reports whether the packet matches, and whether that is known.
func (m *Match) Holds(p *Packet) (holds, known bool) {
	if p.AnyOtherPort && m.namesFewPorts() {
		return m.Not, true
	}
	value := p.value(m)
	if m.Opaque || value == nil {
		return false, false
	}
	for i := range min(len(value), len(m.Mask)) {
		value[i] &= m.Mask[i]
	}
	within := slices.ContainsFunc(m.Spans, func(s Span) bool {
		start := value[:min(len(value), len(s.First))]
		return bytes.Compare(s.First, start) <= 0 && bytes.Compare(start, s.Last) <= 0
	})
	return within != m.Not, true
}

func (m *Match) namesFewPorts() bool {
	const few = 1024
	if m.Field != DestPort || m.Opaque || m.Mask != nil {
		return false
	}
	count := 0
	for _, s := range m.Spans {
		if len(s.First) != 2 || len(s.Last) != 2 {
			return false
		}
		count += int(binary.BigEndian.Uint16(s.Last)-binary.BigEndian.Uint16(s.First)) + 1
	}
	return count <= few
}

// Ranges lists what a match on an address of the family names.
func (m *Match) Ranges(f cluster.Family) (ranges []netipx.IPRange) {
	size := cluster.Pick(f, 4, 16)
	for _, s := range m.Spans {
		if len(s.First) > size {
			continue
		}
		first, last := make([]byte, size), bytes.Repeat([]byte{0xff}, size)
		copy(first, s.First)
		copy(last, s.Last)
		for i := range min(size, len(m.Mask)) {
			last[i] |= ^m.Mask[i]
		}
		from, _ := netip.AddrFromSlice(first)
		to, _ := netip.AddrFromSlice(last)
		ranges = append(ranges, netipx.IPRangeFrom(from, to))
	}
	return ranges
}

// Links lists the names in a match on a link. One that ends in * is a prefix.
func (m *Match) Links() (names []string) {
	for _, s := range m.Spans {
		name, _, whole := bytes.Cut(s.First, []byte{0})
		if !whole || !bytes.Equal(s.First, s.Last) {
			name = append(slices.Clip(name), '*')
		}
		names = append(names, string(name))
	}
	return names
}

// Text says what the match asks. A set is cut short.
func (m *Match) Text(f cluster.Family) string {
	const shown = 3
	var values []string
	switch {
	case m.Opaque:
	case m.Field == InLink || m.Field == OutLink:
		values = m.Links()
	case m.Field == Source || m.Field == Dest:
		for _, r := range m.Ranges(f) {
			if p, ok := r.Prefix(); ok {
				values = append(values, p.String())
			} else {
				values = append(values, r.String())
			}
		}
	case m.Field == DestPort && len(m.Spans) == 1 && len(m.Spans[0].First) == 2:
		values = []string{fmt.Sprint(binary.BigEndian.Uint16(m.Spans[0].First))}
	case m.Field == Protocol && len(m.Spans) == 1:
		values = []string{cmp.Or(protocols[string(m.Spans[0].First)], "…")}
	}
	if len(values) > shown {
		values = append(values[:shown], "…")
	}
	if m.Not && len(values) > 0 {
		return fmt.Sprintf("%s != %s", m.Field, strings.Join(values, ","))
	}
	return fmt.Sprintf("%s %s", m.Field, cmp.Or(strings.Join(values, ","), "…"))
}

var protocols = map[string]string{"\x01": "icmp", "\x06": "tcp", "\x11": "udp", "\x3a": "icmpv6", "\x84": "sctp"}

// Family returns the one family whose packets the rule can match, if there is just one.
func (r *Rule) Family() cluster.Family {
	for _, m := range r.Matches {
		if (m.Field == Family || m.Field == EtherType) && !m.Not && len(m.Spans) == 1 {
			if first := m.Spans[0].First; bytes.Equal(first, []byte{2}) || bytes.Equal(first, []byte{0x08, 0}) {
				return cluster.IPv4
			}
			return cluster.IPv6
		}
	}
	return r.Chain.Table.Family
}
