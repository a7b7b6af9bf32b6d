//go:build linux

package nft

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
)

// A decoder turns one rule's expressions into the model's matches and verdict.
type decoder struct {
	*inspector
	rule *netfilter.Rule
	// loaded is what the first register holds. A load into another makes a concatenation, which is not understood.
	loaded netfilter.Match
	// constant is the last value put in the first register, where NAT finds its address.
	constant []byte
	// entries are the rules that stand for a verdict map.
	entries []*netfilter.Rule
}

func (in *inspector) decode(r *netfilter.Rule, a attrs) []*netfilter.Rule {
	if handle := a.Get(unix.NFTA_RULE_HANDLE); len(handle) == 8 {
		r.Handle = binary.BigEndian.Uint64(handle)
	}
	r.Comment = foundRule(a).Comment
	d := decoder{inspector: in, rule: r}
	for _, e := range a.Get(unix.NFTA_RULE_EXPRESSIONS).All() {
		d.expression(e.GetText(unix.NFTA_EXPR_NAME), e.Get(unix.NFTA_EXPR_DATA))
	}
	return append(d.entries, r)
}

var (
	metaFields = map[int]netfilter.Field{
		unix.NFT_META_IIFNAME: netfilter.InLink, unix.NFT_META_OIFNAME: netfilter.OutLink,
		unix.NFT_META_IIF: netfilter.InIndex, unix.NFT_META_OIF: netfilter.OutIndex, unix.NFT_META_MARK: netfilter.Mark,
		unix.NFT_META_NFPROTO: netfilter.Family, unix.NFT_META_PROTOCOL: netfilter.EtherType, unix.NFT_META_L4PROTO: netfilter.Protocol,
	}
	ctFields = map[int]netfilter.Field{unix.NFT_CT_STATE: netfilter.State, unix.NFT_CT_STATUS: netfilter.Status}
	// By their offsets in the headers.
	ipv4Fields = map[int]netfilter.Field{9: netfilter.Protocol, 12: netfilter.Source, 16: netfilter.Dest}
	ipv6Fields = map[int]netfilter.Field{6: netfilter.Protocol, 8: netfilter.Source, 24: netfilter.Dest}
)

func isFirst(register attrs) bool {
	return number(register) == unix.NFT_REG_1 || number(register) == unix.NFT_REG32_00
}

func (d *decoder) load(register attrs, field netfilter.Field, name string) {
	switch {
	case register == nil: // it sets the field
	case isFirst(register):
		d.loaded = netfilter.Match{Field: cmp.Or(field, netfilter.Field(name)), Opaque: field == ""}
	default:
		d.loaded.Opaque = true
	}
}

func (d *decoder) match(spans []netfilter.Span, not bool) netfilter.Match {
	m := d.loaded
	m.Spans, m.Not = spans, not
	return m
}

