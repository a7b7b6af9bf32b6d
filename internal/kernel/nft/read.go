//go:build linux

package nft

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// list returns the replies to a dump, asking again if another program's commit interrupts it.
func (c Conn) list(t *Table, kind uint8, what string, filter attrs) ([]attrs, error) {
	const attempts = 10
	var err error
	for range attempts {
		var replies []attrs
		err = c.Socket.Do(t.message(kind, unix.NLM_F_DUMP, "list "+what+" of", filter), func(a attrs) {
			if a.GetText(unix.NFTA_TABLE_NAME) == t.Name || t.Name == "" { // some dumps ignore the filter
				replies = append(replies, bytes.Clone(a))
			}
		})
		if !errors.Is(err, nfnetlink.ErrInterrupted) {
			return replies, err
		}
	}
	return nil, err
}

// header returns the kernel's record of the table, or nil if it has none.
func (c Conn) header(t *Table) (attrs, error) {
	var found attrs
	err := c.Socket.Do(t.message(unix.NFT_MSG_GETTABLE, 0, "look up", nil), func(a attrs) { found = bytes.Clone(a) })
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return found, err
}

// Stamp identifies what the kernel holds under the tables' names, but for set
// elements. It changes with a chain's policy, when a table or rule is added or removed,
// and also when it is put back from a saved ruleset, since the kernel never reuses a handle.
func (c Conn) Stamp(tables ...Table) (string, error) {
	const tableHandle = 4 // NFTA_TABLE_HANDLE
	sum := sha256.New()
	for _, t := range tables {
		header, err := c.header(&t)
		if err != nil {
			return "", err
		}
		if header == nil {
			continue
		}
		sum.Write(header.Get(tableHandle))
		sum.Write(header.Get(unix.NFTA_TABLE_FLAGS))
		chains, rules, err := c.chains(&t)
		if err != nil {
			return "", err
		}
		for _, a := range chains {
			if chain := foundChain(t.Family, a); chain.Drops {
				sum.Write([]byte(chain.Chain))
			}
		}
		for _, r := range rules {
			sum.Write(r.Get(unix.NFTA_RULE_HANDLE))
			sum.Write(r.Get(unix.NFTA_RULE_USERDATA))
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16]), nil
}

// A snapshot is a table as the kernel holds it.
type snapshot struct {
	exists, dormant bool
	hooks           map[string]attrs    // by chain; empty for one without a hook
	dropping        []string            // the chains whose policy is drop
	digests         map[string][]string // of each chain's rules
	sets            map[string]map[entry]bool
}

// Exists reports whether the kernel has a table of that name.
func (c Conn) Exists(t Table) (bool, error) {
	header, err := c.header(&t)
	return header != nil, err
}

// chains lists the table's chains and their rules. A guest's rules, which may be many, are not asked for.
func (c Conn) chains(t *Table) (chains, rules []attrs, err error) {
	if chains, err = c.list(t, unix.NFT_MSG_GETCHAIN, "chains", nil); err != nil {
		return nil, nil, err
	}
	if t.Guest == "" {
		rules, err = c.list(t, unix.NFT_MSG_GETRULE, "rules", nil)
		return chains, rules, err
	}
	chains = slices.DeleteFunc(chains, func(a attrs) bool { return t.isGuests(a.GetText(unix.NFTA_CHAIN_NAME)) })
	for _, chain := range chains {
		more, err := c.list(t, unix.NFT_MSG_GETRULE, "rules", attrs{}.Text(unix.NFTA_RULE_CHAIN, chain.GetText(unix.NFTA_CHAIN_NAME)))
		if err != nil {
			return nil, nil, err
		}
		rules = append(rules, more...)
	}
	return chains, rules, nil
}

func (c Conn) read(t *Table) (snapshot, error) {
	s, err := c.outline(t)
	if err != nil {
		return s, err
	}
	for name := range s.sets {
		i := slices.IndexFunc(t.Sets, func(want Set) bool { return want.Name == name })
		switch {
		case t.isGuests(name) && i < 0:
			delete(s.sets, name)
		case t.isGuests(name) || i >= 0 && t.Sets[i].Capacity != 0:
		default:
			if s.sets[name], err = c.readEntries(t, name); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// outline reads all but the sets' elements.
func (c Conn) outline(t *Table) (snapshot, error) {
	s := snapshot{hooks: map[string]attrs{}, digests: map[string][]string{}, sets: map[string]map[entry]bool{}}
	header, err := c.header(t)
	if header == nil {
		return s, err
	}
	s.exists = true
	s.dormant = lowBit(header.Get(unix.NFTA_TABLE_FLAGS))
	chains, rules, err := c.chains(t)
	if err != nil {
		return s, err
	}
	for _, chain := range chains {
		s.hooks[chain.GetText(unix.NFTA_CHAIN_NAME)] = chain.Get(unix.NFTA_CHAIN_HOOK)
		if found := foundChain(t.Family, chain); found.Drops {
			s.dropping = append(s.dropping, found.Chain)
		}
	}
	for _, r := range rules {
		chain := r.GetText(unix.NFTA_RULE_CHAIN)
		digest, _ := userdata.GetString(r.Get(unix.NFTA_RULE_USERDATA), userdata.TypeComment)
		s.digests[chain] = append(s.digests[chain], digest)
	}
	sets, err := c.list(t, unix.NFT_MSG_GETSET, "sets", nil)
	if err != nil {
		return s, err
	}
	for _, set := range sets {
		if !lowBit(set.Get(unix.NFTA_SET_FLAGS)) { // an anonymous one goes with its rule
			s.sets[set.GetText(unix.NFTA_SET_NAME)] = nil
		}
	}
	return s, nil
}

func (c Conn) readEntries(t *Table, set string) (map[entry]bool, error) {
	pages, err := c.list(t, unix.NFT_MSG_GETSETELEM, "set "+set, attrs{}.Text(unix.NFTA_SET_ELEM_LIST_SET, set))
	entries := map[entry]bool{}
	for _, page := range pages {
		for _, e := range page.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			entries[entry{
				key:  string(e.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE)),
				data: string(e.Get(unix.NFTA_SET_ELEM_DATA).Get(unix.NFTA_DATA_VALUE)),
				then: decodeVerdict(e.Get(unix.NFTA_SET_ELEM_DATA).Get(unix.NFTA_DATA_VERDICT)),
				end:  lowBit(e.Get(unix.NFTA_SET_ELEM_FLAGS)),
			}] = true
		}
	}
	return entries, err
}

// lowBit reads the lowest bit of big-endian flags.
func lowBit(flags attrs) bool { return len(flags) > 0 && flags[len(flags)-1]&1 != 0 }
