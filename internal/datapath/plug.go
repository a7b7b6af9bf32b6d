//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// ErrBridgeTaken means that a link of the bridge's name exists, and cannot serve as it is.
var ErrBridgeTaken = errors.New("the bridge cannot be used")

// A Plug is a pod's connection to a bridge, as the reference plugin's configuration
// describes it. The bridge may be shared with other programs, so it is never removed.
type Plug struct {
	Bridge string
	// Node goes into a new bridge's MAC address, since an operator may join the bridges of several.
	Node string
	// MTU is the kernel's default if it is zero.
	MTU int
	// Gateway has the bridge hold the gateways' addresses, and Force lets them replace others.
	Gateway, Force, Promiscuous bool
	Hairpin, Isolated           bool
	MAC                         net.HardwareAddr

	Addresses []Address
	Routes    []PodRoute
}

// A PodRoute is a route in the pod. Without Via, it goes by its family's first gateway.
type PodRoute struct {
	To                                  netip.Prefix
	Via                                 netip.Addr
	Priority, Table, Scope, MTU, AdvMSS int
}

// Plug connects the pod by the veth named port, and returns once packets can
// pass. It adds what is missing from a connection that exists.
func (k *Kernel) Plug(p *Plug, port string, ns *rtnl.Namespace, name string) (*Wiring, error) {
	w := plugger{applier: applier{Kernel: k}, Plug: p, port: port, ns: ns, name: name}
	for _, step := range []func() error{w.findBridge, w.gateways, w.pair, w.podEnd, w.raise, w.podRoutes, w.await} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	// Its MTU and MAC address may have followed the new port's.
	bridge, err := k.route.Need(p.Bridge)
	if err != nil {
		return nil, err
	}
	return &Wiring{Bridge: bridge.Attrs(), Veth: w.outer.Attrs(), Inside: w.inner.Attrs(), Addresses: p.Addresses}, nil
}

// A plugger is one run of [Kernel.Plug]. Its methods follow in the order in which they run.
type plugger struct {
	applier
	*Plug
	port string
	ns   *rtnl.Namespace
	name string

	bridge, outer, inner netlink.Link
}

func (w *plugger) findBridge() (err error) {
	if w.bridge, err = w.route.Find(w.Bridge); err != nil {
		return err
	}
	if w.bridge == nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU, attrs.HardwareAddr = w.Bridge, w.MTU, macFor(w.Node+w.Bridge)
		settings := []setting{ipv6IfThere(w.Bridge, "accept_ra", "0"), ipv6IfThere(w.Bridge, "accept_dad", "0")}
		if w.bridge, err = w.own(&netlink.Bridge{LinkAttrs: attrs}, settings); err != nil {
			return err
		}
	}
	if kind := w.bridge.Type(); kind != "bridge" {
		return fmt.Errorf("%w: %s is a %s: set %q to another name", ErrBridgeTaken, w.Bridge, kind, "bridge")
	}
	if w.Promiscuous && w.bridge.Attrs().Promisc == 0 {
		if err := w.route.SetPromiscOn(w.bridge); err != nil {
			return fmt.Errorf("make %s promiscuous: %w", w.Bridge, err)
		}
	}
	return w.applier.raise(w.bridge, 0)
}

func ipv6IfThere(link, name, value string) setting {
	return setting{sysctl.OfLink(cluster.IPv6, link, name), value, true}
}

func (w *plugger) gateways() error {
	if !w.Gateway || len(w.Addresses) == 0 {
		return nil
	}
	var want []netip.Prefix
	for _, a := range w.Addresses {
		want = append(want, netip.PrefixFrom(a.Gateway, a.Prefix.Bits()))
		if err := w.forward(cluster.FamilyOf(a.Gateway)); err != nil {
			return err
		}
	}
	held, err := w.route.Addresses(w.bridge)
	if err != nil {
		return err
	}
	missing := slices.Clone(want)
	for _, addr := range held {
		missing = slices.DeleteFunc(missing, func(p netip.Prefix) bool { return p == prefixOf(addr.IPNet) })
	}
	if len(missing) == 0 {
		return nil
	}
	// A bridge may have several IPv6 subnets, but only one of IPv4.
	inTheWay := func(p netip.Prefix, _ netlink.Addr) bool {
		return !slices.Contains(want, p) && slices.ContainsFunc(missing, func(m netip.Prefix) bool { return p.Addr().Is4() && m.Addr().Is4() || p.Overlaps(m) })
	}
	for _, addr := range held {
		if p := prefixOf(addr.IPNet); !w.Force && inTheWay(p, addr) {
			return fmt.Errorf("%w: %s has the address %s, not %s: use another bridge, or set forceAddress to replace it", ErrBridgeTaken, w.Bridge, p, missing[0])
		}
	}
	// Or the gateway's MAC address would follow the lowest of the ports'.
	if mac := w.bridge.Attrs().HardwareAddr; slices.ContainsFunc(mac, func(b byte) bool { return b != 0 }) {
		if err := w.route.LinkSetHardwareAddr(w.bridge, mac); err != nil {
			return fmt.Errorf("fix the MAC address of %s: %w", w.Bridge, err)
		}
	}
	if slices.ContainsFunc(missing, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		if err := w.ensure(ipv6Setting(w.Bridge, "disable_ipv6", "0")); err != nil {
			return err
		}
	}
	return w.addresses(w.bridge, want, inTheWay)
}

