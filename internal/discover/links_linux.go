package discover

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Links lists the node's links by name, without Plumbline's own. A link has only
// the addresses that can stand for the node, and none while it is down.
func Links() ([]Link, error) {
	links, err := dump("links", netlink.LinkList)
	if err != nil {
		return nil, err
	}
	addrs, err := dump("addresses", func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	routes, err := dump("routes", func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	defaults := slices.Concat(defaultLinks(routes, netlink.FAMILY_V4), defaultLinks(routes, netlink.FAMILY_V6))
	var found []Link
	for _, link := range links {
		attrs := link.Attrs()
		// A bond's ports and an ENI's other functions may share their master's MAC.
		if isOurs(link) || attrs.RawFlags&unix.IFF_SLAVE != 0 {
			continue
		}
		l := Link{
			Link: plan.Link{Name: attrs.Name, MTU: attrs.MTU, DefaultRoute: slices.Contains(defaults, attrs.Index)},
			MAC:  attrs.HardwareAddr.String(), Software: isSoftware(link, links),
		}
		if attrs.Flags&net.FlagUp != 0 {
			l.Addresses = ownAddresses(attrs.Index, addrs, routes)
			l.Deprecated = flagged(attrs.Index, addrs, unix.IFA_F_DEPRECATED)
			l.Secondary = keep(flagged(attrs.Index, addrs, unix.IFA_F_SECONDARY), netip.Addr.Is4)
		}
		if link.Type() == "veth" && len(l.Addresses) == 0 {
			l.Guests = routedTo(attrs.Index, routes)
		}
		found = append(found, l)
	}
	slices.SortFunc(found, func(a, b Link) int { return cmp.Compare(a.Name, b.Name) })
	return found, nil
}

func routedTo(index int, routes []netlink.Route) (addresses []netip.Addr) {
	for _, r := range routes {
		if r.LinkIndex != index || r.Dst == nil {
			continue
		}
		if ones, bits := r.Dst.Mask.Size(); ones == bits {
			if a, ok := netip.AddrFromSlice(r.Dst.IP); ok {
				addresses = append(addresses, a.Unmap())
			}
		}
	}
	return addresses
}

func isOurs(link netlink.Link) bool {
	return strings.HasPrefix(link.Attrs().Name, "pl") && slices.Contains([]string{"veth", "bridge", "vxlan"}, link.Type())
}

// isSoftware does not count a bridge over a real interface, which takes that one's place.
func isSoftware(link netlink.Link, all []netlink.Link) bool {
	if link.Type() == "bridge" {
		return !slices.ContainsFunc(all, func(port netlink.Link) bool {
			return port.Attrs().MasterIndex == link.Attrs().Index && slices.Contains([]string{"device", "bond", "vlan"}, port.Type())
		})
	}
	return link.Attrs().Flags&net.FlagLoopback != 0 ||
		slices.Contains([]string{"dummy", "geneve", "ip6tnl", "ipip", "tuntap", "vxlan", "wireguard"}, link.Type())
}

func flagged(index int, addrs []netlink.Addr, flag int) []netip.Addr {
	var out []netip.Addr
	for _, addr := range addrs {
		if a, ok := netipx.FromStdIP(addr.IP); ok && addr.LinkIndex == index && addr.Flags&flag != 0 {
			out = append(out, a)
		}
	}
	return out
}

// dump repeats a listing that a change interrupted, since a partial one could hide the primary link.
func dump[T any](what string, list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list this node's %s: %w", what, err)
	}
	return items, nil
}

func ownAddresses(index int, addrs []netlink.Addr, routes []netlink.Route) []netip.Prefix {
	// In IPv6 the secondary flag marks a temporary address.
	const unfit = unix.IFA_F_SECONDARY | unix.IFA_F_TENTATIVE | unix.IFA_F_DADFAILED
	var ipv4, ipv6, deprecated []netip.Prefix
	for _, addr := range addrs {
		p, ok := netipx.FromStdIPNet(addr.IPNet)
		switch {
		case !ok || addr.LinkIndex != index || addr.Flags&unfit != 0 || !p.Addr().IsGlobalUnicast():
		case addr.Flags&unix.IFA_F_DEPRECATED != 0:
			deprecated = append(deprecated, p)
		case p.Addr().Is4():
			ipv4 = append(ipv4, p)
		default:
			ipv6 = append(ipv6, p)
		}
	}
	// The kernel lists IPv6 newest first. The oldest must lead, or a floating
	// address would become the node's when it arrives.
	slices.Reverse(ipv6)
	own := slices.Concat(ipv4, ipv6, deprecated)
	for i, p := range own {
		if p.IsSingleIP() {
			own[i] = netip.PrefixFrom(p.Addr(), onLinkBits(index, p.Addr(), routes))
		}
	}
	return own
}

// onLinkBits finds the subnet of a lone address, such as one from DHCPv6, in the link's routes.
func onLinkBits(index int, a netip.Addr, routes []netlink.Route) int {
	bits := a.BitLen()
	for _, route := range routes {
		if route.LinkIndex != index || route.Gw != nil || route.Via != nil || isDefault(route) {
			continue
		}
		if to, ok := netipx.FromStdIPNet(route.Dst); ok && to.Contains(a) {
			bits = min(bits, to.Bits())
		}
	}
	return bits
}

// defaultLinks returns the indexes of the links that carry the family's best default route.
func defaultLinks(routes []netlink.Route, family int) []int {
	defaults := keep(routes, func(r netlink.Route) bool {
		return r.Family == family && r.Type == unix.RTN_UNICAST && isDefault(r)
	})
	if len(defaults) == 0 {
		return nil
	}
	best := slices.MinFunc(defaults, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
	indexes := []int{best.LinkIndex}
	for _, hop := range best.MultiPath {
		indexes = append(indexes, hop.LinkIndex)
	}
	return indexes
}

func isDefault(route netlink.Route) bool {
	if route.Dst == nil {
		return true
	}
	ones, _ := route.Dst.Mask.Size()
	return ones == 0
}
