//go:build linux

package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Lacking names the routes, routing rules, addresses and tunnel entries that the state calls
// for and the kernel does not hold. [Kernel.Observe] tells of the rest. It changes nothing.
func (k *Kernel) Lacking(state State) (lacks []string, _ error) {
	links, err := k.route.Links()
	if err != nil {
		return nil, err
	}
	names, byName := map[int]string{}, map[string]netlink.Link{}
	for _, link := range links {
		names[link.Attrs().Index], byName[link.Attrs().Name] = link.Attrs().Name, link
	}
	if lacks, err = k.lackingRoutes(state.Plans, names); err != nil {
		return nil, err
	}
	held, err := k.heldByLink()
	if err != nil {
		return nil, err
	}
	holds := func(what, name string, addresses ...netip.Addr) {
		for _, a := range addresses {
			if link := byName[name]; link != nil && !held[holding{link.Attrs().Index, a}] {
				lacks = append(lacks, fmt.Sprintf("%s %s on %s", what, a, name))
			}
		}
	}
	for _, p := range state.Plans {
		for _, u := range p.Uplinks {
			holds("address", u.Name, u.Addresses...)
		}
		for _, a := range bridgeAddresses(&p.Network) {
			holds("address", BridgeName(p.Network.Name), a.Addr())
		}
		if link := byName[plan.TunnelLink]; p.Tunnel != nil && link != nil {
			holds("address", plan.TunnelLink, p.Tunnel.Addresses...)
			more, err := k.lackingRemotes(link, p.Tunnel)
			if lacks = append(lacks, more...); err != nil {
				return nil, err
			}
		}
	}
	for _, pod := range state.Pods {
		switch link := byName[pod.HostLink()]; {
		case link == nil:
		case link.Attrs().Flags&net.FlagUp == 0:
			lacks = append(lacks, "link "+pod.HostLink()+" up")
		case pod.Link == cluster.Routed:
			holds("the route to", pod.HostLink(), pod.Addresses...)
		case link.Attrs().MasterIndex == 0:
			lacks = append(lacks, "link "+pod.HostLink()+" on its bridge")
		}
	}
	return lacks, nil
}

func (k *Kernel) lackingRoutes(plans []*plan.Node, names map[int]string) (lacks []string, _ error) {
	routes, err := k.route.Routes(netlink.Route{Protocol: RouteProtocol}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	if err != nil {
		return nil, err
	}
	have := map[route]bool{}
	for _, entry := range routes {
		have[decodeRoute(entry, names[entry.LinkIndex])] = true
	}
	rules, err := k.route.Rules()
	for _, p := range plans {
		for _, r := range p.Routes {
			if !have[routeOf(r)] {
				lacks = append(lacks, "route "+routeOf(r).String())
			}
		}
		for _, r := range p.Rules {
			if !slices.ContainsFunc(rules, func(entry netlink.Rule) bool { return decodeRule(entry) == r }) {
				lacks = append(lacks, "rule "+ruleText(r))
			}
		}
	}
	return lacks, err
}

func (k *Kernel) lackingRemotes(link netlink.Link, t *plan.Tunnel) (lacks []string, _ error) {
	have := map[netip.Addr]bool{}
	for _, family := range []int{unix.AF_BRIDGE, unix.AF_UNSPEC} {
		entries, err := k.route.Neighbors(link, family)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if a, ok := netipx.FromStdIP(entry.IP); ok && entry.State&netlink.NUD_PERMANENT != 0 {
				have[a] = true
			}
		}
	}
	for _, r := range t.Remotes {
		if !have[r.Underlay] || slices.ContainsFunc(r.NextHops, func(a netip.Addr) bool { return !have[a] }) {
			lacks = append(lacks, "the tunnel's entries for "+r.Name)
		}
	}
	return lacks, nil
}
