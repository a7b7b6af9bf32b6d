//go:build linux

package nft

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// MasqueradeWith is [Masquerade] with a choice of how source ports are picked.
// With a lowest port it keeps to that range, and needs a match on Protocol before it.
func MasqueradeWith(lowest, highest uint16, random bool) Term {
	masq := &expr.Masq{FullyRandom: random}
	t := Term{text: "masquerade"}
	if lowest != 0 {
		masq.ToPorts, masq.RegProtoMin, masq.RegProtoMax = true, first, first+1
		t.text += fmt.Sprintf(" to :%d-%d", lowest, highest)
		t.exprs = []expr.Any{constant(first, Port(lowest)), constant(first+1, Port(highest))}
	}
	if random {
		t.text += " fully-random"
	}
	t.exprs = append(t.exprs, masq)
	return t
}

// encodeMasq is for a range with random ports, of which the library writes only the range.
func encodeMasq(m *expr.Masq) []byte {
	data := attrs{}.Uint32(unix.NFTA_MASQ_FLAGS, unix.NF_NAT_RANGE_PROTO_RANDOM_FULLY|unix.NF_NAT_RANGE_PROTO_SPECIFIED).
		Uint32(unix.NFTA_MASQ_REG_PROTO_MIN, m.RegProtoMin).Uint32(unix.NFTA_MASQ_REG_PROTO_MAX, m.RegProtoMax)
	return attrs{}.Text(unix.NFTA_EXPR_NAME, "masq").Nest(unix.NFTA_EXPR_DATA, data)
}

// Chance matches some packets in every so many, at random.
func Chance(some, in uint32) Term {
	return Term{text: fmt.Sprintf("numgen random mod %d < %d", in, some), exprs: []expr.Any{
		&expr.Numgen{Register: first, Modulus: in, Type: unix.NFT_NG_RANDOM},
		&expr.Byteorder{SourceRegister: first, DestRegister: first, Op: expr.ByteorderHton, Len: 4, Size: 4},
		compare(expr.CmpOpLt, binary.BigEndian.AppendUint32(nil, some)),
	}}
}

// HasIptablesNATChain reports whether iptables-nft has a chain of that name in its IPv4 nat table.
func (c Conn) HasIptablesNATChain(name string) (bool, error) {
	chains, err := c.list(&Table{Family: unix.NFPROTO_IPV4, Name: "nat"}, unix.NFT_MSG_GETCHAIN, "chains", nil)
	return slices.ContainsFunc(chains, func(a attrs) bool { return a.GetText(unix.NFTA_CHAIN_NAME) == name }), err
}
