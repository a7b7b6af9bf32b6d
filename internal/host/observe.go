//go:build linux

package host

import (
	"cmp"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Repair makes the kernel match the plans that the node has already, and says what that changed.
func Repair(dirs Dirs) (changes []string, err error) {
	n, err := open(dirs)
	if err != nil {
		return nil, err
	}
	defer n.close()
	if len(n.plans()) == 0 {
		return nil, nil
	}
	return n.apply("")
}

// A Status is a node as it was found.
type Status struct {
	// Plan is the stored one. Without one it is nil, and nothing is observed.
	Plan *plan.Node
	datapath.Observation
	// Pods counts those of all networks.
	Pods int
	// Mended is what had to be restored of the pods' links.
	Mended []string
}

// Inspect mends the running pods' links, and then reads back what the kernel does for the stored plan.
func Inspect(dirs Dirs) (Status, error) {
	n, err := open(dirs)
	if err != nil {
		return Status{}, err
	}
	defer n.close()
	live, err := n.sweepAll("")
	if err != nil {
		return Status{}, err
	}
	plans, err := n.wholePlans()
	if err != nil {
		return Status{}, err
	}
	state := stateOf(plans, live)
	s := Status{Plan: n.stored.whole, Pods: len(live)}
	mended, errMend := n.kernel.Mend(state)
	s.Mended = mended
	if s.Plan != nil {
		if s.Observation, err = n.kernel.Observe(state, s.Plan); err != nil {
			return s, err
		}
	}
	return s, errMend
}

// Stored returns the node's plan without its ways to the other nodes, or nil if it
// has none. It takes no lock, as the file is replaced at one stroke.
func Stored(dirs Dirs) (*plan.Node, error) {
	var s storedPlan
	err := s.read(cmp.Or(dirs.State, DefaultStateDir))
	return s.Plan, err
}
