package eni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// Lag is how long a read may take to show that something was added.
const Lag = 2 * time.Minute

// A ledger is what the allocator knows of the instance's ENIs.
type ledger struct {
	Version  int    `json:"version"`
	Instance string `json:"instance"`
	// ENIs go by device number.
	ENIs []*nic `json:"enis"`
	// Order is a request to create an ENI whose answer is not yet known.
	Order *order `json:"order,omitempty"`
	// Unanswered is when addresses or an attachment were last asked for without an answer. Only a read can show those.
	Unanswered time.Time `json:"unanswered,omitzero"`
}

// An order is kept whole, since EC2 honors a token only with the same parameters.
type order struct {
	Token  string   `json:"token"`
	Subnet string   `json:"subnet"`
	Groups []string `json:"groups"`
	IPv6   bool     `json:"ipv6,omitempty"`
}

// A role says what the allocator may do with an ENI.
type role string

const (
	primary  role = "primary"  // assign and unassign
	created  role = "created"  // anything
	borrowed role = "borrowed" // give pods the addresses that it has
	foreign  role = "foreign"  // nothing
)

// A nic is one ENI.
type nic struct {
	ID     string `json:"id"`
	MAC    string `json:"mac"`
	Role   role   `json:"role"`
	Subnet string `json:"subnet"`
	// Ranges are the subnet's, and Own the ENI's own addresses: at most one of each per family.
	Ranges []netip.Prefix `json:"ranges"`
	Own    []netip.Addr   `json:"own"`
	Groups []string       `json:"groups,omitempty"`
	Blocks []*block       `json:"blocks,omitempty"`

	// Attachment is empty while the ENI is not attached. Marked means that it is deleted with the instance.
	Attachment string `json:"attachment,omitempty"`
	Card       int    `json:"card,omitempty"`
	Device     int    `json:"device"`
	Marked     bool   `json:"marked,omitempty"`
	// Retiring means that it is to be Detached and then Deleted. After that it is remembered while reads may show it.
	Retiring bool `json:"retiring,omitempty"`
	Detached bool `json:"detached,omitempty"`
	Deleted  bool `json:"deleted,omitempty"`
	// Changed is when the allocator last changed any of these.
	Changed time.Time `json:"changed,omitzero"`
}

// A state says where a block is on its way through the pool.
type state string

const (
	held    state = "held"
	leaving state = "leaving" // closed, and perhaps unassigned already
	gone    state = "gone"    // closed, and remembered while reads may show it
)

// A block is a secondary address or a delegated prefix.
type block struct {
	Prefix netip.Prefix `json:"prefix"`
	State  state        `json:"state"`
	// Pinned means that it has an Elastic IP, which would be cut loose if it were unassigned.
	Pinned  bool      `json:"pinned,omitempty"`
	Changed time.Time `json:"changed,omitzero"`
}

func (b *block) family() cluster.Family { return cluster.FamilyOf(b.Prefix.Addr()) }

func (b *block) become(s state, now time.Time) { b.State, b.Changed = s, now }

func (b *block) holdsAny(addresses []netip.Addr) bool {
	return slices.ContainsFunc(addresses, b.Prefix.Contains)
}

// size counts the addresses in a block of that length, up to more than any node has pods.
func size(p netip.Prefix) int { return 1 << min(p.Addr().BitLen()-p.Bits(), 16) }

func lately(t, now time.Time) bool { return now.Sub(t).Abs() < Lag }

func (n *nic) block(p netip.Prefix) *block {
	if i := slices.IndexFunc(n.Blocks, func(b *block) bool { return b.Prefix == p }); i >= 0 {
		return n.Blocks[i]
	}
	return nil
}

func (n *nic) add(b *block) {
	n.Blocks = append(slices.DeleteFunc(n.Blocks, func(old *block) bool { return old.Prefix == b.Prefix }), b)
	slices.SortFunc(n.Blocks, func(a, b *block) int { return a.Prefix.Compare(b.Prefix) })
}

// retire closes all of the ENI's addresses, which go with it.
func (n *nic) retire(now time.Time) {
	n.Retiring, n.Changed = true, now
	for _, b := range n.Blocks {
		b.become(gone, now)
	}
}

func (l *ledger) nic(id string) *nic { return l.first(func(n *nic) bool { return n.ID == id }) }

