//go:build linux

package nft

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Term is one match or action of a rule.
type Term struct {
	text    string
	needs   network
	implies bool // the text names a header of that network protocol
	exprs   []expr.Any
}

// A network is the protocol whose header a term reads.
type network uint8

const (
	anyNetwork network = iota
	ipv4
	ipv6
	arp
)

func networkOf(f cluster.Family) network { return cluster.Pick(f, ipv4, ipv6) }

func (n network) test(f Family) Term {
	if f == Bridge || n == arp {
		return EtherType.Is([...]Value{ipv4: EtherIPv4, ipv6: EtherIPv6, arp: EtherARP}[n])
	}
	return meta("meta nfproto", expr.MetaKeyNFPROTO, 1).Is(
		[...]Value{ipv4: {"ipv4", []byte{unix.NFPROTO_IPV4}}, ipv6: {"ipv6", []byte{unix.NFPROTO_IPV6}}}[n])
}

// Every term starts at the first register, since none keeps a value for the next.
const first = unix.NFT_REG32_00

// A Field is something about a packet that a rule can read.
type Field struct {
	text  string
	size  uint32
	needs network
	load  func(register uint32) expr.Any
}

func meta(text string, key expr.MetaKey, size uint32) Field {
	return Field{text: text, size: size, load: func(r uint32) expr.Any { return &expr.Meta{Key: key, Register: r} }}
}

func conntrack(text string, key expr.CtKey, size uint32) Field {
	return Field{text: text, size: size, load: func(r uint32) expr.Any { return &expr.Ct{Key: key, Register: r} }}
}

func header(text string, needs network, base expr.PayloadBase, offset, size uint32) Field {
	return Field{text, size, needs, func(r uint32) expr.Any {
		return &expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: size}
	}}
}

// The fields, but for addresses. Those of a transport header need a match on Protocol before them.
var (
	InLink    = meta("iifname", expr.MetaKeyIIFNAME, unix.IFNAMSIZ)
	OutLink   = meta("oifname", expr.MetaKeyOIFNAME, unix.IFNAMSIZ)
	EtherType = meta("meta protocol", expr.MetaKeyPROTOCOL, 2) // inside the first VLAN tag, if any
	Protocol  = meta("meta l4proto", expr.MetaKeyL4PROTO, 1)

	SourcePort = header("th sport", anyNetwork, expr.PayloadBaseTransportHeader, 0, 2)
	DestPort   = header("th dport", anyNetwork, expr.PayloadBaseTransportHeader, 2, 2)
	VXLANID    = header("@th,96,24", anyNetwork, expr.PayloadBaseTransportHeader, 12, 3)
	ICMPv6Type = header("icmpv6 type", ipv6, expr.PayloadBaseTransportHeader, 0, 1)
	NDTarget   = header("@th,64,128", anyNetwork, expr.PayloadBaseTransportHeader, 8, 16)
	ARPSender  = header("arp saddr ip", arp, expr.PayloadBaseNetworkHeader, 14, 4)

	// DialedPort is the connection's destination port before any DNAT.
	DialedPort = conntrack("ct original proto-dst", expr.CtKeyPROTODST, 2)
)

// Source is the packet's source address.
func Source(f cluster.Family) Field {
	return cluster.Pick(f,
		header("ip saddr", ipv4, expr.PayloadBaseNetworkHeader, 12, 4),
		header("ip6 saddr", ipv6, expr.PayloadBaseNetworkHeader, 8, 16))
}

// Dest is the packet's destination address.
func Dest(f cluster.Family) Field {
	return cluster.Pick(f,
		header("ip daddr", ipv4, expr.PayloadBaseNetworkHeader, 16, 4),
		header("ip6 daddr", ipv6, expr.PayloadBaseNetworkHeader, 24, 16))
}

// From matches a source in p.
func From(p netip.Prefix) Term { return Source(cluster.FamilyOf(p.Addr())).Within(p) }

// To matches a destination in p.
func To(p netip.Prefix) Term { return Dest(cluster.FamilyOf(p.Addr())).Within(p) }

// OfFamily matches every packet of the family.
func OfFamily(f cluster.Family) Term { return Term{needs: networkOf(f)} }

// Is matches if the field has the value.
func (f Field) Is(v Value) Term { return Concat{f}.term(v.text, compare(expr.CmpOpEq, v.data)) }

// IsNot matches if the packet has the field, with another value.
func (f Field) IsNot(v Value) Term {
	return Concat{f}.term("!= "+v.text, compare(expr.CmpOpNeq, v.data))
}

// Within matches an address in p.
func (f Field) Within(p netip.Prefix) Term { return f.masked("", expr.CmpOpEq, p) }

