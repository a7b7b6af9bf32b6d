//go:build linux

package nft

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// An Edit changes parts of a table that exists, in one transaction. Unlike [Conn.Sync], it
// reads nothing unless asked, so its cost is that of the change. Its calls may come in any order.
type Edit struct {
	conn  Conn
	table Table
	// The stages, in order: nothing is referred to before it is declared, nor removed while it is referred to.
	declare, flush, fill, remove []nfnetlink.Message
	err                          error
}

// Begin starts a transaction on the table.
func (c Conn) Begin(family Family, table string) *Edit {
	return &Edit{conn: c, table: Table{Family: family, Name: table}}
}

// PutChain adds a chain without a hook, or replaces its rules.
func (e *Edit) PutChain(c Chain) {
	e.declare = append(e.declare, e.table.newChain(c))
	e.flush = append(e.flush, e.table.emptyChain(c.Name))
	for _, r := range c.Rules {
		m, err := e.table.newRule(c.Name, r)
		if err != nil {
			e.err = err
		}
		e.fill = append(e.fill, m)
	}
}

// RemoveChain removes a chain that exists.
func (e *Edit) RemoveChain(name string) {
	e.flush = append(e.flush, e.table.emptyChain(name))
	e.remove = append(e.remove, e.table.removeChain(name))
}

// RemoveSet removes a set that exists.
func (e *Edit) RemoveSet(name string) { e.remove = append(e.remove, e.table.removeSet(name)) }

// AddSet makes a set that does not exist. It does not wait for [Edit.Commit]: no packet meets a set
// that no rule names, and so no transaction need hold all the elements of a large table.
func (e *Edit) AddSet(s Set) error {
	batch := []nfnetlink.Message{e.table.newSet(s, 1)}
	for _, m := range e.table.elements(unix.NFT_MSG_NEWSETELEM, s.Name, s.entries()) {
		if len(batch) > 1 {
			if err := e.conn.Socket.Commit(batch); err != nil {
				return err
			}
			batch = nil
		}
		batch = append(batch, m)
	}
	return e.conn.Socket.Commit(batch)
}

// Change replaces some of a set's elements, which must be there. One that is in both lists stays.
func (e *Edit) Change(set string, was, now []Element) {
	if len(was)+len(now) == 0 {
		return
	}
	have := make(map[entry]bool, len(was))
	for _, element := range was {
		have[element.entry()] = true
	}
	e.change(Set{Name: set, Elements: now}, have)
}

// change uses have up.
func (e *Edit) change(s Set, have map[entry]bool) {
	var in []entry
	all := s.entries()
	for _, want := range all {
		if !have[want] {
			in = append(in, want)
		}
		delete(have, want)
	}
	out := slices.Collect(maps.Keys(have))
	if s.interval && len(in)+len(out) > 0 { // the ends of a range go in and out together
		e.flush = append(e.flush, e.table.emptySet(s.Name))
		in, out = all, nil
	}
	for i := range out {
		out[i].data, out[i].then = "", ""
	}
	e.flush = append(e.flush, e.table.elements(unix.NFT_MSG_DELSETELEM, s.Name, out)...)
	e.fill = append(e.fill, e.table.elements(unix.NFT_MSG_NEWSETELEM, s.Name, in)...)
}

// Align reads a set that exists, and changes the elements that differ from these.
func (e *Edit) Align(s Set) error {
	have, err := e.conn.readEntries(&e.table, s.Name)
	if err == nil {
		e.change(s, have)
	}
	return err
}

// Commit applies the changes, all or none, and reports whether there were any.
func (e *Edit) Commit() (changed bool, err error) {
	if e.err != nil {
		return false, e.err
	}
	batch := slices.Concat(e.declare, e.flush, e.fill, e.remove)
	return len(batch) > 0, e.conn.Socket.Commit(batch)
}

// An Inventory is what a table holds, but for the elements of its sets.
type Inventory struct {
	family  Family
	digests map[string][]string
	// Chains and Sets are names.
	Chains, Sets []string
}

// Inventory reads the table that is being edited.
func (e *Edit) Inventory() (Inventory, error) {
	s, err := e.conn.outline(&e.table)
	return Inventory{e.table.Family, s.digests, slices.Collect(maps.Keys(s.hooks)), slices.Collect(maps.Keys(s.sets))}, err
}

// HasRules reports whether the chain's rules are those in the table.
func (i Inventory) HasRules(c Chain) bool {
	return slices.EqualFunc(c.Rules, i.digests[c.Name], func(r Rule, digest string) bool { return r.digest(i.family) == digest })
}

func (t *Table) emptyChain(name string) nfnetlink.Message {
	return t.message(unix.NFT_MSG_DELRULE, 0, "empty chain "+name+" of", attrs{}.Text(unix.NFTA_RULE_CHAIN, name))
}

func (t *Table) removeChain(name string) nfnetlink.Message {
	return t.message(unix.NFT_MSG_DELCHAIN, 0, "remove chain "+name+" of", attrs{}.Text(unix.NFTA_CHAIN_NAME, name))
}

func (t *Table) emptySet(name string) nfnetlink.Message {
	return t.message(unix.NFT_MSG_DELSETELEM, 0, "empty set "+name+" of", attrs{}.Text(unix.NFTA_SET_ELEM_LIST_SET, name))
}

func (t *Table) removeSet(name string) nfnetlink.Message {
	return t.message(unix.NFT_MSG_DELSET, 0, "remove set "+name+" of", attrs{}.Text(unix.NFTA_SET_NAME, name))
}
