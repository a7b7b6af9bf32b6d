//go:build linux

package host

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// lookLimit is how long [Look] waits for the lock. A node whose lock is stuck is one that someone wants to see.
const lookLimit = 5 * time.Second

// A View is a node as [Look] found it.
type View struct {
	// Dirs are where the state is, which may not be where it was first sought.
	Dirs Dirs
	// Networks has the node's own first, if it has one.
	Networks []NetworkView
	Pods     []PodView
	// Unlocked means that another process kept the lock, so a change may have been under way.
	Unlocked bool
}

// A NetworkView is a plan, and what the kernel does for it.
type NetworkView struct {
	Plan    *plan.Node
	Managed bool
	datapath.Observation
	// Pool is nil unless an agent gets the addresses from the cloud.
	Pool *ipam.Pool
	// Unenforced is why the NetworkPolicy that the plan calls for is not in force.
	Unenforced error
}

// A PodView is a lease, and what the kernel has of it.
type PodView struct {
	*ipam.Lease
	Live bool
	// Unmapped are those of its ports that the kernel lacks.
	Unmapped []datapath.Port
}

// Look reads the node's networks and pods back. Unlike [Inspect], it mends nothing, reclaims nothing and makes no file.
func Look(dirs Dirs) (*View, error) {
	dirs.State = cmp.Or(dirs.State, DefaultStateDir)
	n := &node{}
	err := n.stored.read(dirs.State)
	if err != nil {
		return nil, err
	}
	dirs.Run = cmp.Or(n.stored.RunDir, dirs.Run, DefaultRunDir)
	n.dirs, n.leases = dirs, ipam.Store{Dir: dirs.Run}
	if n.kernel, err = datapath.Open(); err != nil {
		return nil, err
	}
	defer n.close()
	v := &View{}
	lock := filepath.Join(dirs.Run, lockFile)
	if _, err = os.Stat(lock); err == nil {
		n.lock, err = filelock.Acquire(lock, lookLimit)
	}
	if v.Unlocked = errors.Is(err, filelock.ErrHeld); err != nil && !v.Unlocked && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := n.load(); err != nil {
		return nil, err
	}
	v.Dirs = n.dirs
	if err := n.view(v); err != nil {
		return nil, err
	}
	n.unlock()
	for i := range v.Networks {
		v.Networks[i].Unenforced = n.awaitPolicy(&v.Networks[i].Plan.Network, "")
	}
	return v, nil
}

func (n *node) view(v *View) error {
	plans, err := n.wholePlans()
	if err != nil {
		return err
	}
	leases, err := n.allLeases()
	if err != nil {
		return err
	}
	for _, lease := range leases {
		pod := PodView{Lease: lease}
		if pod.Live, err = n.isLive(lease); err != nil {
			return err
		}
		if pod.Unmapped, err = n.kernel.Unmapped(&lease.Pod); err != nil {
			return err
		}
		v.Pods = append(v.Pods, pod)
	}
	// A dead pod's elements stay in the kernel until its lease is reclaimed.
	state := stateOf(plans, slices.DeleteFunc(leases, func(l *ipam.Lease) bool { return !l.Lost && l.Boot != n.here.boot }))
	for i, p := range state.Plans {
		network := NetworkView{Plan: p, Managed: i == 0 && n.stored.Plan != nil}
		if network.Observation, err = n.kernel.Observe(state, p); err != nil {
			return err
		}
		if network.Pool, err = n.poolOf(&p.Network); err != nil {
			return err
		}
		v.Networks = append(v.Networks, network)
	}
	return nil
}

// Network returns the named network, or nil.
func (v *View) Network(name string) *NetworkView {
	if i := slices.IndexFunc(v.Networks, func(n NetworkView) bool { return n.Plan.Network.Name == name }); i >= 0 {
		return &v.Networks[i]
	}
	return nil
}
