package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A builder lays out namespaces. It keeps its first error and does nothing after
// it, so that the layout reads as a description.
type builder struct {
	dir           string
	err           error
	spaces, links int
	// answering lists the spaces that answer probes.
	answering []answerer
}

// A space is a network namespace of the lab.
type space struct {
	*namespace.Net
	b       *builder
	name    string
	netlink *netlink.Handle
}

// A port is a link of a space.
type port struct {
	space *space
	netlink.Link
}

func (p port) name() string { return p.Attrs().Name }

func (s *space) try(what string, f func() error) {
	if s.b.err == nil {
		if err := f(); err != nil {
			s.b.err = fmt.Errorf("build the lab's %s: %s: %w", s.name, what, err)
		}
	}
}

func (b *builder) nextPath() string {
	b.spaces++
	return filepath.Join(b.dir, "netns", fmt.Sprint(b.spaces))
}

func (b *builder) space(name string) *space {
	s := &space{b: b, name: name}
	s.try("make its namespace", func() (err error) {
		if s.Net, err = namespace.New(b.nextPath()); err != nil {
			return err
		}
		return s.Do(func() (err error) {
			s.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
			return err
		})
	})
	return s
}

// scenery is a space that stands for a part of the world around the nodes.
// New namespaces inherit some of the host's settings, so those are stated.
func (b *builder) scenery(name string, forwards bool) *space {
	s := b.space(name)
	forward := map[bool]string{true: "1", false: "0"}[forwards]
	s.sysctl("ipv4/ip_forward", forward)
	s.sysctl("ipv6/conf/all/forwarding", forward)
	s.sysctl("ipv6/conf/default/accept_dad", "0")
	for _, conf := range []string{"all", "default"} {
		s.sysctl("ipv4/conf/"+conf+"/rp_filter", "0")
		s.sysctl("ipv4/conf/"+conf+"/send_redirects", "0")
	}
	return s
}

// sysctl sets a key under net/, if this kernel has it.
func (s *space) sysctl(key, value string) {
	s.try("set "+key, func() error {
		err := s.Do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) })
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (s *space) filter(family nft.Family, chains ...nft.Chain) {
	s.try("add rules", func() error {
		return s.Do(func() error { return nft.Apply(nft.Table{Family: family, Name: "lab", Chains: chains}) })
	})
}

func hooked(name string, kind nft.ChainType, point nft.Point, priority int32, rules ...nft.Rule) nft.Chain {
	return nft.Chain{Name: name, Hook: &nft.Hook{Type: kind, Point: point, Priority: priority}, Rules: rules}
}

// attrs gives a link a MAC of its own, and a name too unless it has one.
func (b *builder) attrs(name string, mtu int) netlink.LinkAttrs {
	b.links++
	a := netlink.NewLinkAttrs()
	a.Name, a.MTU, a.HardwareAddr = name, mtu, net.HardwareAddr{0x02, 0x1a, 0xb0, byte(b.links >> 16), byte(b.links >> 8), byte(b.links)}
	if name == "" {
		a.Name = fmt.Sprintf("lab%d", b.links)
	}
	return a
}

func (s *space) bridge(mtu int) port {
	snoop := false
	p := port{s, &netlink.Bridge{LinkAttrs: s.b.attrs("", mtu), MulticastSnooping: &snoop}}
	s.try("add a bridge", func() error { return s.netlink.LinkAdd(p.Link) })
	p.up()
	return p
}

// cable joins two spaces. Both ends are down; the near one gets the name, if there is one.
func (s *space) cable(name string, other *space, mtu int) (near, far port) {
	ours, theirs := s.b.attrs(name, mtu), s.b.attrs("", mtu)
	near, far = port{s, &netlink.Device{LinkAttrs: ours}}, port{other, &netlink.Device{LinkAttrs: theirs}}
	s.try("add a cable to "+other.name, func() error {
		veth := netlink.NewVeth(ours)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = theirs.Name, theirs.HardwareAddr, netlink.NsFd(other.FD())
		// Ends with equal indexes would wait up to a second for their carrier.
		veth.Index = 1000 + s.b.links
		if err := s.netlink.LinkAdd(veth); err != nil {
			return err
		}
		peer, err := other.netlink.LinkByName(theirs.Name)
		if err == nil {
			near.Link, far.Link = veth, peer
		}
		return err
	})
	return near, far
}

