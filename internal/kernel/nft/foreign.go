//go:build linux

package nft

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// The families of iptables' tables. We keep no table in them.
const (
	IP  Family = unix.NFPROTO_IPV4
	IP6 Family = unix.NFPROTO_IPV6
)

// TablesOf is the family of iptables' tables for the addresses.
func TablesOf(f cluster.Family) Family { return cluster.Pick(f, IP, IP6) }

// A Place names a chain of another program's, in which we edit single rules.
type Place struct {
	Family       Family
	Table, Chain string
}

func (p Place) String() string { return fmt.Sprintf("%s %s %s", p.Family, p.Table, p.Chain) }

func (p Place) table() *Table { return &Table{Family: p.Family, Name: p.Table} }

// A FoundChain is a chain as the kernel holds it.
type FoundChain struct {
	Place
	// Forwards means that it filters forwarded packets, and Drops that its policy is drop.
	Forwards, Drops bool
}

func foundChain(f Family, a attrs) FoundChain {
	hook, policy := a.Get(unix.NFTA_CHAIN_HOOK).Get(unix.NFTA_HOOK_HOOKNUM), a.Get(unix.NFTA_CHAIN_POLICY)
	return FoundChain{
		Place:    Place{f, a.GetText(unix.NFTA_CHAIN_TABLE), a.GetText(unix.NFTA_CHAIN_NAME)},
		Forwards: len(hook) == 4 && Point(binary.BigEndian.Uint32(hook)) == Forward,
		Drops:    len(policy) == 4 && !lowBit(policy),
	}
}

// Chain returns the chain, or nil if there is none.
func (c Conn) Chain(p Place) (found *FoundChain, err error) {
	ask := p.table().message(unix.NFT_MSG_GETCHAIN, 0, "look up chain "+p.Chain+" of", attrs{}.Text(unix.NFTA_CHAIN_NAME, p.Chain))
	err = c.Socket.Do(ask, func(a attrs) { found = new(foundChain(p.Family, a)) })
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return found, err
}

// Chains lists the chains of all the family's tables.
func (c Conn) Chains(f Family) ([]FoundChain, error) {
	replies, err := c.list(&Table{Family: f}, unix.NFT_MSG_GETCHAIN, "chains", nil)
	var out []FoundChain
	for _, a := range replies {
		out = append(out, foundChain(f, a))
	}
	return out, err
}

// IsOwned reports whether the chain's table is locked to the process that made it.
func (c Conn) IsOwned(p Place) (bool, error) {
	const owner = 2 // NFT_TABLE_F_OWNER
	header, err := c.header(p.table())
	flags := header.Get(unix.NFTA_TABLE_FLAGS)
	return len(flags) == 4 && flags[3]&owner != 0, err
}

// A FoundRule is as much of a rule as we need to know it by.
type FoundRule struct {
	Comment string
	// Jump is the chain that it passes packets to, if any.
	Jump    string
	Accepts bool
	// RefusesAll means that it drops or rejects, and matches on nothing.
	RefusesAll bool

	handle   []byte
	compared [][]byte
}

// Compares reports whether the rule compares anything with the value.
func (r FoundRule) Compares(v Value) bool {
	return slices.ContainsFunc(r.compared, func(data []byte) bool { return bytes.Equal(data, v.data) })
}

// Rules lists the chain's rules. One that does not exist has none.
func (c Conn) Rules(p Place) ([]FoundRule, error) {
	replies, err := c.list(p.table(), unix.NFT_MSG_GETRULE, "chain "+p.Chain, attrs{}.Text(unix.NFTA_RULE_CHAIN, p.Chain))
	var out []FoundRule
	for _, a := range replies {
		if a.GetText(unix.NFTA_RULE_CHAIN) == p.Chain {
			out = append(out, foundRule(a))
		}
	}
	return out, err
}

