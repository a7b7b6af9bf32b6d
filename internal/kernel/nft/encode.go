//go:build linux

package nft

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// Expressions are encoded by google/nftables. The messages around them are
// ours, since its own overflow on long element lists and ask for an
// acknowledgement each, which overruns the socket after a successful commit.

type attrs = nfnetlink.Attrs

// message starts a request about the table. Every kind names it in attribute 1.
func (t *Table) message(kind uint8, flags uint16, about string, rest attrs) nfnetlink.Message {
	return nfnetlink.Message{
		Subsystem: unix.NFNL_SUBSYS_NFTABLES, Type: kind, Flags: flags, Family: uint8(t.Family),
		Attrs: append(attrs{}.Text(unix.NFTA_TABLE_NAME, t.Name), rest...),
		About: fmt.Sprintf("%s nftables table %s %s", about, t.Family, t.Name),
	}
}

func (t *Table) newChain(c Chain) nfnetlink.Message {
	a := attrs{}.Text(unix.NFTA_CHAIN_NAME, c.Name)
	if h := c.Hook; h != nil {
		const accept = 1
		a = a.Nest(unix.NFTA_CHAIN_HOOK, h.encode()).
			Text(unix.NFTA_CHAIN_TYPE, string(h.Type)).Uint32(unix.NFTA_CHAIN_POLICY, accept)
	}
	return t.message(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, "add chain "+c.Name+" to", a)
}

func (h *Hook) encode() attrs {
	if h == nil {
		return nil
	}
	return attrs{}.Uint32(unix.NFTA_HOOK_HOOKNUM, uint32(h.Point)).Uint32(unix.NFTA_HOOK_PRIORITY, uint32(h.Priority))
}

func (t *Table) newRule(chain string, r Rule) (nfnetlink.Message, error) {
	return t.commentedRule(chain, r, r.digest(t.Family))
}

func (t *Table) commentedRule(chain string, r Rule, comment string) (nfnetlink.Message, error) {
	var list attrs
	for _, term := range r.complete(t.Family) {
		for _, e := range term.exprs {
			data, err := t.encodeExpr(e)
			if err != nil {
				return nfnetlink.Message{}, fmt.Errorf("encode rule %q: %w", r.text(t.Family), err)
			}
			list = list.Nest(unix.NFTA_LIST_ELEM, data)
		}
	}
	a := attrs{}.Text(unix.NFTA_RULE_CHAIN, chain).Nest(unix.NFTA_RULE_EXPRESSIONS, list).
		Bytes(unix.NFTA_RULE_USERDATA, userdata.AppendString(nil, userdata.TypeComment, comment))
	about := fmt.Sprintf("add rule `%s` to", r.text(t.Family))
	return t.message(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND, about, a), nil
}

func (t *Table) encodeExpr(e expr.Any) ([]byte, error) {
	// The library gives a direction four bytes, and the kernel logs a complaint: it has one.
	if ct, ok := e.(*expr.Ct); ok && ct.Key == expr.CtKeyPROTODST {
		data := attrs{}.Uint32(unix.NFTA_CT_KEY, uint32(ct.Key)).Uint32(unix.NFTA_CT_DREG, ct.Register).
			Bytes(unix.NFTA_CT_DIRECTION, []byte{byte(ct.Direction)})
		return attrs{}.Text(unix.NFTA_EXPR_NAME, "ct").Nest(unix.NFTA_EXPR_DATA, data), nil
	}
	if masq, ok := e.(*expr.Masq); ok && masq.ToPorts && masq.FullyRandom {
		return encodeMasq(masq), nil
	}
	return expr.Marshal(byte(t.Family), e)
}

func (t *Table) newSet(s Set, id uint32) nfnetlink.Message {
	keyType, keySize := concatTypes(s.Key)
	a := attrs{}.Text(unix.NFTA_SET_NAME, s.Name).Uint32(unix.NFTA_SET_ID, id).
		Uint32(unix.NFTA_SET_KEY_TYPE, keyType).Uint32(unix.NFTA_SET_KEY_LEN, keySize)
	switch {
	case s.Capacity != 0:
		a = a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_EVAL).
			Nest(unix.NFTA_SET_DESC, attrs{}.Uint32(unix.NFTA_SET_DESC_SIZE, s.Capacity))
	case s.interval:
		a = a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_INTERVAL)
	case s.Data != nil:
		dataType, dataSize := concatTypes(s.Data)
		a = a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP).
			Uint32(unix.NFTA_SET_DATA_TYPE, dataType).Uint32(unix.NFTA_SET_DATA_LEN, dataSize)
	}
	if notes := s.notes(); notes != nil {
		a = a.Bytes(unix.NFTA_SET_USERDATA, notes)
	}
	return t.message(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, "add set "+s.Name+" to", a)
}

