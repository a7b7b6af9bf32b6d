//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Mend restores the node's end of running pods' veths, which [Kernel.Apply] leaves
// alone: their state, gateway addresses and routes. It never enters a pod.
func (k *Kernel) Mend(state State) (changes []string, err error) {
	if len(state.Pods) == 0 {
		return nil, nil
	}
	held, err := k.heldByLink()
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, pod := range state.Pods {
		i := slices.IndexFunc(state.Plans, func(p *plan.Node) bool { return p.Network.Name == pod.Network })
		if i < 0 || pod.HostLink() == "" {
			continue
		}
		w := wirer{Kernel: k, network: &state.Plans[i].Network, pod: pod}
		mended, err := w.mend(held)
		if wired, _ := k.IsWired(pod.HostLink()); err != nil && wired { // or else the pod has just ended
			errs = append(errs, fmt.Errorf("restore link %s: %w", pod.HostLink(), err))
		} else if mended && wired {
			changes = append(changes, "restored link "+pod.HostLink())
		}
	}
	return changes, errors.Join(errs...)
}

// A holding is an address of a link, or the destination of one of our routes through it.
type holding struct {
	link int
	addr netip.Addr
}

func (k *Kernel) heldByLink() (map[holding]bool, error) {
	addresses, err := k.route.Addresses(nil)
	if err != nil {
		return nil, err
	}
	routes, err := k.route.Routes(netlink.Route{Protocol: RouteProtocol}, netlink.RT_FILTER_PROTOCOL)
	held := map[holding]bool{}
	for _, a := range addresses {
		held[holding{a.LinkIndex, prefixOf(a.IPNet).Addr()}] = true
	}
	for _, r := range routes {
		held[holding{r.LinkIndex, prefixOf(r.Dst).Addr()}] = true
	}
	return held, err
}

func (w *wirer) mend(held map[holding]bool) (mended bool, err error) {
	if w.outer, err = w.route.Find(w.pod.HostLink()); w.outer == nil {
		return false, err
	}
	whole := w.outer.Attrs().Flags&net.FlagUp != 0
	if !whole {
		if err := w.route.LinkSetUp(w.outer); err != nil {
			return false, err
		}
	}
	if w.pod.Link != cluster.Routed {
		return !whole, nil
	}
	if err := w.locate(); err != nil {
		return false, err
	}
	index := w.outer.Attrs().Index
	for _, gateway := range w.gateways() {
		whole = whole && held[holding{index, gateway.Addr()}]
	}
	for _, a := range w.pod.Addresses {
		whole = whole && held[holding{index, a}]
	}
	set, err := ensure(nodeSide(w.pod.Veth, w.has(cluster.IPv4), w.has(cluster.IPv6)))
	if err != nil || whole {
		return len(set) > 0, err
	}
	return true, w.nodeEnd()
}