func foundRule(a attrs) FoundRule {
	r := FoundRule{handle: a.Get(unix.NFTA_RULE_HANDLE)}
	r.Comment, _ = userdata.GetString(a.Get(unix.NFTA_RULE_USERDATA), userdata.TypeComment)
	var matches, refuses bool
	for _, e := range a.Get(unix.NFTA_RULE_EXPRESSIONS).All() {
		data := e.Get(unix.NFTA_EXPR_DATA)
		switch e.GetText(unix.NFTA_EXPR_NAME) {
		case "counter", "log":
		case "reject":
			refuses = true
		case "target":
			refuses = data.GetText(unix.NFTA_TARGET_NAME) == "REJECT"
		case "immediate":
			verdict := data.Get(unix.NFTA_IMMEDIATE_DATA).Get(unix.NFTA_DATA_VERDICT)
			r.Jump = verdict.GetText(unix.NFTA_VERDICT_CHAIN)
			const drop, accept = "\x00\x00\x00\x00", "\x00\x00\x00\x01"
			code := string(verdict.Get(unix.NFTA_VERDICT_CODE))
			refuses, r.Accepts = code == drop, code == accept
		case "match":
			if data.GetText(unix.NFTA_MATCH_NAME) == "comment" { // as iptables writes one
				r.Comment = data.GetText(unix.NFTA_MATCH_INFO)
			} else {
				matches = true
			}
		case "cmp":
			r.compared, matches = append(r.compared, data.Get(unix.NFTA_CMP_DATA).Get(unix.NFTA_DATA_VALUE)), true
		default:
			matches = true
		}
	}
	r.RefusesAll = refuses && !matches
	return r
}

// Solicited matches a reply, or a connection to a mapped port, in a table of iptables.
// That program refuses to list a chain which has nftables' own match for the same.
func Solicited() Term {
	const established, related, dnat = 1 << 1, 1 << 2, 1 << 7
	info := &xt.ConntrackMtinfo3{}
	info.MatchFlags, info.StateMask = uint16(xt.ConntrackState), established|related|dnat
	return action("xt conntrack related,established,dnat", &expr.Match{Name: "conntrack", Rev: 3, Info: info})
}

// Edits are changes to other programs' chains, made in one transaction. The zero Edits is empty.
type Edits struct {
	batch []nfnetlink.Message
	err   error
}

// IsEmpty reports whether there is nothing to do.
func (e *Edits) IsEmpty() bool { return len(e.batch) == 0 }

// AddChain makes the chain and its table, unless they exist.
func (e *Edits) AddChain(p Place, hook *Hook) {
	a := attrs{}.Text(unix.NFTA_CHAIN_NAME, p.Chain)
	if hook != nil { // without a policy, which would replace one that has just been set
		a = a.Nest(unix.NFTA_CHAIN_HOOK, hook.encode()).Text(unix.NFTA_CHAIN_TYPE, string(hook.Type))
	}
	e.batch = append(e.batch, p.table().message(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, "add", nil),
		p.table().message(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, "add chain "+p.Chain+" to", a))
}

// RemoveChain removes the chain with its rules. Nothing may jump to it by then.
func (e *Edits) RemoveChain(p Place) {
	d := diff{table: p.table()}
	d.removeChain(p.Chain)
	e.batch = slices.Concat(e.batch, d.flush, d.remove)
}

// Remove removes a rule of the chain.
func (e *Edits) Remove(p Place, r FoundRule) {
	e.batch = append(e.batch, p.table().message(unix.NFT_MSG_DELRULE, 0, "remove a rule from chain "+p.Chain+" of",
		attrs{}.Text(unix.NFTA_RULE_CHAIN, p.Chain).Bytes(unix.NFTA_RULE_HANDLE, r.handle)))
}

// Prepend puts the rule first in the chain.
func (e *Edits) Prepend(p Place, r Rule, mark string) { e.add(p, r, mark, 0, nil) }

// Insert puts the rule before another, or last if that is nil.
func (e *Edits) Insert(p Place, r Rule, mark string, before *FoundRule) {
	if before == nil {
		e.add(p, r, mark, unix.NLM_F_APPEND, nil)
	} else {
		e.add(p, r, mark, 0, attrs{}.Bytes(unix.NFTA_RULE_POSITION, before.handle))
	}
}

func (e *Edits) add(p Place, r Rule, mark string, flags uint16, position attrs) {
	m, err := p.table().commentedRule(p.Chain, r, r.Comment(p.Family, mark))
	m.Flags, m.Attrs = unix.NLM_F_CREATE|flags, append(m.Attrs, position...)
	e.batch, e.err = append(e.batch, m), errors.Join(e.err, err)
}

// Comment is what the rule has in another program's chain: the mark, and its digest.
func (r Rule) Comment(f Family, mark string) string { return mark + ":" + r.digest(f) }

// Edit makes the edits that gather asks for. The chains' owners may change them
// between our reading and our writing, so it may gather more than once.
func (c Conn) Edit(gather func(*Edits) error) (err error) {
	const attempts = 3
	for range attempts {
		var e Edits
		if err := errors.Join(gather(&e), e.err); err != nil {
			return err
		}
		if err = c.Socket.Commit(e.batch); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return err
}
