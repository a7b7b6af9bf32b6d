//go:build linux

// Package rtnl wraps vishvananda/netlink: it takes netip types, retries
// interrupted dumps, and opens no netfilter socket, which is slow to close.
package rtnl

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// A Handle reaches the links, addresses and routes of one network namespace.
type Handle struct{ *netlink.Handle }

// Open returns a handle on the calling thread's namespace.
func Open() (Handle, error) {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return Handle{}, fmt.Errorf("open a routing socket: %w", err)
	}
	return Handle{h}, nil
}

// whole repeats a dump that a change interrupted. Nothing may be deleted on the strength of a partial list.
func whole[T any](what string, dump func() ([]T, error)) ([]T, error) {
	const attempts = 20
	var err error
	for range attempts {
		var list []T
		if list, err = dump(); err == nil {
			return list, nil
		}
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return nil, fmt.Errorf("list %s: %w", what, err)
}

// Links lists all links.
func (h Handle) Links() ([]netlink.Link, error) { return whole("links", h.LinkList) }

// Rules lists the routing rules of all families.
func (h Handle) Rules() ([]netlink.Rule, error) {
	return whole("routing rules", func() ([]netlink.Rule, error) { return h.RuleList(netlink.FAMILY_ALL) })
}

// Routes lists the routes of all families that equal the filter in the fields named by mask.
func (h Handle) Routes(filter netlink.Route, mask uint64) ([]netlink.Route, error) {
	return whole("routes", func() ([]netlink.Route, error) { return h.RouteListFiltered(netlink.FAMILY_ALL, &filter, mask) })
}

// Addresses lists a link's addresses.
func (h Handle) Addresses(link netlink.Link) ([]netlink.Addr, error) {
	return whole("addresses", func() ([]netlink.Addr, error) { return h.AddrList(link, netlink.FAMILY_ALL) })
}

// Neighbors lists a link's neighbors of an address family, or with AF_BRIDGE its forwarding entries.
func (h Handle) Neighbors(link netlink.Link, family int) ([]netlink.Neigh, error) {
	return whole("neighbors", func() ([]netlink.Neigh, error) { return h.NeighList(link.Attrs().Index, family) })
}

// Find returns the named link, or nil if there is none.
func (h Handle) Find(name string) (netlink.Link, error) {
	link, err := h.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up link %s: %w", name, err)
	}
	return link, nil
}

// Need returns the named link, which must exist.
func (h Handle) Need(name string) (netlink.Link, error) {
	link, err := h.Find(name)
	if link == nil && err == nil {
		err = fmt.Errorf("there is no link %s", name)
	}
	return link, err
}

// Remove deletes the named link, if there is one.
func (h Handle) Remove(name string) error {
	link, err := h.Find(name)
	if link == nil {
		return err
	}
	// A veth also goes when its peer's namespace does, at any moment.
	if err := h.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove link %s: %w", name, err)
	}
	return nil
}

// AddAddress gives the link an address, unless it has it. The address is usable
// without duplicate detection, and a single one brings no route with it.
func (h Handle) AddAddress(link netlink.Link, p netip.Prefix) error {
	if p.Addr().IsLinkLocalUnicast() {
		return h.addAddress(link, p, unix.RT_SCOPE_LINK) // so that masquerade never picks it
	}
	return h.AddSourceAddress(link, p)
}

// AddSourceAddress is [Handle.AddAddress] for an address that is the source
// towards any destination, as a pod's link-local one is with ipv4Egress.
func (h Handle) AddSourceAddress(link netlink.Link, p netip.Prefix) error {
	return h.addAddress(link, p, unix.RT_SCOPE_UNIVERSE)
}

func (h Handle) addAddress(link netlink.Link, p netip.Prefix, scope int) error {
	addr := &netlink.Addr{IPNet: netipx.PrefixIPNet(p), Scope: scope}
	if p.Addr().Is6() {
		addr.Flags |= unix.IFA_F_NODAD
	}
	if p.IsSingleIP() {
		addr.Flags |= unix.IFA_F_NOPREFIXROUTE
	}
	if err := h.AddrAdd(link, addr); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add address %s to %s: %w", p, link.Attrs().Name, err)
	}
	return nil
}

// AwaitRunning waits until the link passes packets, which is a moment after it is set up.
func (h Handle) AwaitRunning(link netlink.Link) error {
	return await(link.Attrs().Name+" to come up", func() bool {
		now, err := h.LinkByIndex(link.Attrs().Index)
		return err == nil && now.Attrs().RawFlags&unix.IFF_RUNNING != 0
	})
}

// AwaitAddress waits until the link answers to an address. Even without
// duplicate detection, the kernel finishes adding an IPv6 address in the background.
func (h Handle) AwaitAddress(link netlink.Link, a netip.Addr) error {
	if a.Is4() {
		return nil
	}
	index := link.Attrs().Index
	return await(fmt.Sprintf("%s to answer to %s", link.Attrs().Name, a), func() bool {
		routes, err := h.RouteGetWithOptions(a.AsSlice(), &netlink.RouteGetOptions{OifIndex: index, FIBMatch: true})
		return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL && routes[0].LinkIndex == index
	})
}

func await(what string, done func() bool) error {
	const limit = 5 * time.Second
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s for %s", limit, what)
		}
		// Not time.Sleep, which rounds up to a millisecond. Waking early does no harm.
		span := unix.NsecToTimespec(pause.Nanoseconds())
		_ = unix.Nanosleep(&span, nil)
	}
	return nil
}
