package doctor

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/kernel/xtables"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func (g *gatherer) readRules() {
	legacy, err := xtables.Inspect()
	g.read("the rules of iptables-legacy", err)
	g.tables = legacy
	// Asking would load the module, and without it there are no rules.
	if k := &g.kernel; k.config["NF_TABLES"] == "m" && k.loaded != nil && !k.loaded["nf_tables"] {
		return
	}
	socket, err := nfnetlink.Open()
	if err == nil {
		defer socket.Close()
		var tables []*netfilter.Table
		tables, err = nft.Conn{Socket: socket}.Inspect(func(c *netfilter.Chain) bool {
			return holdsPortMaps(c) || c.Base != nil && c.Table.Name != datapath.PolicyTable && (c.Base.Hook == netfilter.Forward || c.Base.Hook == netfilter.Postrouting && c.Base.NAT)
		})
		g.tables = slices.Concat(tables, legacy)
	}
	g.read("the rules of nftables", err)
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	p, _ := netipx.FromStdIPNet(n)
	return p
}

func (g *gatherer) readNetwork() error {
	handle, err := rtnl.Open()
	if err != nil {
		return err
	}
	defer handle.Close()
	links, errLinks := handle.Links()
	addresses, errAddresses := handle.Addresses(nil)
	routes, errRoutes := handle.Routes(netlink.Route{}, netlink.RT_FILTER_TABLE)
	if err := cmp.Or(errLinks, errAddresses, errRoutes); err != nil {
		return err
	}
	byIndex := map[int]*link{}
	for _, l := range links {
		a := l.Attrs()
		byIndex[a.Index] = &link{Link: netfilter.Link{Name: a.Name, Index: a.Index}, kind: l.Type(), mtu: a.MTU}
		g.links = append(g.links, byIndex[a.Index])
	}
	for _, a := range addresses {
		if l, p := byIndex[a.LinkIndex], prefixOf(a.IPNet); l != nil && (p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast()) {
			l.addresses = append(l.addresses, p)
		}
	}
	for _, r := range routes {
		hops := r.MultiPath
		if len(hops) == 0 {
			hops = []*netlink.NexthopInfo{{LinkIndex: r.LinkIndex, Gw: r.Gw, Via: r.Via}}
		}
		for _, hop := range hops {
			if l := byIndex[hop.LinkIndex]; l != nil && r.Type == unix.RTN_UNICAST && r.Dst != nil {
				g.routes = append(g.routes, route{r.Table, r.Priority, r.MTU, prefixOf(r.Dst), l, hop.Gw != nil || hop.Via != nil})
			}
		}
	}
	rules, err := handle.Rules()
	g.read("the routing rules", err)
	for _, r := range slices.DeleteFunc(rules, func(r netlink.Rule) bool { return r.Family != netlink.FAMILY_V4 || r.Invert }) {
		g.rules = append(g.rules, plan.Rule{Family: cluster.IPv4, Priority: r.Priority, From: prefixOf(r.Src), Mark: r.Mark, Table: r.Table})
	}
	g.readLinkDetails(links, byIndex)
	g.readSysctls()
	return nil
}

func (g *gatherer) readLinkDetails(links []netlink.Link, byIndex map[int]*link) {
	hairpins, err := rtnl.HairpinPorts()
	g.read("the bridges' ports", err)
	var veths []netlink.Link
	for _, raw := range links {
		l := byIndex[raw.Attrs().Index]
		l.master, l.hairpin = byIndex[raw.Attrs().MasterIndex], hairpins[l.Index] || err != nil
		switch raw := raw.(type) {
		case *netlink.Veth:
			if raw.NetNsID >= 0 && !g.isUplink(l) {
				veths = append(veths, raw)
			}
		case *netlink.Bridge:
			ipv4, ipv6, _ := rtnl.BridgeCallsNetfilter(l.Index) // it fails for one that has just gone
			l.filters = map[cluster.Family]bool{cluster.IPv4: ipv4, cluster.IPv6: ipv6}
		case *netlink.Vxlan:
			local, _ := netipx.FromStdIP(raw.SrcAddr)
			l.underlay = cmp.Or(byIndex[raw.VtepDevIndex], g.holder(local))
			l.overhead = cluster.VXLAN.Overhead(cluster.FamilyOf(cmp.Or(local, netip.IPv4Unspecified())))
		case *netlink.Iptun:
			l.overhead = cluster.IPIP.Overhead(cluster.IPv4)
		}
	}
	peers, err := rtnl.Peers(veths)
	g.peersRead = g.read("the pods' own interfaces", err)
	for index, peer := range peers {
		byIndex[index].peer = &peer
	}
}

func (g *gatherer) readSysctls() {
	keys := []sysctl.Key{ipForward, conntrackCount, conntrackMax, bridgeFilter(cluster.IPv4), bridgeFilter(cluster.IPv6), forwarding6}
	for _, l := range append([]*link{{Link: netfilter.Link{Name: "all"}}}, g.links...) {
		for _, name := range []string{"forwarding", "rp_filter", "src_valid_mark"} {
			keys = append(keys, sysctl.OfLink(cluster.IPv4, l.Name, name))
		}
	}
	g.sysctls = map[sysctl.Key]string{}
	for _, key := range keys {
		if value, err := key.Get(); !errors.Is(err, fs.ErrNotExist) && g.read("the sysctls", err) {
			g.sysctls[key] = value
		}
	}
	if g.sysctls[ipForward] == "" {
		g.read("the sysctls", errors.New("/proc/sys/net is not there"))
	}
}