func (d *decoder) expression(name string, data attrs) {
	r := d.rule
	value := func(kind uint16) []byte { return data.Get(kind).Get(unix.NFTA_DATA_VALUE) }
	get := func(kind uint16) int { return number(data.Get(kind)) }
	switch name {
	case "counter", "log", "notrack", "flow_offload", "dynset", "last":
	case "objref":
		const counter = 1 // a quota or a limit may stop the rule
		if get(unix.NFTA_OBJREF_IMM_TYPE) != counter {
			r.Matches = append(r.Matches, netfilter.Unknown(name))
		}
	case "meta":
		d.load(data.Get(unix.NFTA_META_DREG), metaFields[get(unix.NFTA_META_KEY)], name)
	case "ct":
		d.load(data.Get(unix.NFTA_CT_DREG), ctFields[get(unix.NFTA_CT_KEY)], name)
	case "payload":
		d.load(data.Get(unix.NFTA_PAYLOAD_DREG), d.header(get(unix.NFTA_PAYLOAD_BASE), get(unix.NFTA_PAYLOAD_OFFSET)), name)
	case "fib":
		d.load(data.Get(unix.NFTA_FIB_DREG), map[int]netfilter.Field{unix.NFT_FIB_RESULT_ADDRTYPE: netfilter.AddressType}[get(unix.NFTA_FIB_RESULT)], name)
	case "bitwise":
		d.loaded.Opaque = d.loaded.Opaque || d.loaded.Mask != nil || value(unix.NFTA_BITWISE_MASK) == nil || len(bytes.Trim(value(unix.NFTA_BITWISE_XOR), "\x00")) > 0
		d.loaded.Mask = value(unix.NFTA_BITWISE_MASK)
	case "cmp":
		r.Matches = append(r.Matches, d.compare(get(unix.NFTA_CMP_OP), value(unix.NFTA_CMP_DATA)))
	case "range":
		span := netfilter.Span{First: value(unix.NFTA_RANGE_FROM_DATA), Last: value(unix.NFTA_RANGE_TO_DATA)}
		r.Matches = append(r.Matches, d.match([]netfilter.Span{span}, get(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ))
	case "lookup":
		d.lookup(data)
	case "immediate":
		if verdict := data.Get(unix.NFTA_IMMEDIATE_DATA).Get(unix.NFTA_DATA_VERDICT); verdict != nil {
			setVerdict(r, verdict)
		} else if isFirst(data.Get(unix.NFTA_IMMEDIATE_DREG)) {
			d.constant = value(unix.NFTA_IMMEDIATE_DATA)
		}
	case "nat":
		r.Verdict, r.To = map[int]netfilter.Verdict{unix.NFT_NAT_SNAT: netfilter.SNAT, unix.NFT_NAT_DNAT: netfilter.DNAT}[get(unix.NFTA_NAT_TYPE)], d.constant
		if d.constant == nil && d.loaded.Field == netfilter.Source && !d.loaded.Opaque && r.Verdict == netfilter.SNAT {
			r.Verdict = netfilter.KeepSource
		}
	case "masq", "reject", "queue":
		r.Verdict = map[string]netfilter.Verdict{"masq": netfilter.Masquerade, "reject": netfilter.Reject, "queue": netfilter.Queue}[name]
	case "match":
		r.AddExtension(data.GetText(unix.NFTA_MATCH_NAME), get(unix.NFTA_MATCH_REV), data.Get(unix.NFTA_MATCH_INFO))
	case "target":
		r.SetTarget(data.GetText(unix.NFTA_TARGET_NAME), get(unix.NFTA_TARGET_REV), data.Get(unix.NFTA_TARGET_INFO))
	default: // it may stop the rule, or load a register
		r.Matches, d.loaded = append(r.Matches, netfilter.Unknown(name)), netfilter.Unknown(name)
	}
}

func (d *decoder) header(base, offset int) netfilter.Field {
	switch f := d.rule.Family(); {
	case base == unix.NFT_PAYLOAD_NETWORK_HEADER && f != "":
		return cluster.Pick(f, ipv4Fields, ipv6Fields)[offset]
	case base == unix.NFT_PAYLOAD_TRANSPORT_HEADER && offset == 2:
		return netfilter.DestPort
	case base == unix.NFT_PAYLOAD_TRANSPORT_HEADER && offset == 13:
		return netfilter.TCPFlags
	default:
		return ""
	}
}

func (d *decoder) compare(op int, value []byte) netfilter.Match {
	upTo := []netfilter.Span{{First: make([]byte, len(value)), Last: value}}
	from := []netfilter.Span{{First: value, Last: bytes.Repeat([]byte{0xff}, len(value))}}
	switch op {
	case unix.NFT_CMP_LTE, unix.NFT_CMP_GT:
		return d.match(upTo, op == unix.NFT_CMP_GT)
	case unix.NFT_CMP_GTE, unix.NFT_CMP_LT:
		return d.match(from, op == unix.NFT_CMP_LT)
	default:
		return d.match(netfilter.Just(value), op == unix.NFT_CMP_NEQ)
	}
}

func (d *decoder) lookup(data attrs) {
	r, set, into := d.rule, data.GetText(unix.NFTA_LOOKUP_SET), data.Get(unix.NFTA_LOOKUP_DREG)
	if into != nil && number(into) == unix.NFT_REG_VERDICT {
		for _, m := range d.members(set) {
			entry := *r
			entry.Matches = append(slices.Clip(r.Matches), d.match([]netfilter.Span{m.Span}, false))
			setVerdict(&entry, m.verdict)
			d.entries = append(d.entries, &entry)
		}
		return
	}
	var spans []netfilter.Span
	if !d.loaded.Opaque {
		for _, m := range d.members(set) {
			spans = append(spans, m.Span)
		}
	}
	r.Matches = append(r.Matches, d.match(spans, number(data.Get(unix.NFTA_LOOKUP_FLAGS))&unix.NFT_LOOKUP_F_INV != 0))
	d.load(into, "", "map")
}

func setVerdict(r *netfilter.Rule, verdict attrs) {
	const drop, accept = 0, 1
	r.Verdict = map[int]netfilter.Verdict{
		drop: netfilter.Drop, accept: netfilter.Accept, unix.NFT_RETURN: netfilter.Return, unix.NFT_JUMP: netfilter.Jump, unix.NFT_GOTO: netfilter.Goto,
	}[number(verdict.Get(unix.NFTA_VERDICT_CODE))]
	r.Target = verdict.GetText(unix.NFTA_VERDICT_CHAIN)
}
