//go:build linux

// Package host keeps a node's stored plan, its leases and its kernel in step,
// under one lock. It is what `node up` and the plugin share.
//
// Its functions work on the calling thread's network namespace.
package host

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Dirs are where a node's state lives. An empty one means the default.
type Dirs struct {
	// State holds the plan, which outlives a reboot.
	State string
	// Run holds the leases. Once a plan is stored, the directory that it names is used.
	Run string
}

// The default directories.
const (
	DefaultStateDir = "/var/lib/plumbline"
	DefaultRunDir   = "/run/plumbline"
)

// A node is this host while we hold its lock.
type node struct {
	dirs   Dirs
	lock   *os.File
	kernel *datapath.Kernel
	leases ipam.Store
	here   epoch

	stored storedPlan
	record record
	// former are plans that have been dropped since the kernel was last brought in step.
	former []*plan.Node
	// replacing means that the stored plan is about to go, so that a damaged one counts as none.
	replacing bool
}

// open takes the lock and reads the node's state.
func open(dirs Dirs) (*node, error) { return (&node{}).open(dirs) }

// openToReplace is [open] for those who replace or remove the stored plan.
func openToReplace(dirs Dirs) (*node, error) { return (&node{replacing: true}).open(dirs) }

func (n *node) open(dirs Dirs) (*node, error) {
	dirs.State = cmp.Or(dirs.State, DefaultStateDir)
	// The plan says where the lock is, so it is read before, and again after.
	if err := n.readPlan(dirs.State); err != nil {
		return nil, err
	}
	dirs.Run = cmp.Or(n.stored.RunDir, dirs.Run, DefaultRunDir)
	n.dirs, n.leases = dirs, ipam.Store{Dir: dirs.Run}
	var err error
	if n.kernel, err = datapath.Open(); err != nil {
		return nil, err
	}
	if n.lock, err = acquire(dirs.Run); err == nil {
		err = n.load()
	}
	if err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *node) load() (err error) {
	if n.here, err = currentEpoch(); err != nil {
		return err
	}
	if err := n.record.read(n.dirs.Run, n.here.boot); err != nil {
		return err
	}
	if err := n.readPlan(n.dirs.State); err != nil || n.stored.Plan != nil || n.record.StateDir == "" {
		return err
	}
	// A standalone network need not know where the plan is, and must not remove its rules.
	if err := n.readPlan(n.record.StateDir); err != nil || n.stored.Plan == nil {
		return err
	}
	n.dirs.State = n.record.StateDir
	return nil
}

func (n *node) readPlan(dir string) error {
	if err := n.stored.read(dir); !n.replacing || !errors.Is(err, ondisk.ErrDamaged) {
		return err
	}
	return nil
}

// unlock lets others in while slow work goes on that needs no lock.
func (n *node) unlock() {
	if n.lock != nil {
		_ = n.lock.Close() // nothing was written to it
		n.lock = nil
	}
}

func (n *node) close() {
	n.unlock()
	n.kernel.Close()
}

// plans lists the node's own plan, if it has one, and then the standalone networks'.
// They lack the ways to the other nodes: see [node.wholePlans].
func (n *node) plans() []*plan.Node {
	if n.stored.Plan == nil {
		return slices.Clone(n.record.Standalone)
	}
	return append([]*plan.Node{n.stored.Plan}, n.record.Standalone...)
}

// planOf returns the plan of the named network, or nil.
func (n *node) planOf(network string) *plan.Node {
	for _, p := range n.plans() {
		if p.Network.Name == network {
			return p
		}
	}
	return nil
}

// fingerprint changes with the plans, and with the rules in the kernel.
func (n *node) fingerprint() (string, error) {
	rules, err := n.kernel.Fingerprint(n.plans())
	if err != nil {
		return "", err
	}
	standalone, err := json.Marshal(n.record.Standalone)
	if err != nil {
		return "", fmt.Errorf("encode the standalone networks: %w", err)
	}
	sum := sha256.Sum256(bytes.Join([][]byte{n.stored.raw, standalone}, nil))
	return fmt.Sprintf("%x-%s", sum[:16], rules), nil
}

// inStep cheaply tells whether the plans were applied in this boot, and the rules are untouched since.
func (n *node) inStep() (bool, error) {
	now, err := n.fingerprint()
	return now == n.record.Applied, err
}

// apply makes the whole kernel match the plans and the live leases. It
// reclaims the dead ones, but for that of the spared key.
func (n *node) apply(spare string) (changes []string, err error) {
	live, err := n.sweepAll(spare)
	if err != nil {
		return nil, err
	}
	plans, err := n.wholePlans()
	if err != nil {
		return nil, err
	}
	want := stateOf(plans, live)
	want.Former = n.former
	found, err := n.fingerprint()
	if err != nil {
		return nil, err
	}
	wasInStep := found == n.record.Applied
	n.record.StateDir = ""
	if n.stored.Plan != nil {
		n.record.StateDir = n.dirs.State
	}
	if !wasInStep {
		// Should we stop halfway, no fingerprint may vouch for what is left. New plans
		// wait for a disk that takes no writing, but those in force are restored without it.
		restoring := len(plans) == 0 || samePlans(found, n.record.Applied)
		if err := n.distrust(); err != nil && !restoring {
			return nil, err
		}
	}
	if changes, err = n.kernel.Apply(want); err != nil {
		return changes, err
	}
	if len(want.Plans) > 0 && (!wasInStep || len(changes) > 0) {
		if err := n.kernel.CatchUp(want.Pods); err != nil {
			return changes, err
		}
	}
	if n.record.Applied, err = n.fingerprint(); err != nil {
		return changes, err
	}
	_ = n.record.write(n.dirs.Run) // without the fingerprint, the next ADD only takes longer
	return changes, nil
}

// samePlans reports whether two fingerprints differ at most in the kernel's rules.
func samePlans(a, b string) bool {
	plans, _, _ := strings.Cut(a, "-")
	return strings.HasPrefix(b, plans)
}

// distrust has the next ADD go over the whole node.
func (n *node) distrust() error {
	n.record.Applied = ""
	return n.record.write(n.dirs.Run)
}
