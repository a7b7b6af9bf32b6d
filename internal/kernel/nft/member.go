//go:build linux

package nft

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// A Member is an element with the place of its set.
type Member struct {
	Family     Family
	Table, Set string
	Element
}

// messages puts neighboring members of one set in one request.
func messages(kind uint8, members ...Member) []nfnetlink.Message {
	var batch []nfnetlink.Message
	var entries []entry
	for i, m := range members {
		e := m.entry()
		if kind != unix.NFT_MSG_NEWSETELEM {
			e.data = ""
		}
		entries = append(entries, e)
		if rest := members[i+1:]; len(rest) == 0 || rest[0].Family != m.Family || rest[0].Table != m.Table || rest[0].Set != m.Set {
			table := &Table{Family: m.Family, Name: m.Table}
			batch, entries = append(batch, table.elements(kind, m.Set, entries)...), nil
		}
	}
	return batch
}

func (c Conn) commitMembers(kind uint8, members ...Member) error {
	return c.Socket.Commit(messages(kind, members...))
}

// Add adds all the members or none. One that is there already is no error,
// unless its key is mapped to other data.
func (c Conn) Add(members []Member) error {
	return c.commitMembers(unix.NFT_MSG_NEWSETELEM, members...)
}

// Has reports whether the member's set exists and holds its key.
func (c Conn) Has(m Member) (bool, error) {
	err := c.Socket.Do(messages(unix.NFT_MSG_GETSETELEM, m)[0], nil)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

// Delete removes those of the members that exist. The kernel goes by the key
// alone, so the caller must know that a map's key is still its own.
func (c Conn) Delete(members []Member) error {
	err := c.commitMembers(unix.NFT_MSG_DELSETELEM, members...)
	if !errors.Is(err, unix.ENOENT) {
		return err
	}
	// A failed transaction is slow and a look-up is not, so ask rather than try each.
	var present []Member
	for _, m := range members {
		if has, err := c.Has(m); err != nil {
			return err
		} else if has {
			present = append(present, m)
		}
	}
	return c.commitMembers(unix.NFT_MSG_DELSETELEM, present...)
}
