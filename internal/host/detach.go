//go:build linux

package host

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
)

// Detach removes whatever exists of the attachment. It needs no plan, no lease and no namespace.
func Detach(dirs Dirs, attachment ipam.Attachment) error {
	kernel, err := datapath.Open()
	if err != nil {
		return err
	}
	n := &node{kernel: kernel}
	defer n.close()
	_, err = n.detach(dirs, attachment.Key())
	return err
}

// detach reports whether the key had a lease.
func (n *node) detach(dirs Dirs, key string) (bool, error) {
	lease, err := n.lockLease(dirs, key)
	if errors.Is(err, ErrBusy) {
		return false, err
	}
	if lease == nil {
		n.unlock()
		// State that cannot be read must not keep a pod from stopping. Without
		// its veth, a lease that was missed is dead, and will be reclaimed.
		return false, n.kernel.Unwire(key)
	}
	if lease.Lost {
		n.unlock()
		if err := errors.Join(n.kernel.Unwire(key), n.kernel.Unwire(datapath.PortName(key))); err != nil {
			return true, err
		}
		_, _ = Repair(dirs) // the lease is dead now, and if this cannot reclaim it, a later call will
		return true, nil
	}
	err = n.release(lease)
	n.unlock()
	// The kernel frees the deleted elements meanwhile, so closing need not wait for that too.
	return true, errors.Join(err, n.kernel.Retire(&lease.Pod))
}

func (n *node) findLeases(dirs Dirs) {
	_ = n.stored.read(cmp.Or(dirs.State, DefaultStateDir)) // only for the run directory, which has a default
	n.leases = ipam.Store{Dir: cmp.Or(n.stored.RunDir, dirs.Run, DefaultRunDir)}
}

// lockLease takes the lock and returns the lease of the key, if there is one. A call that
// was killed before it stored its lease, or after it removed it, is tidied up after here.
func (n *node) lockLease(dirs Dirs, key string) (lease *ipam.Lease, err error) {
	if n.findLeases(dirs); !n.leases.Has(key) && !n.leases.Untidy() {
		return nil, nil
	}
	if n.lock, err = acquire(n.leases.Dir); err != nil {
		return nil, err
	}
	n.leases.Tidy()
	return n.leases.Get(key)
}

// Collect removes the dead attachments of the node, and those of the named
// CNI configuration that are not among the valid. It goes on past errors.
func Collect(dirs Dirs, config string, valid func(ipam.Attachment) bool) error {
	n, err := open(dirs)
	if err != nil {
		return err
	}
	defer n.close()
	n.leases.Tidy()
	keys, err := n.leases.Keys()
	errs := []error{err}
	for _, key := range keys {
		lease, err := n.leases.Get(key)
		switch {
		case lease == nil:
		case lease.Config == config && !valid(lease.Attachment):
			if err = n.reclaim(lease); err != nil {
				err = fmt.Errorf("reclaim the lease of %s: %w", lease.Holder(), err)
			}
		default:
			_, err = n.reclaimIfDead(lease)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