func (l *ledger) primary() *nic { return l.first(func(n *nic) bool { return n.Role == primary }) }

func (l *ledger) first(match func(*nic) bool) *nic {
	if i := slices.IndexFunc(l.ENIs, match); i >= 0 {
		return l.ENIs[i]
	}
	return nil
}

func (l *ledger) sort() {
	slices.SortFunc(l.ENIs, func(a, b *nic) int {
		return cmp.Or(cmp.Compare(a.Card, b.Card), cmp.Compare(a.Device, b.Device), cmp.Compare(a.ID, b.ID))
	})
}

// readLedger starts afresh on another instance's, which came with the machine's image,
// and on a damaged one, since EC2 can tell nearly all of it again.
func readLedger(path, instance string) (*ledger, error) {
	fresh := &ledger{Version: ipam.LedgerFormat, Instance: instance}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, nil
	} else if err != nil {
		return nil, err
	}
	var l ledger
	err = json.Unmarshal(data, &l)
	if err := ondisk.CheckFormat(l.Version, ipam.LedgerFormat); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	switch {
	case err != nil || slices.ContainsFunc(l.ENIs, func(n *nic) bool { return n == nil || slices.Contains(n.Blocks, nil) }):
		return fresh, fmt.Errorf("%s: %w", path, ondisk.ErrDamaged)
	case l.Instance != instance:
		return fresh, nil
	}
	return &l, nil
}

// reconcile takes in a read of the attached ENIs.
func (l *ledger) reconcile(seen []*nic, leased []netip.Addr, now time.Time) {
	for _, s := range seen {
		n := l.nic(s.ID)
		if n == nil {
			n = &nic{ID: s.ID, MAC: s.MAC, Subnet: s.Subnet}
			l.ENIs = append(l.ENIs, n)
		}
		n.update(s, now)
		n.reconcile(s.Blocks, leased, now)
	}
	l.ENIs = slices.DeleteFunc(l.ENIs, func(n *nic) bool {
		if slices.ContainsFunc(seen, func(s *nic) bool { return s.ID == n.ID }) || lately(n.Changed, now) {
			return false
		}
		// Somebody detached it, or we did.
		n.reconcile(nil, leased, now)
		if n.Role == created && n.Attachment != "" && !n.Deleted {
			n.retire(now)
		}
		n.Attachment = ""
		return n.Deleted || n.Role != created && len(n.Blocks) == 0
	})
	l.sort()
}

func (n *nic) update(s *nic, now time.Time) {
	n.Ranges, n.Card, n.Device = s.Ranges, s.Card, s.Device
	// EC2 lists IPv6 addresses in no promised order, so the ENI's own is chosen once.
	for _, a := range s.Own {
		if f := cluster.FamilyOf(a); f.Addr(n.Own).IsValid() {
			continue
		}
		if n.block(netip.PrefixFrom(a, a.BitLen())) == nil {
			n.Own = append(n.Own, a)
		}
	}
	n.Role = s.Role
	switch {
	case !lately(n.Changed, now):
		n.Attachment, n.Marked, n.Groups = s.Attachment, s.Marked, s.Groups
	case !n.Detached && !n.Deleted:
		n.Attachment, n.Marked = cmp.Or(s.Attachment, n.Attachment), n.Marked || s.Marked
	}
}

func (n *nic) reconcile(shown []*block, leased []netip.Addr, now time.Time) {
	ours := n.Role == primary || n.Role == created
	for _, s := range shown {
		b := n.block(s.Prefix)
		switch {
		case s.holdsAny(n.Own):
			continue
		case b == nil:
			b = &block{Prefix: s.Prefix, State: held}
			if n.add(b); n.Retiring {
				b.become(gone, now)
			}
		case b.State != gone || n.Retiring:
		case ours:
			// The read may be stale and the address another node's. Unassigning it again is safe either way.
			b.become(leaving, now)
		default:
			b.become(held, now) // we never gave it up
		}
		b.Pinned = s.Pinned
	}
	n.Blocks = slices.DeleteFunc(n.Blocks, func(b *block) bool {
		if slices.ContainsFunc(shown, func(s *block) bool { return s.Prefix == b.Prefix }) || lately(b.Changed, now) {
			return false
		}
		if b.State != gone {
			b.become(gone, now)
			return false
		}
		return !b.holdsAny(leased)
	})
}