// notes tell the nft program how to print the set's keys.
func (s Set) notes() []byte {
	const hostOrder = 1
	if len(s.Key) == 1 && s.Key[0] == LinkType {
		return userdata.AppendUint32(nil, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, hostOrder)
	}
	if !s.holdsTargets() {
		return nil
	}
	// The key as the expression `iifname . @th,64,128`, in the numbering of nft's own enums.
	const meta, payload, concat, transport = 9, 7, 13, 3
	numbers := func(ns ...uint32) (data []byte) {
		for i, n := range ns {
			data = userdata.AppendUint32(data, userdata.Type(i), n)
		}
		return data
	}
	expression := func(kind uint32, data []byte) []byte { return userdata.Append(numbers(kind), 1, data) }
	parts := userdata.Append(nil, 0, expression(meta, numbers(unix.NFT_META_IIFNAME)))
	parts = userdata.Append(parts, 1, expression(payload, numbers(0, 0, transport, 64, 128)))
	return userdata.Append(numbers(0), userdata.NFTNL_UDATA_SET_KEY_TYPEOF, expression(concat, parts))
}

// An entry is an element as the kernel holds it.
type entry struct {
	key, data string
	then      Verdict
	end       bool // the first address after a range
}

func (e Element) entry() entry {
	return entry{key: string(concatValues(e.Key)), data: string(concatValues(e.Data)), then: e.Then}
}

func (s Set) entries() []entry {
	var out []entry
	for _, e := range s.Elements {
		out = append(out, e.entry())
	}
	for _, r := range s.ranges {
		out = append(out, entry{key: string(r.From().AsSlice())})
		if after := r.To().Next(); after.IsValid() {
			out = append(out, entry{key: string(after.AsSlice()), end: true})
		}
	}
	return out
}

// wanted returns what the set should hold, given what it has, as a list and as a set.
func (s Set) wanted(have map[entry]bool) ([]entry, map[entry]bool) {
	entries := s.entries()
	want := make(map[entry]bool, len(entries))
	for _, e := range entries {
		want[e] = true
	}
	for _, v := range s.Spared {
		for e := range have {
			if e.mentions(v) && !slices.ContainsFunc(entries, func(other entry) bool { return other.key == e.key }) {
				entries, want[e] = append(entries, e), true
			}
		}
	}
	return entries, want
}

// mentions looks only where a value can start: each is padded to whole registers.
func (e entry) mentions(v Value) bool {
	const register = 4
	for all := e.key + e.data; len(all) >= register; all = all[register:] {
		if strings.HasPrefix(all, string(v.data)) {
			return true
		}
	}
	return false
}

func (e entry) encode() attrs {
	a := attrs{}.Nest(unix.NFTA_SET_ELEM_KEY, attrs{}.Bytes(unix.NFTA_DATA_VALUE, []byte(e.key)))
	if e.data != "" {
		a = a.Nest(unix.NFTA_SET_ELEM_DATA, attrs{}.Bytes(unix.NFTA_DATA_VALUE, []byte(e.data)))
	}
	if e.then != "" {
		a = a.Nest(unix.NFTA_SET_ELEM_DATA, attrs{}.Nest(unix.NFTA_DATA_VERDICT, e.then.encode()))
	}
	if e.end {
		a = a.Uint32(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END)
	}
	return a
}

// elements adds, deletes or looks up entries, in as many messages as their size needs.
func (t *Table) elements(kind uint8, set string, entries []entry) []nfnetlink.Message {
	flags, about := uint16(unix.NLM_F_CREATE), "add to set "+set+" of"
	switch kind {
	case unix.NFT_MSG_DELSETELEM:
		flags, about = 0, "delete from set "+set+" of"
	case unix.NFT_MSG_GETSETELEM:
		flags, about = 0, "look in set "+set+" of"
	}
	const largestEntry = 256
	var out []nfnetlink.Message
	var list attrs
	for i, e := range entries {
		list = list.Nest(unix.NFTA_LIST_ELEM, e.encode())
		if len(list) > nfnetlink.MaxAttr-largestEntry || i == len(entries)-1 {
			a := attrs{}.Text(unix.NFTA_SET_ELEM_LIST_SET, set).Nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS, list)
			out, list = append(out, t.message(kind, flags, about, a)), nil
		}
	}
	return out
}
