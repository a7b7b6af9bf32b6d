//go:build linux

package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Network plans a standalone network, given the MTU of the node's default
// link. The nil Network stands for the one in the node's stored plan.
type Network func(linkMTU int) (*plan.Node, error)

// resolve returns the network, and enters it among the node's plans if it is new or changed.
func (n *node) resolve(network Network) (*plan.Network, error) {
	managed := n.stored.Plan
	if network == nil {
		if managed == nil {
			return nil, fmt.Errorf("%w: %s holds no plan: run `plumbline node up`", ErrNotReady, n.dirs.State)
		}
		return &managed.Network, nil
	}
	want, err := network(n.kernel.DefaultMTU())
	if err != nil {
		return nil, err
	}
	have := n.planOf(want.Network.Name)
	if have != nil {
		// A file from before `node up`, which a runtime may cache, must not undo the plan.
		if same, err := samePlan(have, want); same || have == managed || err != nil {
			return &have.Network, err
		}
	}
	if subnet, link, err := n.kernel.Covered(&want.Network); err != nil {
		return nil, err
	} else if link != "" {
		return nil, fmt.Errorf("%w: cidrs overlaps %s on %s: give pods a range that the node's networks don't use", ErrUnfit, subnet, link)
	}
	if err := n.makeRoom(want); err != nil {
		return nil, err
	}
	n.record.Standalone = append(slices.Clip(n.record.Standalone), want)
	return &want.Network, nil
}

// samePlan compares what is stored of two plans.
func samePlan(a, b *plan.Node) (bool, error) {
	first, errFirst := json.Marshal(a)
	second, errSecond := json.Marshal(b)
	if err := errors.Join(errFirst, errSecond); err != nil {
		return false, fmt.Errorf("encode a plan: %w", err)
	}
	return bytes.Equal(first, second), nil
}

// Ready reports why a pod could not be attached to the network now, if so.
func Ready(dirs Dirs, network Network) error {
	n, err := open(dirs)
	if err != nil {
		return err
	}
	defer n.close()
	resolved, err := n.resolve(network)
	if err != nil {
		return err
	}
	pool, err := n.poolOf(resolved)
	if err != nil {
		return err
	}
	for i := range resolved.Stacks {
		_, err := n.freeAddress(resolved, pool, &resolved.Stacks[i], "")
		if _, waits := errors.AsType[*growingError](err); err != nil && !waits {
			return err
		}
	}
	n.unlock()
	return n.awaitPolicy(resolved, "")
}
