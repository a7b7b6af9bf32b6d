//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// lastResort is the metric of an unreachable route, which yields to any other for its prefix.
const lastResort = 1 << 20

// A route is a [plan.Route] without its reason, so that two can be compared.
type route struct {
	table       int
	to          netip.Prefix
	link        string
	via, source netip.Addr
}

func routeOf(r plan.Route) route { return route{r.Table, r.To, r.Link, r.Via, r.Source} }

// place is what the kernel tells routes apart by.
func (r route) place() route {
	if r.link == "" {
		return r
	}
	return route{table: r.table, to: r.to, link: "any"}
}

// String is in the words of `ip route`.
func (r route) String() string {
	words := []string{r.to.String()}
	if r.link == "" {
		words = []string{"unreachable", r.to.String()}
	}
	if r.via.IsValid() {
		words = append(words, "via", r.via.String())
	}
	if r.link != "" {
		words = append(words, "dev", r.link)
	}
	if r.source.IsValid() {
		words = append(words, "src", r.source.String())
	}
	if r.table != plan.MainTable {
		words = append(words, "table", fmt.Sprint(r.table))
	}
	return strings.Join(words, " ")
}

func (r route) encode(linkIndex int) *netlink.Route {
	out := &netlink.Route{
		Table: r.table, Dst: netipx.PrefixIPNet(r.to), LinkIndex: linkIndex, Protocol: RouteProtocol,
		Gw: r.via.AsSlice(), Src: r.source.AsSlice(),
	}
	switch {
	case r.link == "":
		out.Type, out.Priority = unix.RTN_UNREACHABLE, lastResort
	case r.via.IsValid():
		out.Flags = int(netlink.FLAG_ONLINK)
	default:
		out.Scope = netlink.SCOPE_LINK
	}
	return out
}

func decodeRoute(r netlink.Route, link string) route {
	out := route{table: r.Table, to: prefixOf(r.Dst)}
	if r.Type != unix.RTN_UNREACHABLE {
		out.link = link
	}
	out.via, _ = netipx.FromStdIP(r.Gw)
	out.source, _ = netipx.FromStdIP(r.Src)
	return out
}

// prefixOf returns the zero Prefix for nil.
func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	addr, _ := netipx.FromStdIP(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr, bits)
}

// routes leaves alone those to pods, which come and go with their veths.
func (a *applier) routes() error {
	links, err := a.route.Links()
	if err != nil {
		return err
	}
	names, indexes := map[int]string{}, map[string]int{}
	for _, link := range links {
		names[link.Attrs().Index], indexes[link.Attrs().Name] = link.Attrs().Name, link.Attrs().Index
	}
	list, err := a.route.Routes(netlink.Route{Protocol: RouteProtocol}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	have := map[route]route{}
	for _, entry := range list {
		r := decodeRoute(entry, names[entry.LinkIndex])
		have[r.place()] = r
	}
	wanted := map[route]bool{}
	for _, p := range a.Plans {
		for _, planned := range p.Routes {
			r := routeOf(planned)
			wanted[r.place()] = true
			if err := a.putRoute(r, have, indexes); err != nil {
				return err
			}
		}
	}
	for _, entry := range list {
		r := decodeRoute(entry, names[entry.LinkIndex])
		if wanted[r.place()] || isHashed(vethPrefix, r.link) {
			continue
		}
		entry.Flags = 0 // the kernel reports flags that it refuses in a request
		if err := a.did(a.route.RouteDel(&entry), remove, "route %s", r); err != nil {
			return err
		}
	}
	return nil
}

// putRoute replaces a route of ours in one step, and never another program's.
func (a *applier) putRoute(r route, have map[route]route, indexes map[string]int) error {
	old, replaces := have[r.place()]
	index, linked := indexes[r.link]
	var err error
	switch {
	case replaces && old == r:
		return nil
	case r.link != "" && !linked:
		err = fmt.Errorf("there is no link %s", r.link)
	case replaces:
		err = a.route.RouteReplace(r.encode(index))
	default:
		if err = a.route.RouteAdd(r.encode(index)); errors.Is(err, unix.EEXIST) {
			err = fmt.Errorf("another program has a route to %s: remove that one, or use another range", r.to)
		}
	}
	have[r.place()] = r
	return a.did(err, add, "route %s", r)
}

// ruleText is in the words of `ip rule`.
func ruleText(r plan.Rule) string {
	text := fmt.Sprintf("%s priority %d", r.Family, r.Priority)
	if r.From.IsValid() {
		text += " from " + r.From.String()
	}
	if r.Mask != 0 {
		text += fmt.Sprintf(" fwmark %#x/%#x", r.Mark, r.Mask)
	}
	return text + fmt.Sprintf(" lookup %d", r.Table)
}

func encodeRule(r plan.Rule) *netlink.Rule {
	out := netlink.NewRule()
	out.Family = cluster.Pick(r.Family, netlink.FAMILY_V4, netlink.FAMILY_V6)
	out.Priority, out.Table, out.Protocol = r.Priority, r.Table, RouteProtocol
	if r.From.IsValid() {
		out.Src = netipx.PrefixIPNet(r.From)
	}
	if r.Mask != 0 {
		out.Mark, out.Mask = r.Mark, &r.Mask
	}
	return out
}

func decodeRule(r netlink.Rule) plan.Rule {
	out := plan.Rule{Family: cluster.IPv4, Priority: r.Priority, From: prefixOf(r.Src), Mark: r.Mark, Table: r.Table}
	if r.Family == netlink.FAMILY_V6 {
		out.Family = cluster.IPv6
	}
	if r.Mask != nil {
		out.Mask = *r.Mask
	}
	return out
}

func (a *applier) rules() error {
	list, err := a.route.Rules()
	if err != nil {
		return err
	}
	missing := map[plan.Rule]bool{}
	for _, p := range a.Plans {
		for _, r := range p.Rules {
			missing[r] = true
		}
	}
	for _, entry := range list {
		switch r := decodeRule(entry); {
		case entry.Protocol != RouteProtocol:
		case missing[r]:
			delete(missing, r)
		default:
			if err := a.did(a.route.RuleDel(&entry), remove, "rule %s", ruleText(r)); err != nil {
				return err
			}
		}
	}
	for _, p := range a.Plans {
		for _, r := range p.Rules {
			if !missing[r] {
				continue
			}
			delete(missing, r)
			if err := a.did(a.route.RuleAdd(encodeRule(r)), add, "rule %s", ruleText(r)); err != nil {
				return err
			}
		}
	}
	return nil
}
