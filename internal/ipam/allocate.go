//go:build linux

package ipam

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"os"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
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
		if holder, err := s.AddressHolder(a); err != nil || holder == nil && !onNomadsBridge(a) {
			return a, err
		}
	}
	var blocks []netip.Prefix
	for _, b := range stack.Blocks {
		blocks = append(blocks, b.Prefix)
	}
	return netip.Addr{}, fmt.Errorf("%w in %s of network %q", ErrExhausted, prefixes.Join(blocks), network)
}

// onNomadsBridge reports whether host-local has given the address to an allocation in bridge
// mode. The default range is the same as ours, and our route to a pod would take its traffic.
func onNomadsBridge(a netip.Addr) bool {
	_, err := os.Lstat("/var/lib/cni/networks/nomad/" + a.String())
	return err == nil
}

// Advance records that the address was handed out.
func (s Store) Advance(network string, stack *plan.Stack, a netip.Addr) error {
	return ondisk.Explain(relink(s.cursorPath(network, stack), a.String()))
}

// round yields every usable address once, starting after the cursor.
func round(blocks []plan.Block, cursor netip.Addr) iter.Seq[netip.Addr] {
	var spans []netipx.IPRange
	for _, b := range blocks {
		spans = append(spans, netipx.IPRangeFrom(b.Usable()))
	}
	return Round(spans, cursor)
}

// Round yields every address of the spans once, starting after the cursor.
func Round(spans []netipx.IPRange, cursor netip.Addr) iter.Seq[netip.Addr] {
	if i := slices.IndexFunc(spans, func(s netipx.IPRange) bool { return s.Contains(cursor) }); i >= 0 {
		after, before := netipx.IPRangeFrom(cursor.Next(), spans[i].To()), netipx.IPRangeFrom(spans[i].From(), cursor)
		spans = slices.Concat([]netipx.IPRange{after}, spans[i+1:], spans[:i], []netipx.IPRange{before})
	}
	return func(yield func(netip.Addr) bool) {
		for _, s := range spans {
			for a := s.From(); a.IsValid() && a.Compare(s.To()) <= 0; a = a.Next() {
				if !yield(a) {
					return
				}
			}
		}
	}
}
