//go:build linux

package datapath

import (
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// tunnelMAC follows from a node's address, so nodes need not tell each other.
func tunnelMAC(underlay netip.Addr) net.HardwareAddr { return macFor("tunnel " + underlay.String()) }

// sameTunnel compares what cannot be changed on a live device.
func sameTunnel(have *netlink.Vxlan, want *plan.Tunnel) bool {
	return have.VxlanId == want.VNI && have.Port == want.Port && have.SrcAddr.Equal(want.Local.AsSlice()) &&
		have.HardwareAddr.String() == tunnelMAC(want.Local).String()
}

func (a *applier) tunnel(t *plan.Tunnel) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = plan.TunnelLink, t.MTU, tunnelMAC(t.Local)
	link, err := a.own(&netlink.Vxlan{LinkAttrs: attrs, VxlanId: t.VNI, Port: t.Port, SrcAddr: t.Local.AsSlice()}, nil)
	if err != nil {
		return err
	}
	if err := a.raise(link, t.MTU); err != nil { // first, as IPv6 settings exist only at a large enough MTU
		return err
	}
	has := func(f cluster.Family) bool { return f.Addr(t.Addresses).IsValid() }
	if err := a.ensure(nodeSide(plan.TunnelLink, has(cluster.IPv4), has(cluster.IPv6))...); err != nil {
		return err
	}
	if err := a.addresses(link, prefixes.Singles(t.Addresses), always); err != nil {
		return err
	}
	var underlays, hops []neighbor
	for _, r := range t.Remotes {
		mac := [6]byte(tunnelMAC(r.Underlay))
		underlays = append(underlays, neighbor{r.Underlay, mac})
		for _, hop := range r.NextHops {
			hops = append(hops, neighbor{hop, mac})
		}
	}
	if err := a.neighbors(link, unix.AF_BRIDGE, "forwarding entry", underlays); err != nil {
		return err
	}
	return a.neighbors(link, unix.AF_UNSPEC, "neighbor", hops)
}

// A neighbor ties an IP address to a MAC address: inside the tunnel, or as a forwarding entry outside it.
type neighbor struct {
	ip  netip.Addr
	mac [6]byte
}

func (n neighbor) encode(link netlink.Link, family int) *netlink.Neigh {
	entry := &netlink.Neigh{LinkIndex: link.Attrs().Index, Family: family, State: netlink.NUD_PERMANENT, IP: n.ip.AsSlice(), HardwareAddr: n.mac[:]}
	if family == unix.AF_BRIDGE {
		entry.Flags = netlink.NTF_SELF
	}
	return entry
}

// neighbors makes the link's permanent entries of the family exactly those wanted.
func (a *applier) neighbors(link netlink.Link, family int, what string, want []neighbor) error {
	list, err := a.route.Neighbors(link, family)
	if err != nil {
		return err
	}
	missing := map[neighbor]bool{}
	for _, n := range want {
		missing[n] = true
	}
	for _, entry := range list {
		ip, ok := netipx.FromStdIP(entry.IP)
		if !ok || entry.State&netlink.NUD_PERMANENT == 0 || len(entry.HardwareAddr) != 6 {
			continue
		}
		if n := (neighbor{ip, [6]byte(entry.HardwareAddr)}); missing[n] {
			delete(missing, n)
		} else if err := a.did(a.route.NeighDel(&entry), remove, "%s %s on %s", what, ip, plan.TunnelLink); err != nil {
			return err
		}
	}
	for _, n := range want {
		if !missing[n] {
			continue
		}
		delete(missing, n)
		if err := a.did(a.route.NeighSet(n.encode(link, family)), add, "%s %s on %s", what, n.ip, plan.TunnelLink); err != nil {
			return err
		}
	}
	return nil
}
