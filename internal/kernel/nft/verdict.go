//go:build linux

package nft

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// VerdictType is the Data of a map whose elements have a [Verdict].
var VerdictType = Type{"verdict", unix.NFT_DATA_VERDICT, 16}

// A Verdict is what a map's element does with a packet.
type Verdict string

// Accepted is [Accept] as a verdict.
const Accepted Verdict = "accept"

// JumpTo is [Jump] as a verdict.
func JumpTo(chain string) Verdict { return Verdict("jump " + chain) }

func (v Verdict) encode() attrs {
	if chain, jumps := strings.CutPrefix(string(v), "jump "); jumps {
		code := int32(expr.VerdictJump)
		return attrs{}.Uint32(unix.NFTA_VERDICT_CODE, uint32(code)).Text(unix.NFTA_VERDICT_CHAIN, chain)
	}
	return attrs{}.Uint32(unix.NFTA_VERDICT_CODE, uint32(expr.VerdictAccept))
}

func decodeVerdict(a attrs) Verdict {
	raw := a.Get(unix.NFTA_VERDICT_CODE)
	if len(raw) != 4 {
		return ""
	}
	switch code := expr.VerdictKind(int32(binary.BigEndian.Uint32(raw))); code {
	case expr.VerdictAccept:
		return Accepted
	case expr.VerdictJump:
		return JumpTo(a.GetText(unix.NFTA_VERDICT_CHAIN))
	default:
		return Verdict(fmt.Sprint("verdict ", code)) // someone else's
	}
}

// Dispatch does what the named map says for the field's value. If it says nothing, the rule does not match.
func (f Field) Dispatch(name string) Term {
	return Concat{f}.term("vmap @"+name, &expr.Lookup{SourceRegister: first, DestRegister: unix.NFT_REG_VERDICT, IsDestRegSet: true, SetName: name})
}

// Between matches a value from low to high.
func (f Field) Between(low, high Value) Term {
	return Concat{f}.term(low.text+"-"+high.text, compare(expr.CmpOpGte, low.data), compare(expr.CmpOpLte, high.data))
}

// FromLocal matches a packet from one of this host's own addresses.
var FromLocal = Term{text: "fib saddr type local", exprs: []expr.Any{
	&expr.Fib{Register: first, FlagSADDR: true, ResultADDRTYPE: true},
	compare(expr.CmpOpEq, word(unix.RTN_LOCAL)),
}}
