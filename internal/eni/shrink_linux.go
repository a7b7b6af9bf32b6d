package eni

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// detachLimit is how long EC2 may take to detach an ENI before that counts as a fault.
const detachLimit = time.Minute

// tidy takes the next step in giving something back.
func (a *Allocator) tidy(ctx context.Context) (bool, error) {
	if !a.isTidying() {
		return a.shrink()
	}
	// The pool is written first, so the census has every pod that will ever get a closed address.
	if err := a.save(); err != nil {
		return true, err
	}
	census, err := host.Census(a.leases, a.cooldown())
	if err != nil {
		return true, err
	}
	a.census = census
	stored, err := host.Stored(a.Dirs)
	if err != nil {
		return true, err
	}
	for _, n := range a.ledger.ENIs {
		blocks := a.parting(n)
		switch {
		case len(blocks) == 0 && !a.isParting(n):
		case a.isPlanned(stored, blocks) || a.isParting(n) && a.isPlanned(stored, n.Blocks):
			// The loop has been offered a plan without them.
			a.tidying.notBefore = time.Now().Add(2 * glanceEvery)
		case a.isParting(n):
			return true, a.dismiss(ctx, n)
		default:
			f := blocks[0].family()
			return true, a.unassign(ctx, n, slices.DeleteFunc(blocks, func(b *block) bool { return b.family() != f }))
		}
	}
	return false, nil
}

// isBusy reports whether a pod has one of the block's addresses, or had so lately that another node must not get it.
func (a *Allocator) isBusy(b *block) bool {
	return b.holdsAny(a.census.Leased) || b.holdsAny(a.census.Cooling) || b.holdsAny(a.guests.taken)
}

// isInUse is isBusy for a closed block. One that is open on another ENI has moved, and its pod with it.
func (a *Allocator) isInUse(b *block) bool { return a.isBusy(b) && !a.isOpenElsewhere(b.Prefix) }

// parting lists the ENI's blocks that are to be unassigned now.
func (a *Allocator) parting(n *nic) []*block {
	return slices.DeleteFunc(slices.Clone(n.Blocks), func(b *block) bool {
		return b.State != leaving || a.isInUse(b) || n.Role != primary && n.Role != created
	})
}

func (a *Allocator) isParting(n *nic) bool {
	return n.Role == created && n.Retiring && !n.Deleted && !slices.ContainsFunc(n.Blocks, a.isInUse)
}

func (a *Allocator) isTidying() bool {
	return a.ledger.first(func(n *nic) bool { return a.isParting(n) || len(a.parting(n)) > 0 }) != nil
}

func (a *Allocator) isPlanned(stored *plan.Node, blocks []*block) bool {
	if stored == nil {
		return false
	}
	return slices.ContainsFunc(blocks, func(b *block) bool {
		stack := stored.Network.Stack(b.family())
		return stack != nil && !a.isOpenElsewhere(b.Prefix) &&
			slices.ContainsFunc(stack.Blocks, func(planned plan.Block) bool { return planned.Prefix.Overlaps(b.Prefix) })
	})
}

func (a *Allocator) unassign(ctx context.Context, n *nic, blocks []*block) error {
	err := a.cloud.unassign(ctx, n, blocks)
	switch code := codeOf(err); {
	case code == "InvalidParameterValue" && len(blocks) > 1:
		// One of them is gone already, and EC2 takes all or none.
		for _, b := range blocks {
			if err := a.unassign(ctx, n, []*block{b}); err != nil {
				return err
			}
		}
		return nil
	case err != nil && code != "InvalidParameterValue" && code != "InvalidNetworkInterfaceID.NotFound":
		return err
	}
	var list []netip.Prefix
	for _, b := range blocks {
		b.become(gone, time.Now())
		list = append(list, b.Prefix)
	}
	a.Log.Info("unassigned addresses", "eni", n.ID, "addresses", prefixes.Join(list))
	return nil
}

