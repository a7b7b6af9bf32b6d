//go:build linux

package ipam

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"os"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// ErrExhausted means that every address has a lease.
var ErrExhausted = errors.New("no address is free")

func (s Store) cursorPath(network string, stack *plan.Stack) string {
	return s.path("cursors", datapath.BridgeName(network)+"."+string(stack.Family))
}

// Free returns the first address without a lease after the one handed out
// last. Going round gives others' caches time to forget an address's old holder.
func (s Store) Free(network string, stack *plan.Stack) (netip.Addr, error) {
	// Without a cursor that can be read, the round starts at the beginning.
	text, _ := os.Readlink(s.cursorPath(network, stack))
	cursor, _ := netip.ParseAddr(text)
	for a := range round(stack.Blocks, cursor) {
		if holder, err := s.AddressHolder(a); holder == nil {
			return a, err
		}
	}
	var blocks []netip.Prefix
	for _, b := range stack.Blocks {
		blocks = append(blocks, b.Prefix)
	}
	return netip.Addr{}, fmt.Errorf("%w in %s of network %q", ErrExhausted, prefixes.Join(blocks), network)
}

// Advance records that the address was handed out.
func (s Store) Advance(network string, stack *plan.Stack, a netip.Addr) error {
	return relink(s.cursorPath(network, stack), a.String())
}

// round yields every usable address once, starting after the cursor.
func round(blocks []plan.Block, cursor netip.Addr) iter.Seq[netip.Addr] {
	type span struct{ first, last netip.Addr }
	var spans []span
	for _, b := range blocks {
		first, last := b.Usable()
		spans = append(spans, span{first, last})
	}
	holds := func(s span) bool { return s.first.Compare(cursor) <= 0 && cursor.Compare(s.last) <= 0 }
	if i := slices.IndexFunc(spans, holds); i >= 0 {
		spans = slices.Concat([]span{{cursor.Next(), spans[i].last}}, spans[i+1:], spans[:i], []span{{spans[i].first, cursor}})
	}
	return func(yield func(netip.Addr) bool) {
		for _, s := range spans {
			for a := s.first; a.IsValid() && a.Compare(s.last) <= 0; a = a.Next() {
				if !yield(a) {
					return
				}
			}
		}
	}
}