// nextHop is what each end of a wire calls the other.
func nextHop(f cluster.Family) netip.Addr {
	return netip.MustParseAddr(cluster.Pick(f, "169.254.0.1", "fe80::fffe"))
}

// wire is a cable that is up and needs no addresses: see [port.carry].
func (s *space) wire(other *space) (near, far port) {
	near, far = s.cable("", other, 65535)
	near.up()
	far.up()
	for _, f := range cluster.Families() {
		near.neighbor(nextHop(f), far)
		far.neighbor(nextHop(f), near)
	}
	return near, far
}

func (p port) up() {
	p.space.try("bring up "+p.name(), func() error { return p.space.netlink.LinkSetUp(p.Link) })
}

func (p port) join(bridge port) {
	p.space.try("plug in "+p.name(), func() error { return p.space.netlink.LinkSetMaster(p.Link, bridge.Link) })
	p.up()
}

func (p port) address(a netip.Prefix) {
	p.space.try("add "+a.String(), func() error {
		ipnet := &net.IPNet{IP: a.Addr().AsSlice(), Mask: net.CIDRMask(a.Bits(), a.Addr().BitLen())}
		return p.space.netlink.AddrReplace(p.Link, &netlink.Addr{IPNet: ipnet, Flags: unix.IFA_F_NODAD})
	})
}

// own gives the space an address on no link.
func (s *space) own(a netip.Addr) { s.loopback().address(prefixes.Single(a)) }

func (s *space) loopback() port {
	return port{s, &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}}
}

// neighbor tells the port for good that the address is at another port's MAC.
func (p port) neighbor(a netip.Addr, at port) {
	p.space.try("add the neighbor "+a.String(), func() error {
		return p.space.netlink.NeighSet(&netlink.Neigh{
			LinkIndex: p.Attrs().Index, IP: a.AsSlice(), HardwareAddr: at.Attrs().HardwareAddr, State: netlink.NUD_PERMANENT,
		})
	})
}

const mainTable = unix.RT_TABLE_MAIN

// route adds a route, in place of any for the same range and metric.
func (s *space) route(to netip.Prefix, r netlink.Route) {
	r.Dst = netipx.PrefixIPNet(to)
	s.try("route "+to.String(), func() error { return s.netlink.RouteReplace(&r) })
}

// routeVia leads ranges to a next hop on the port.
func (p port) routeVia(table int, to netip.Prefix, via netip.Addr) {
	p.space.route(to, netlink.Route{Table: table, LinkIndex: p.Attrs().Index, Gw: via.AsSlice(), Flags: unix.RTNH_F_ONLINK})
}

// carry leads ranges to the other end of a wire.
func (p port) carry(table int, ranges ...netip.Prefix) {
	for _, to := range ranges {
		p.routeVia(table, to, nextHop(cluster.FamilyOf(to.Addr())))
	}
}

func everything() []netip.Prefix {
	return []netip.Prefix{cluster.IPv4.Everything(), cluster.IPv6.Everything()}
}

// steer routes what comes in on the port by a table of its own: all of it, or only what is from one source.
func (p port) steer(table int, from netip.Addr) {
	for _, f := range cluster.Families() {
		rule := netlink.NewRule()
		rule.Family, rule.IifName, rule.Table, rule.Priority = cluster.Pick(f, unix.AF_INET, unix.AF_INET6), p.name(), table, 200
		if from.IsValid() {
			if cluster.FamilyOf(from) != f {
				continue
			}
			rule.Src, rule.Priority = netipx.AddrIPNet(from), 100
		}
		p.space.try("add a routing rule", func() error { return p.space.netlink.RuleAdd(rule) })
	}
}
