//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Role says what an interface has to do with the pod's default route.
type Role string

// The roles.
const (
	// First has the default route, unless that was moved to another interface.
	First Role = ""
	// Further reaches its network's ranges alone.
	Further Role = "further"
	// Preferred has a default route ahead of any other, which serves again once the interface is gone.
	Preferred Role = "preferred"
)

const (
	loopbackIndex = 1 // in every namespace
	// pinnedMetric is worse than either family's usual one, so that another plugin can add the same prefix, and wins.
	pinnedMetric = 2048
	// ownTables plus an interface's index is the table for what is sent from its addresses.
	ownTables = 1000
)

// RoleOf settles the role of the named interface. asked is the network's defaultRoute, if it has one.
func RoleOf(network *plan.Network, ns *rtnl.Namespace, name string, asked *bool) (Role, error) {
	switch {
	case asked != nil && *asked:
		return Preferred, nil
	case asked != nil:
		return Further, nil
	case network.Name == plan.NetworkName: // the cluster's own, whatever came before it
		return First, nil
	}
	routes, err := ns.Routes(netlink.Route{}, 0)
	routes = slices.DeleteFunc(routes, func(r netlink.Route) bool {
		to := prefixOf(r.Dst).Addr()
		return r.LinkIndex == loopbackIndex || linkLocal.Contains(to) || to.IsMulticast()
	})
	if len(routes) == 0 {
		return First, err
	}
	// It exists already if its lease was lost.
	own, err := ns.Find(name)
	isOwn := func(r netlink.Route) bool { return own != nil && r.LinkIndex == own.Attrs().Index }
	hasDefault := slices.ContainsFunc(routes, func(r netlink.Route) bool { return isOwn(r) && prefixOf(r.Dst).Bits() == 0 })
	if hasDefault || len(slices.DeleteFunc(routes, isOwn)) == 0 {
		return First, err
	}
	return Further, err
}

// A podRouter gives one address of a pod its routes.
type podRouter struct {
	*wirer
	*Address
	// ours go through this interface, and others through the rest.
	ours, others []netlink.Route
}

func (w *wirer) podEnd() error {
	existing, err := w.ns.Routes(netlink.Route{}, 0)
	if err != nil {
		return err
	}
	r := podRouter{wirer: w}
	for _, have := range existing {
		if have.LinkIndex == w.inner.Attrs().Index {
			r.ours = append(r.ours, have)
		} else {
			r.others = append(r.others, have)
		}
	}
	for i := range w.addresses {
		r.Address = &w.addresses[i]
		if err := w.ns.AddSourceAddress(w.inner, r.Prefix); err != nil {
			return err
		}
		if err := errors.Join(r.routeMain(), r.routeBySource()); err != nil {
			return err
		}
	}
	return nil
}

// metrics lists those of the routes to exactly the prefix.
func metrics(routes []netlink.Route, to netip.Prefix) (list []int) {
	for _, r := range routes {
		if prefixOf(r.Dst) == to {
			list = append(list, r.Priority)
		}
	}
	return list
}

// onLink is what the interface reaches without the gateway.
func (r *podRouter) onLink() netip.Prefix {
	if r.bridge != nil {
		return r.Prefix.Masked()
	}
	return prefixes.Single(r.Gateway)
}

func (r *podRouter) wantsDefault() bool {
	// In either family: Multus takes both away when it moves one.
	moved := slices.ContainsFunc(r.others, func(have netlink.Route) bool { return prefixOf(have.Dst).Bits() == 0 })
	has := metrics(r.ours, r.Stack.Family.Everything()) != nil
	return r.pod.Role == Preferred || r.pod.Role == First && (has || !moved)
}

func (r *podRouter) routeMain() error {
	if r.bridge == nil {
		if err := r.add(plan.MainTable, r.onLink(), 0); err != nil {
			return err
		}
	}
	everything := r.Stack.Family.Everything()
	var wanted []netip.Prefix
	if r.wantsDefault() {
		wanted = append(wanted, everything)
	}
	// Where the default route is ours, the ranges need no routes until another interface takes it.
	if wanted == nil || r.pod.Role == Preferred {
		wanted = append(wanted, r.Stack.Ranges...)
	}
	for _, to := range append(wanted, r.Stack.Pinned...) {
		if to == r.Prefix.Masked() || slices.Contains(r.Routes, to) {
			continue
		}
		r.Routes = append(r.Routes, to)
		if metrics(r.ours, to) != nil {
			continue
		}
		metric := 0
		switch taken := metrics(r.others, to); {
		case taken != nil && to == everything:
			metric = max(slices.Min(taken)-1, 0)
		case taken != nil: // behind the other, to serve once that is gone
			metric = slices.Max(taken) + 1
		case slices.Contains(r.Stack.Pinned, to):
			metric = pinnedMetric
		}
		if err := r.add(plan.MainTable, to, metric); err != nil {
			return err
		}
	}
	return nil
}

// routeBySource is for a second interface on one network. What is sent from its
// address would otherwise leave by the first, where the node drops it as forged.
func (r *podRouter) routeBySource() error {
	if metrics(r.others, r.onLink()) == nil {
		return nil
	}
	table := ownTables + r.inner.Attrs().Index
	for _, to := range slices.Concat([]netip.Prefix{r.onLink()}, r.Stack.Ranges, r.Stack.Pinned) {
		if err := r.add(table, to, 0); err != nil {
			return err
		}
	}
	rule := netlink.NewRule()
	rule.Src, rule.Table, rule.Priority = netipx.PrefixIPNet(prefixes.Single(r.Prefix.Addr())), table, ownTables
	rule.Protocol = RouteProtocol
	if err := r.ns.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add the rule for %s in the pod: %w", r.Prefix.Addr(), err)
	}
	return nil
}

func (r *podRouter) add(table int, to netip.Prefix, metric int) error {
	want, add := route{table: table, to: to, link: r.name, via: r.Gateway}, r.ns.RouteAdd
	switch {
	case to == r.onLink():
		want.via, add = netip.Addr{}, r.ns.RouteAppend // another interface of the pod may have the same gateway
	case to.Bits() == 0:
		add = r.ns.RouteAddEcmp // in IPv4, this puts it ahead of those with the same metric
	}
	request := want.encode(r.inner.Attrs().Index)
	request.Flags, request.Priority = 0, metric
	if err := add(request); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add route %s in the pod: %w", want, err)
	}
	return nil
}
