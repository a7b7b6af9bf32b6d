//go:build linux

package nft

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
)

// Inspect reads every program's IP tables. It lists all their chains, and reads the rules of
// those for which root holds and of all that they lead to, since kube-proxy can have 100,000 others.
func (c Conn) Inspect(root func(*netfilter.Chain) bool) (tables []*netfilter.Table, _ error) {
	for _, family := range []Family{IP, IP6, Inet} {
		replies, err := c.list(&Table{Family: family}, unix.NFT_MSG_GETCHAIN, "chains", nil)
		if err != nil {
			return nil, err
		}
		byTable := map[string][]attrs{}
		for _, a := range replies {
			name := a.GetText(unix.NFTA_CHAIN_TABLE)
			byTable[name] = append(byTable[name], a)
		}
		for _, name := range slices.Sorted(maps.Keys(byTable)) {
			in := inspector{Conn: c, table: &Table{Family: family, Name: name}, unread: map[string]*netfilter.Chain{}, sets: map[string][]member{}}
			if header, err := c.header(in.table); err != nil {
				return nil, err
			} else if dormant := lowBit(header.Get(unix.NFTA_TABLE_FLAGS)); dormant {
				continue
			}
			found := in.outline(byTable[name])
			for _, chain := range found.Chains {
				if root(chain) {
					in.follow(chain.Name)
				}
			}
			if in.err != nil {
				return nil, in.err
			}
			tables = append(tables, found)
		}
	}
	return tables, nil
}

// An inspector reads one table, and keeps its first error.
type inspector struct {
	Conn
	table  *Table
	unread map[string]*netfilter.Chain
	sets   map[string][]member
	err    error
}

func number(a attrs) int {
	if len(a) != 4 {
		return 0
	}
	return int(int32(binary.BigEndian.Uint32(a)))
}

func (in *inspector) outline(chains []attrs) *netfilter.Table {
	t := &netfilter.Table{Name: in.table.Name, Family: map[Family]cluster.Family{IP: cluster.IPv4, IP6: cluster.IPv6}[in.table.Family]}
	for _, a := range chains {
		found := foundChain(in.table.Family, a)
		chain := &netfilter.Chain{Table: t, Name: found.Chain}
		if hook := a.Get(unix.NFTA_CHAIN_HOOK); hook != nil {
			chain.Base = &netfilter.Base{
				Hook: netfilter.Hook(number(hook.Get(unix.NFTA_HOOK_HOOKNUM))), Priority: number(hook.Get(unix.NFTA_HOOK_PRIORITY)),
				NAT: a.GetText(unix.NFTA_CHAIN_TYPE) == string(NAT), Drops: found.Drops,
			}
		}
		t.Chains, in.unread[chain.Name] = append(t.Chains, chain), chain
	}
	return t
}

func (in *inspector) follow(name string) {
	chain := in.unread[name]
	if chain == nil {
		return
	}
	delete(in.unread, name)
	replies, err := in.list(in.table, unix.NFT_MSG_GETRULE, "chain "+name, attrs{}.Text(unix.NFTA_RULE_CHAIN, name))
	in.err = cmp.Or(in.err, err)
	for i, a := range slices.DeleteFunc(replies, func(a attrs) bool { return a.GetText(unix.NFTA_RULE_CHAIN) != name }) {
		chain.Rules = append(chain.Rules, in.decode(&netfilter.Rule{Chain: chain, Number: i + 1}, a)...)
	}
	for _, r := range chain.Rules {
		in.follow(r.Target)
	}
}

// A member is a set's element or interval, with its verdict if the set maps to those.
type member struct {
	netfilter.Span
	verdict attrs
}

func (in *inspector) members(set string) []member {
	if known, ok := in.sets[set]; ok {
		return known
	}
	var header attrs
	err := in.Socket.Do(in.table.message(unix.NFT_MSG_GETSET, 0, "look up set "+set+" of", attrs{}.Text(unix.NFTA_SET_NAME, set)),
		func(a attrs) { header = bytes.Clone(a) })
	pages, errList := in.list(in.table, unix.NFT_MSG_GETSETELEM, "set "+set, attrs{}.Text(unix.NFTA_SET_ELEM_LIST_SET, set))
	in.err = cmp.Or(in.err, err, errList)
	var elements []attrs
	for _, page := range pages {
		for _, e := range page.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			elements = append(elements, e)
		}
	}
	in.sets[set] = membersOf(elements, number(header.Get(unix.NFTA_SET_FLAGS))&unix.NFT_SET_INTERVAL != 0)
	return in.sets[set]
}

// membersOf pairs the elements of an interval set, where each start runs up to the next element.
func membersOf(elements []attrs, intervals bool) (members []member) {
	key := func(e attrs) []byte { return e.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE) }
	ends := func(e attrs) int { return number(e.Get(unix.NFTA_SET_ELEM_FLAGS)) & unix.NFT_SET_ELEM_INTERVAL_END }
	slices.SortFunc(elements, func(a, b attrs) int { return cmp.Or(bytes.Compare(key(a), key(b)), ends(b)-ends(a)) })
	var catchAll []member
	for i, e := range elements {
		m := member{netfilter.Span{First: key(e), Last: key(e)}, e.Get(unix.NFTA_SET_ELEM_DATA).Get(unix.NFTA_DATA_VERDICT)}
		switch {
		case ends(e) != 0:
			continue
		case key(e) == nil: // an empty span holds everything
			catchAll = append(catchAll, m)
			continue
		case intervals && i+1 < len(elements):
			m.Last = before(key(elements[i+1]))
		case intervals:
			m.Last = bytes.Repeat([]byte{0xff}, len(m.First))
		}
		members = append(members, m)
	}
	return append(members, catchAll...)
}

func before(value []byte) []byte {
	value = bytes.Clone(value)
	for i := range slices.Backward(value) {
		if value[i]--; value[i] != 0xff {
			break
		}
	}
	return value
}