// Outside matches an address of p's family that is not in p.
func (f Field) Outside(p netip.Prefix) Term { return f.masked("!= ", expr.CmpOpNeq, p) }

func (f Field) masked(sign string, op expr.CmpOp, p netip.Prefix) Term {
	p = p.Masked()
	mask := net.CIDRMask(p.Bits(), p.Addr().BitLen())
	text := sign + p.String()
	if f.text == NDTarget.text {
		text = fmt.Sprintf("& 0x%s %s%s", mask, cmp.Or(sign, "== "), Target(p.Addr()))
	}
	return Concat{f}.term(text, bitwise(mask, make([]byte, len(mask))), compare(op, p.Addr().AsSlice()))
}

// In matches if the named set holds the field's value.
func (f Field) In(set string) Term { return Concat{f}.In(set) }

// NotIn matches if the packet has the field, and the named set lacks its value.
func (f Field) NotIn(set string) Term { return Concat{f}.NotIn(set) }

// A Concat is several fields, read as one key.
type Concat []Field

// In matches if the named set holds the key.
func (c Concat) In(set string) Term {
	return c.term("@"+set, &expr.Lookup{SourceRegister: first, SetName: set})
}

// NotIn matches if the packet has the fields, and the named set lacks the key.
func (c Concat) NotIn(set string) Term {
	return c.term("!= @"+set, &expr.Lookup{SourceRegister: first, SetName: set, Invert: true})
}

// term loads the fields side by side and goes on with then.
func (c Concat) term(rest string, then ...expr.Any) Term {
	var t Term
	var texts []string
	register := uint32(first)
	for _, f := range c {
		texts = append(texts, f.text)
		t.exprs = append(t.exprs, f.load(register))
		t.needs = max(t.needs, f.needs)
		register += padded(f.size) / 4
	}
	t.text = strings.Join(texts, " . ") + " " + rest
	t.implies = t.needs != anyNetwork
	t.exprs = append(t.exprs, then...)
	return t
}

func compare(op expr.CmpOp, data []byte) expr.Any {
	return &expr.Cmp{Op: op, Register: first, Data: data}
}

func bitwise(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func anyBit(f Field, text string, bits uint32, op expr.CmpOp) Term {
	return Concat{f}.term(text, bitwise(word(bits), word(0)), compare(op, word(0)))
}

const statusDNAT = 1 << 5

var (
	ctState     = conntrack("ct state", expr.CtKeySTATE, 4)
	ctStatus    = conntrack("ct status", expr.CtKeySTATUS, 4)
	ctDirection = conntrack("ct direction", expr.CtKeyDIRECTION, 1)
)

// Matches on the packet's connection.
var (
	New         = anyBit(ctState, "new", expr.CtStateBitNEW, expr.CmpOpNeq)
	Invalid     = anyBit(ctState, "invalid", expr.CtStateBitINVALID, expr.CmpOpNeq)
	Unconnected = anyBit(ctState, "invalid,untracked", expr.CtStateBitINVALID|expr.CtStateBitUNTRACKED, expr.CmpOpNeq)
	Established = anyBit(ctState, "established,related", expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED, expr.CmpOpNeq)
	DNATed      = anyBit(ctStatus, "dnat", statusDNAT, expr.CmpOpNeq)
	NotDNATed   = anyBit(ctStatus, "& dnat == 0", statusDNAT, expr.CmpOpEq)
	Reply       = ctDirection.Is(Value{"reply", []byte{1}})
)

// ToLocal matches a packet to one of this host's own addresses.
var ToLocal = Term{text: "fib daddr type local", exprs: []expr.Any{
	&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true},
	compare(expr.CmpOpEq, word(unix.RTN_LOCAL)),
}}

// A Mark is 32 bits that several programs share, so it is read and written under a mask.
type Mark struct {
	field Field
	store expr.Any
}

// The marks.
var (
	PacketMark = Mark{meta("meta mark", expr.MetaKeyMARK, 4),
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: first}}
	ConnMark = Mark{conntrack("ct mark", expr.CtKeyMARK, 4),
		&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: first}}
)

// Is matches if the mask's bits have the value.
func (m Mark) Is(value, mask uint32) Term {
	return Concat{m.field}.term(fmt.Sprintf("& %#x == %#x", mask, value),
		bitwise(word(mask), word(0)), compare(expr.CmpOpEq, word(value)))
}

// Set gives the mask's bits the value, and keeps the others.
func (m Mark) Set(value, mask uint32) Term {
	return Concat{m.field}.term(fmt.Sprintf("set %s & %#x | %#x", m.field.text, ^mask, value&mask),
		bitwise(word(^mask), word(value&mask)), m.store)
}