func (w *plugger) pair() (err error) {
	mac := w.MAC
	switch {
	case mac != nil:
	case len(w.Addresses) > 0:
		mac = macFor(w.Addresses[0].Prefix.Addr().String())
	default:
		mac = macFor(w.port + w.name)
	}
	w.outer, w.inner, err = w.ensurePair(w.port, w.ns, w.name, w.MTU, mac)
	return err
}

// podEnd comes before the link is up, which then announces the addresses to those who knew their last holder.
func (w *plugger) podEnd() error {
	settings := []setting{
		{key: sysctl.OfLink(cluster.IPv4, w.name, "arp_notify"), value: "1"},
		ipv6IfThere(w.name, "accept_dad", "0"), ipv6IfThere(w.name, "ndisc_notify", "1"),
	}
	if slices.ContainsFunc(w.Addresses, func(a Address) bool { return a.Prefix.Addr().Is6() }) {
		settings = append(settings, ipv6Setting("lo", "disable_ipv6", "0"),
			ipv6Setting(w.name, "disable_ipv6", "0"), ipv6Setting(w.name, "keep_addr_on_down", "1"))
	}
	err := w.ns.Do(func() error {
		_, err := ensure(settings)
		return err
	})
	for _, a := range w.Addresses {
		if err == nil {
			err = w.ns.AddSourceAddress(w.inner, a.Prefix)
		}
	}
	return err
}

func (w *plugger) raise() error {
	if err := w.ensure(withoutIPv6(w.port)); err != nil {
		return err
	}
	if err := w.join(w.bridge, w.outer, w.Hairpin); err != nil {
		return err
	}
	if w.Isolated {
		if err := w.route.LinkSetIsolated(w.outer, true); err != nil {
			return fmt.Errorf("isolate port %s: %w", w.port, err)
		}
	}
	if err := errors.Join(w.route.LinkSetUp(w.outer), w.ns.LinkSetUp(w.inner)); err != nil {
		return fmt.Errorf("bring up the links of %s: %w", w.ns.Path, err)
	}
	return errors.Join(w.route.AwaitRunning(w.outer), w.ns.AwaitRunning(w.inner))
}

func (w *plugger) podRoutes() error {
	index := w.inner.Attrs().Index
	// In any table, since a later plugin may have moved it.
	existing, err := w.ns.Routes(netlink.Route{LinkIndex: index, Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	for _, r := range w.Routes {
		for _, a := range w.Addresses {
			if !r.Via.IsValid() && a.Gateway.BitLen() == r.To.Addr().BitLen() && r.Scope < unix.RT_SCOPE_LINK {
				r.Via = a.Gateway
			}
		}
		if slices.ContainsFunc(existing, func(e netlink.Route) bool { return prefixOf(e.Dst) == r.To && e.Protocol != unix.RTPROT_KERNEL }) {
			continue
		}
		err := w.ns.RouteAddEcmp(&netlink.Route{
			LinkIndex: index, Dst: netipx.PrefixIPNet(r.To), Gw: r.Via.AsSlice(),
			Priority: r.Priority, Table: r.Table, Scope: netlink.Scope(r.Scope), MTU: r.MTU, AdvMSS: r.AdvMSS,
		})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add route %s in the pod: %w", route{table: plan.MainTable, to: r.To, link: w.name, via: r.Via}, err)
		}
	}
	return nil
}

func (w *plugger) await() error {
	for _, a := range w.Addresses {
		if err := w.ns.AwaitAddress(w.inner, a.Prefix.Addr()); err != nil {
			return err
		}
		if !w.Gateway {
			continue
		}
		// On the operator's own bridge, spanning tree may hold the port back for longer than we wait.
		if w.route.AwaitRunning(w.bridge) != nil {
			return nil //nolint:nilerr // the pod is wired all the same
		}
		if err := w.route.AwaitAddress(w.bridge, a.Gateway); err != nil {
			return err
		}
	}
	return nil
}

// ReferencePort names the port of the bridge that the pod's interface leads to, if another program made it.
func (k *Kernel) ReferencePort(bridge string, ns *rtnl.Namespace, name string) string {
	// A link that cannot be looked up is not there to be found.
	inner, _ := ns.Find(name)
	master, _ := k.route.Find(bridge)
	if inner == nil || master == nil || inner.Type() != "veth" {
		return ""
	}
	outer, err := k.route.LinkByIndex(inner.Attrs().ParentIndex)
	if err != nil || outer.Attrs().ParentIndex != inner.Attrs().Index || outer.Attrs().MasterIndex != master.Attrs().Index {
		return ""
	}
	if port := outer.Attrs().Name; !isHashed(portPrefix, port) && !isHashed(vethPrefix, port) {
		return port
	}
	return ""
}

// OpenLoopback lets the node's connections from 127.0.0.1 reach the pod, if that is on one of its links.
func (k *Kernel) OpenLoopback(pod netip.Addr) error {
	routes, _ := k.route.RouteGet(pod.AsSlice()) // without a route there is nothing to open
	if len(routes) == 0 || routes[0].Gw != nil {
		return nil
	}
	link, err := k.route.LinkByIndex(routes[0].LinkIndex)
	if err == nil {
		_, err = ensure([]setting{{key: sysctl.OfLink(cluster.IPv4, link.Attrs().Name, "route_localnet"), value: "1"}})
	}
	return err
}
