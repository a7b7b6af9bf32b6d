//go:build linux

package datapath

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func (a *applier) links() error {
	if err := a.removeStaleLinks(); err != nil {
		return err
	}
	if err := a.releaseUplinks(); err != nil {
		return err
	}
	for _, p := range a.Plans {
		for _, u := range p.Uplinks {
			if err := a.uplink(u); err != nil {
				return err
			}
		}
		if hasOwnBridge(p) {
			if err := a.bridge(&p.Network); err != nil {
				return err
			}
		}
		if p.Tunnel != nil {
			if err := a.tunnel(p.Tunnel); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *applier) removeStaleLinks() error {
	links, err := a.route.Links()
	if err != nil {
		return err
	}
	for _, link := range links {
		name := link.Attrs().Name
		var stale bool
		switch link := link.(type) {
		case *netlink.Veth:
			stale = (isHashed(vethPrefix, name) || isHashed(portPrefix, name)) && len(a.Plans) == 0
		case *netlink.Bridge:
			stale = isHashed(bridgePrefix, name) && !slices.ContainsFunc(a.Plans, func(p *plan.Node) bool {
				return hasOwnBridge(p) && BridgeName(p.Network.Name) == name
			})
		case *netlink.Vxlan:
			stale = name == plan.TunnelLink && !slices.ContainsFunc(a.Plans, func(p *plan.Node) bool {
				return p.Tunnel != nil && sameTunnel(link, p.Tunnel)
			})
		}
		if stale {
			if err := a.did(a.route.Remove(name), remove, "link %s", name); err != nil {
				return err
			}
		}
	}
	return nil
}

// own returns a link of ours, made from the template if need be, and gives it the settings.
func (a *applier) own(template netlink.Link, settings []setting) (netlink.Link, error) {
	name := template.Attrs().Name
	link, err := a.route.Find(name)
	if err != nil {
		return nil, err
	}
	if link != nil {
		return link, a.ensure(settings...)
	}
	if err := a.did(a.route.LinkAdd(template), add, "link %s (%s)", name, template.Type()); err != nil {
		return nil, err
	}
	if _, err := ensure(settings); err != nil {
		return nil, err
	}
	return a.route.Need(name)
}

// raise brings a link up with the MTU, unless that is zero.
func (a *applier) raise(link netlink.Link, mtu int) error {
	attrs := link.Attrs()
	if mtu != 0 && attrs.MTU != mtu {
		if err := a.did(a.route.LinkSetMTU(link, mtu), set, "the MTU of %s to %d", attrs.Name, mtu); err != nil {
			return err
		}
	}
	if attrs.Flags&net.FlagUp != 0 {
		return nil
	}
	return a.did(a.route.LinkSetUp(link), set, "link %s up", attrs.Name)
}

// addresses gives the link those wanted that it lacks, and takes away the others that are stale.
func (a *applier) addresses(link netlink.Link, want []netip.Prefix, stale func(netip.Prefix, netlink.Addr) bool) error {
	list, err := a.route.Addresses(link)
	if err != nil {
		return err
	}
	name := link.Attrs().Name
	var have []netip.Addr
	for _, addr := range list {
		p, _ := netipx.FromStdIPNet(addr.IPNet)
		if slices.Contains(want, p) || !stale(p, addr) {
			have = append(have, p.Addr())
		} else if err := a.did(a.route.AddrDel(link, &addr), remove, "address %s on %s", p, name); err != nil {
			return err
		}
	}
	for _, p := range want {
		if !slices.Contains(have, p.Addr()) {
			if err := a.did(a.route.AddAddress(link, p), add, "address %s on %s", p, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func always(netip.Prefix, netlink.Addr) bool { return true }
func never(netip.Prefix, netlink.Addr) bool  { return false }

func (a *applier) uplink(u plan.Uplink) error {
	link, err := a.route.Need(u.Name)
	if err != nil {
		return err
	}
	if err := a.raise(link, u.MTU); err != nil {
		return err
	}
	return a.addresses(link, prefixes.Singles(u.Addresses), never)
}

func uplinkAddresses(plans []*plan.Node) map[string][]netip.Prefix {
	out := map[string][]netip.Prefix{}
	for _, p := range plans {
		for _, u := range p.Uplinks {
			out[u.Name] = append(out[u.Name], prefixes.Singles(u.Addresses)...)
		}
	}
	return out
}

// releaseUplinks takes back the addresses that only former plans had. One that
// the system configured itself has a prefix or a lifetime, and stays.
func (a *applier) releaseUplinks() error {
	const ours = unix.IFA_F_PERMANENT | unix.IFA_F_NOPREFIXROUTE
	wanted := uplinkAddresses(a.Plans)
	for name, former := range uplinkAddresses(a.Former) {
		link, err := a.route.Find(name)
		if link != nil {
			err = a.addresses(link, nil, func(p netip.Prefix, addr netlink.Addr) bool {
				return slices.Contains(former, p) && !slices.Contains(wanted[name], p) && addr.Flags&ours == ours
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
