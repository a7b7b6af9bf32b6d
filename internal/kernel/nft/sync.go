//go:build linux

package nft

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// A Conn speaks nftables over a socket that its caller opens and closes.
type Conn struct{ Socket *nfnetlink.Socket }

// Apply makes the tables of the calling thread's network namespace match these.
func Apply(tables ...Table) error {
	socket, err := nfnetlink.Open()
	if err != nil {
		return err
	}
	_, err = Conn{socket}.Sync(tables...)
	return errors.Join(err, socket.Close())
}

// Sync makes the kernel's tables match these in one transaction, and says what
// it changed. What already matches is not rewritten.
func (c Conn) Sync(tables ...Table) (changes []string, err error) {
	var batch []nfnetlink.Message
	for _, t := range tables {
		have, err := c.read(&t)
		if err != nil {
			return nil, err
		}
		d := diff{table: &t, have: have}
		if err := d.compute(); err != nil {
			return nil, err
		}
		batch = slices.Concat(batch, d.flush, d.remove, d.declare, d.fill)
		changes = append(changes, d.changes...)
	}
	if err := c.Socket.Commit(batch); err != nil {
		return nil, err
	}
	return changes, nil
}

// A diff holds requests in four stages, so that nothing is removed while a
// rule refers to it, nor referred to before it is declared.
type diff struct {
	table                        *Table
	have                         snapshot
	flush, remove, declare, fill []nfnetlink.Message
	changes                      []string
}

func (d *diff) note(what string) {
	d.changes = append(d.changes, fmt.Sprintf("%s nftables table %s %s", what, d.table.Family, d.table.Name))
}

func (d *diff) compute() error {
	t := d.table
	if len(t.Chains) == 0 {
		if d.have.exists {
			d.remove = append(d.remove, t.message(unix.NFT_MSG_DELTABLE, 0, "remove", nil))
			d.note("removed")
		}
		return nil
	}
	if d.have.dormant {
		// The kernel refuses to wake a table and change its hooks at once; a dormant one sees no packets.
		d.remove = append(d.remove, t.message(unix.NFT_MSG_DELTABLE, 0, "remove", nil))
		d.have = snapshot{}
	}
	if !d.have.exists {
		d.declare = append(d.declare, t.message(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, "add", nil))
	}
	d.sets()
	if err := d.chains(); err != nil {
		return err
	}
	if !d.have.exists {
		d.changes = nil
		d.note("added")
	}
	return nil
}

func (d *diff) sets() {
	t := d.table
	for i, s := range t.Sets {
		have, exists := d.have.sets[s.Name]
		delete(d.have.sets, s.Name)
		entries, want := s.wanted(have)
		switch {
		case !exists:
			d.declare = append(d.declare, t.newSet(s, uint32(i+1)))
		case maps.Equal(have, want):
			continue
		default:
			d.flush = append(d.flush, t.emptySet(s.Name))
		}
		d.fill = append(d.fill, t.elements(unix.NFT_MSG_NEWSETELEM, s.Name, entries)...)
		d.note("wrote set " + s.Name + " of")
	}
	for _, name := range slices.Sorted(maps.Keys(d.have.sets)) {
		d.remove = append(d.remove, t.removeSet(name))
		d.note("removed set " + name + " of")
	}
}

func (d *diff) chains() error {
	t := d.table
	for _, c := range t.Chains {
		hook, exists := d.have.hooks[c.Name]
		delete(d.have.hooks, c.Name)
		digests := make([]string, len(c.Rules))
		for i, r := range c.Rules {
			digests[i] = r.digest(t.Family)
		}
		switch {
		case !exists:
			d.declare = append(d.declare, t.newChain(c))
		case !bytes.Equal(hook, c.Hook.encode()):
			d.removeChain(c.Name)
			d.declare = append(d.declare, t.newChain(c))
		case slices.Contains(d.have.dropping, c.Name):
			d.emptyChain(c.Name)
			d.declare = append(d.declare, t.newChain(c)) // for one that exists, this sets the policy
		case slices.Equal(digests, d.have.digests[c.Name]):
			continue
		default:
			// Empty the chain and keep it. Removing one unregisters its hook,
			// which drops packets that other programs have queued.
			d.emptyChain(c.Name)
		}
		for _, r := range c.Rules {
			m, err := t.newRule(c.Name, r)
			if err != nil {
				return err
			}
			d.fill = append(d.fill, m)
		}
		d.note("wrote chain " + c.Name + " of")
	}
	for _, name := range slices.Sorted(maps.Keys(d.have.hooks)) {
		d.removeChain(name)
		d.note("removed chain " + name + " of")
	}
	return nil
}

func (d *diff) emptyChain(name string) {
	d.flush = append(d.flush, d.table.emptyChain(name))
}

func (d *diff) removeChain(name string) {
	d.emptyChain(name)
	d.remove = append(d.remove, d.table.removeChain(name))
}
