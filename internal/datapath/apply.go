//go:build linux

package datapath

import (
	"fmt"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A State is everything of ours that a node should hold. The zero State is nothing.
type State struct {
	Plans []*plan.Node
	Pods  []*Pod
	// Spared are the addresses of running pods whose description is lost. Their elements stay as they are.
	Spared []netip.Addr
	// Former are plans that may have been applied before. They tell which
	// addresses on links that are not ours we added.
	Former []*plan.Node
}

// An applier is one run of [Kernel.Apply].
type applier struct {
	*Kernel
	State
	changes []string
}

// did records a change, given as a verb and its object, or words its failure.
func (a *applier) did(err error, verb verb, format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb.present, what, err)
	}
	a.changes = append(a.changes, verb.past+" "+what)
	return nil
}

type verb struct{ present, past string }

var (
	add    = verb{"add", "added"}
	set    = verb{"set", "set"}
	remove = verb{"remove", "removed"}
)

// Apply makes the kernel match the state, and says what it changed. It removes
// the veths of pods only when there is no plan left, and it never undoes a sysctl.
func (k *Kernel) Apply(want State) (changes []string, err error) {
	a := applier{Kernel: k, State: want}
	// The rules come before anything that lets a packet through, and go after it.
	steps := []func() error{a.ruleset, a.firewall, a.forwarding, a.links, a.reversePath, a.routes, a.rules}
	if len(want.Plans) == 0 {
		steps = []func() error{a.rules, a.routes, a.links, a.firewall, a.ruleset}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return a.changes, err
		}
	}
	return a.changes, nil
}

func (a *applier) ruleset() error {
	changes, err := a.nft.Sync(a.tables()...)
	a.changes = append(a.changes, changes...)
	return err
}
