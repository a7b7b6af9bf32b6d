//go:build linux

package host

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// An epoch is the boot and the mount namespace in which this process runs.
type epoch struct {
	boot       string
	mountInode uint64
}

func currentEpoch() (epoch, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return epoch{}, fmt.Errorf("identify this boot: %w", err)
	}
	var mounts unix.Stat_t
	if err := unix.Stat("/proc/self/ns/mnt", &mounts); err != nil {
		return epoch{}, fmt.Errorf("identify the mount namespace: %w", err)
	}
	return epoch{strings.TrimSpace(string(boot)), mounts.Ino}, nil
}

// isLive reports whether the lease's pod may still run. When in doubt, it does.
func (n *node) isLive(lease *ipam.Lease) (bool, error) {
	if lease.Lost {
		if wired, err := n.kernel.IsWired(lease.Veth); wired || err != nil {
			return wired, err
		}
		return n.kernel.IsWired(datapath.PortName(lease.Veth))
	}
	if lease.Boot != n.here.boot {
		return false, nil
	}
	// A path under /proc goes with one process or descriptor, which the namespace may outlive.
	if lease.MountInode == n.here.mountInode && !strings.HasPrefix(lease.Netns, "/proc/") {
		var now unix.Stat_t
		if err := unix.Stat(lease.Netns, &now); errors.Is(err, unix.ENOENT) || err == nil && now.Ino != lease.NetnsInode {
			return false, nil
		}
	}
	if lease.HostLink() == "" {
		return true, nil
	}
	return n.kernel.IsWired(lease.HostLink())
}

// release frees the lease's addresses and ports. While a lease exists no other
// can have them, which is why removing its elements never hits a newer pod's.
func (n *node) release(lease *ipam.Lease) error {
	if err := n.kernel.Expel(&lease.Pod, nil); err != nil {
		return err
	}
	return n.leases.Release(lease)
}

// reclaim removes all that is left of an attachment.
func (n *node) reclaim(lease *ipam.Lease) error {
	if lease.Lost { // only going over the whole node finds its elements
		if err := n.distrust(); err != nil {
			return err
		}
	}
	if err := n.kernel.Expel(&lease.Pod, nil); err != nil {
		return err
	}
	if err := n.kernel.Retire(&lease.Pod); err != nil {
		return err
	}
	if err := n.releaseForeign(lease); err != nil {
		return err
	}
	return n.leases.Release(lease)
}

// reclaimIfDead reports whether the lease is gone now.
func (n *node) reclaimIfDead(lease *ipam.Lease) (bool, error) {
	if live, err := n.isLive(lease); live || err != nil {
		return false, err
	}
	if err := n.reclaim(lease); err != nil {
		return false, fmt.Errorf("reclaim the lease of %s: %w", lease.Holder(), err)
	}
	return true, nil
}

// allLeases puts a lost lease on the network that has its address. The drop-in's plans list none.
func (n *node) allLeases() ([]*ipam.Lease, error) {
	leases, err := n.leases.All()
	for _, lease := range leases {
		if !lease.Lost || len(lease.Addresses) == 0 {
			continue
		}
		for _, p := range slices.Concat(n.former, n.plans()) {
			if _, _, ok := datapath.Locate(&p.Network, lease.Addresses[0]); ok {
				lease.Network, lease.Link = p.Network.Name, p.Network.Link
			}
		}
	}
	return leases, err
}

// stateOf is what the kernel should hold for the plans and leases.
func stateOf(plans []*plan.Node, leases []*ipam.Lease) datapath.State {
	state := datapath.State{Plans: plans}
	for _, lease := range leases {
		if lease.Lost {
			state.Spared = append(state.Spared, lease.Addresses...)
		}
		if lease.Network != "" {
			state.Pods = append(state.Pods, &lease.Pod)
		}
	}
	return state
}

// sweepAll reclaims every dead lease but that of the spared key, and returns the rest.
func (n *node) sweepAll(spare string) ([]*ipam.Lease, error) {
	leases, err := n.allLeases()
	if err != nil {
		return nil, err
	}
	var left []*ipam.Lease
	for _, lease := range leases {
		gone := false
		if lease.Veth != spare {
			if gone, err = n.reclaimIfDead(lease); ondisk.Unwritable(err) {
				gone = true // its file has to stay, which must not keep the others' rules from being restored
			} else if err != nil {
				return nil, err
			}
		}
		if !gone {
			left = append(left, lease)
		}
	}
	return left, nil
}

// sweepSome looks at a few leases, for runtimes that never send GC. What it
// cannot reclaim now is no reason to refuse a pod.
func (n *node) sweepSome(spare string) {
	const few = 3
	keys, _ := n.leases.Keys()
	start := rand.IntN(len(keys) + 1)
	for i := range min(few, len(keys)) {
		if key := keys[(start+i)%len(keys)]; key != spare {
			if lease, _ := n.leases.Get(key); lease != nil {
				_, _ = n.reclaimIfDead(lease)
			}
		}
	}
}

// livePods lists the live leases on the network, or on all if it is "". It changes nothing.
func (n *node) livePods(network string) ([]*ipam.Lease, error) {
	leases, err := n.allLeases()
	if err != nil {
		return nil, err
	}
	var out []*ipam.Lease
	for _, lease := range leases {
		if network != "" && lease.Network != network {
			continue
		}
		if live, err := n.isLive(lease); err != nil {
			return nil, err
		} else if live {
			out = append(out, lease)
		}
	}
	return out, nil
}
