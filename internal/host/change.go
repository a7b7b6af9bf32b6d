//go:build linux

package host

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// An InUseError refuses a change that running pods would not survive.
type InUseError struct {
	// Change completes "cannot …", as in "change link from routed to bridge".
	Change string
	// Pods names the pods in the way.
	Pods []string
}

func (e *InUseError) Error() string {
	return fmt.Sprintf("cannot %s while pods run here (%s): drain the node first", e.Change, spelling.Abridge(e.Pods, 5))
}

func inUse(change string, pods []*ipam.Lease) error {
	if change == "" || len(pods) == 0 {
		return nil
	}
	e := &InUseError{Change: change}
	for _, lease := range pods {
		e.Pods = append(e.Pods, lease.Holder())
	}
	return e
}

// An OverlapError refuses a network whose addresses belong to another on the node.
type OverlapError struct {
	Network, Other string
	Range          netip.Prefix
}

func (e *OverlapError) Error() string {
	return fmt.Sprintf("%s of network %q overlaps network %q on this node: give each network a range of its own",
		e.Range, e.Network, e.Other)
}

// makeRoom checks that want can take the place of the plan of its name, and
// stand beside the others. It drops that plan if it is a standalone one, and
// any in the way that no pod uses. The kernel follows at the next apply.
func (n *node) makeRoom(want *plan.Node) error {
	name := want.Network.Name
	if n.planOf(name) == nil {
		if err := n.fitsOrphans(&want.Network); err != nil {
			return err
		}
	}
	var kept []*plan.Node
	for _, other := range n.plans() {
		shared, overlaps := overlap(&want.Network, &other.Network)
		same, standalone := other.Network.Name == name, other != n.stored.Plan
		if !same && !overlaps {
			if standalone {
				kept = append(kept, other)
			}
			continue
		}
		pods, err := n.livePods(other.Network.Name)
		if err != nil {
			return err
		}
		if !same && (len(pods) > 0 || !standalone) {
			return &OverlapError{Network: name, Other: other.Network.Name, Range: shared}
		}
		if err := inUse(disruption(&other.Network, &want.Network, pods), pods); err != nil {
			return err
		}
	}
	n.record.Standalone = kept
	return nil
}

// fitsOrphans checks a network against running pods of its name whose plan was lost.
func (n *node) fitsOrphans(network *plan.Network) error {
	pods, err := n.livePods(network.Name)
	if err != nil {
		return err
	}
	return inUse("change link or addresses", slices.DeleteFunc(pods, func(pod *ipam.Lease) bool {
		return pod.Link == network.Link && !slices.ContainsFunc(pod.Addresses, func(a netip.Addr) bool {
			_, _, ok := datapath.Locate(network, a)
			return !ok
		})
	}))
}

// claimed lists the addresses that the network routes to its pods, here or on other nodes.
func claimed(network *plan.Network) []netip.Prefix {
	var out []netip.Prefix
	for _, stack := range network.Stacks {
		out = append(out, stack.Ranges...)
		for _, b := range stack.Blocks {
			out = append(out, b.Prefix)
		}
	}
	return out
}

func overlap(a, b *plan.Network) (netip.Prefix, bool) {
	theirs := claimed(b)
	for _, p := range claimed(a) {
		if prefixes.Overlap(theirs, p) {
			return p, true
		}
	}
	return netip.Prefix{}, false
}

func ranges(network *plan.Network) []netip.Prefix {
	var out []netip.Prefix
	for _, stack := range network.Stacks {
		out = append(out, stack.Ranges...)
	}
	slices.SortFunc(out, netip.Prefix.Compare)
	return out
}

// disruption names the change, if any, for which the pods would have to be replaced.
func disruption(old, next *plan.Network, pods []*ipam.Lease) string {
	switch {
	case old.Addresses != next.Addresses:
		return fmt.Sprintf("change addresses from %s to %s", old.Addresses, next.Addresses)
	case old.Link != next.Link:
		return fmt.Sprintf("change link from %s to %s", old.Link, next.Link)
	case !slices.Equal(ranges(old), ranges(next)):
		return fmt.Sprintf("change cidrs from [%s] to [%s]", prefixes.Join(ranges(old)), prefixes.Join(ranges(next)))
	}
	for _, pod := range pods {
		for _, a := range pod.Addresses {
			_, was, _ := datapath.Locate(old, a)
			if _, now, ok := datapath.Locate(next, a); !ok || now.Gateway != was.Gateway {
				return fmt.Sprintf("change this node's pod addresses so that %s or its gateway goes", a)
			}
		}
	}
	return ""
}
