//go:build linux

package nft

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

func action(text string, e expr.Any) Term { return Term{text: text, exprs: []expr.Any{e}} }

// The actions that take no argument.
var (
	Accept = action("accept", &expr.Verdict{Kind: expr.VerdictAccept})
	Drop   = action("drop", &expr.Verdict{Kind: expr.VerdictDrop})
	Return = action("return", &expr.Verdict{Kind: expr.VerdictReturn})
	// Masquerade picks source ports at random, since two connections that
	// race for the same one lose a packet.
	Masquerade = action("masquerade fully-random", &expr.Masq{FullyRandom: true})
)

// Jump runs another chain, and goes on if that decides nothing.
func Jump(chain string) Term {
	return action("jump "+chain, &expr.Verdict{Kind: expr.VerdictJump, Chain: chain})
}

// Record adds the field's value to the named set, which must have a Capacity.
func Record(f Field, set string) Term {
	t := Concat{f}.term("", &expr.Dynset{SrcRegKey: first, SetName: set, Operation: unix.NFT_DYNSET_OP_ADD})
	t.text = fmt.Sprintf("add @%s { %s }", set, f.text)
	return t
}

// SNAT changes the connection's source to a.
func SNAT(a netip.Addr) Term {
	return translate(expr.NATTypeSourceNAT, cluster.FamilyOf(a), a.String(), false, constant(first, Addr(a)))
}

// KeepSource settles the connection's source as what it is, so that no later NAT chain changes it.
func KeepSource(f cluster.Family) Term {
	return translate(expr.NATTypeSourceNAT, f, Source(f).text, false, Source(f).load(first))
}

// DNAT changes the connection's destination to a, and keeps the port.
func DNAT(a netip.Addr) Term {
	return translate(expr.NATTypeDestNAT, cluster.FamilyOf(a), a.String(), false, constant(first, Addr(a)))
}

// DNATPort changes the connection's destination address and port. It needs a match on Protocol before it.
func DNATPort(to netip.AddrPort) Term {
	f := cluster.FamilyOf(to.Addr())
	return translate(expr.NATTypeDestNAT, f, to.String(), true,
		constant(first, Addr(to.Addr())), constant(portRegister(f), Port(to.Port())))
}

// DNATByMap changes the connection's destination to the address and port that
// the named map has for the key. If it has none, the rule does not match.
func DNATByMap(f cluster.Family, key Concat, name string) Term {
	lookup := key.term("map @"+name,
		&expr.Lookup{SourceRegister: first, DestRegister: first, IsDestRegSet: true, SetName: name})
	return translate(expr.NATTypeDestNAT, f, lookup.text, true, lookup.exprs...)
}

func constant(register uint32, v Value) expr.Any {
	return &expr.Immediate{Register: register, Data: v.data}
}

func portRegister(f cluster.Family) uint32 { return first + AddrType(f).size/4 }

// translate is NAT to the address, and the port after it, that load leaves in the registers.
func translate(kind expr.NATType, f cluster.Family, to string, withPort bool, load ...expr.Any) Term {
	nat := &expr.NAT{Type: kind, Family: cluster.Pick[uint32](f, unix.NFPROTO_IPV4, unix.NFPROTO_IPV6), RegAddrMin: first}
	if withPort {
		nat.RegProtoMin, nat.Specified = portRegister(f), true
	}
	verb := "dnat"
	if kind == expr.NATTypeSourceNAT {
		verb = "snat"
	}
	keyword := cluster.Pick(f, "ip", "ip6")
	return Term{
		text:    fmt.Sprintf("%s %s to %s", verb, keyword, to),
		needs:   networkOf(f),
		implies: strings.HasPrefix(to, keyword+" "),
		exprs:   append(load, nat),
	}
}