// dismiss detaches the ENI, or deletes it if that is done.
func (a *Allocator) dismiss(ctx context.Context, n *nic) error {
	if n.Attachment != "" {
		if err := a.cloud.detach(ctx, n); err != nil && codeOf(err) != "InvalidAttachmentID.NotFound" {
			return err
		}
		n.Attachment, n.Detached, n.Changed = "", true, time.Now()
		return nil
	}
	err := a.cloud.remove(ctx, n)
	switch code := codeOf(err); {
	case err == nil, code == "InvalidNetworkInterfaceID.NotFound":
		// If EC2 only has not heard of a new ENI yet, a sweep finds it once the ledger has forgotten it.
		n.Deleted, n.Changed = true, time.Now()
		a.Log.Info("deleted an ENI", "eni", n.ID)
		return nil
	case code != "InvalidNetworkInterface.InUse" && code != "InvalidParameterValue":
	case time.Since(n.Changed) < detachLimit:
		// If we have not detached it, an attempt to attach it may have got through unanswered.
		a.fresh = n.Detached
		a.tidying.notBefore = time.Now().Add(max(time.Second, time.Since(n.Changed)/2))
		return nil
	case !lately(n.Changed, time.Now()):
		// It is attached after all, here or elsewhere. A read or a sweep will say what it has become.
		a.ledger.ENIs = slices.DeleteFunc(a.ledger.ENIs, func(o *nic) bool { return o == n })
		a.fresh = false
	}
	return err
}

// surplus picks about half of what the pool can spare, from the last ENI backwards, and the ENIs that hold nothing.
func (a *Allocator) surplus() (blocks []*block, empty []*nic) {
	families := a.families()
	for _, f := range cluster.Families() {
		isPods := slices.Contains(families, f)
		spare := -a.deficit(f)
		if !isPods {
			spare = a.stock(f).free
		}
		share := (spare + 1) / 2
		for _, n := range slices.Backward(a.ledger.ENIs) {
			for _, b := range slices.Backward(n.Blocks) {
				// What the primary ENI has in another family is not for pods, and so not ours.
				ours := n.Role == created || n.Role == primary && isPods
				if count := size(b.Prefix); ours && share > 0 && count <= spare && b.family() == f && a.isOpen(n, b) && !b.Pinned && !a.isBusy(b) {
					blocks, spare, share = append(blocks, b), spare-count, share-count
				}
			}
		}
	}
	for _, n := range a.ledger.ENIs {
		holds := slices.ContainsFunc(n.Blocks, func(b *block) bool { return b.State != gone && !slices.Contains(blocks, b) })
		needed := slices.ContainsFunc(a.lacking(), func(f cluster.Family) bool { return a.takes(n, f) })
		if n.Role == created && !n.Retiring && !holds && !needed {
			empty = append(empty, n)
		}
	}
	return blocks, empty
}

// shrink closes some of a surplus that has lasted, for tidy to give back.
func (a *Allocator) shrink() (bool, error) {
	blocks, empty := a.surplus()
	now := time.Now()
	switch {
	case len(blocks)+len(empty) == 0:
		a.surplusSince = time.Time{}
		return false, nil
	case a.surplusSince.IsZero():
		a.surplusSince = now
	}
	if now.Sub(a.surplusSince) < time.Duration(a.Pool.Allocation.ShrinkSeconds.V)*time.Second {
		return false, nil
	}
	a.surplusSince = now
	for _, b := range blocks {
		b.State = leaving
	}
	err := a.save()
	if err == nil {
		a.census, err = host.Census(a.leases, a.cooldown())
	}
	// A pod may have got in first. Nothing has been sent yet, so its block can open again.
	for _, b := range blocks {
		if err != nil || a.isBusy(b) {
			b.State = held
		}
	}
	for _, n := range empty {
		if !slices.ContainsFunc(n.Blocks, func(b *block) bool { return b.State == held }) {
			n.retire(now)
		}
	}
	return true, err
}
