//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Wiring is a pod's connection to its node, as it was made.
type Wiring struct {
	// Bridge is nil on a routed network.
	Bridge, Veth, Inside *netlink.LinkAttrs
	Addresses            []Address
}

// An Address is a pod's place in one stack.
type Address struct {
	Stack   *plan.Stack  // nil on the drop-in
	Prefix  netip.Prefix // as it stands on the interface
	Gateway netip.Addr
	// Routes are the destinations that the pod reaches through the gateway.
	Routes []netip.Prefix
}

// ErrInterfaceTaken means that the pod has an interface of the name, and not from this attachment.
var ErrInterfaceTaken = errors.New("the pod already has an interface of that name")

// CanWire reports an error if something else has the name in the namespace.
func (k *Kernel) CanWire(veth string, ns *rtnl.Namespace, name string) error {
	_, _, err := k.findPair(veth, ns, name)
	return err
}

// findPair returns those of an attachment's two ends that exist. Without the inner, the outer leads elsewhere.
func (k *Kernel) findPair(veth string, ns *rtnl.Namespace, name string) (outer, inner netlink.Link, err error) {
	if outer, err = k.route.Find(veth); err != nil {
		return nil, nil, err
	}
	if inner, err = ns.Find(name); inner == nil {
		return outer, nil, err
	}
	if outer == nil || inner.Attrs().ParentIndex != outer.Attrs().Index || outer.Attrs().ParentIndex != inner.Attrs().Index {
		return nil, nil, fmt.Errorf("%s in %s: %w", name, ns.Path, ErrInterfaceTaken)
	}
	return outer, inner, nil
}

// IsWired reports whether the veth exists. It does for as long as its pod's namespace.
func (k *Kernel) IsWired(veth string) (bool, error) {
	link, err := k.route.Find(veth)
	return link != nil, err
}

// Unwire removes the veth, and with it the pod's interface and routes. The kernel takes some 20 ms over that.
func (k *Kernel) Unwire(veth string) error {
	if veth == "" {
		return nil
	}
	return k.route.Remove(veth)
}

// Wire connects the pod, and returns once packets can pass. It adds what is
// missing from a connection that exists, and keeps what later plugins changed.
func (k *Kernel) Wire(network *plan.Network, pod *Pod, ns *rtnl.Namespace, name string) (*Wiring, error) {
	w := wirer{Kernel: k, network: network, pod: pod, ns: ns, name: name}
	for _, step := range []func() error{w.locate, w.pair, w.configure, w.raise, w.nodeEnd, w.podEnd, w.await} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	wiring := &Wiring{Veth: w.outer.Attrs(), Inside: w.inner.Attrs(), Addresses: w.addresses}
	if w.bridge != nil {
		wiring.Bridge = w.bridge.Attrs()
	}
	return wiring, nil
}

// A wirer is one run of [Kernel.Wire]. Its methods follow in the order in which they run.
type wirer struct {
	*Kernel
	network *plan.Network
	pod     *Pod
	ns      *rtnl.Namespace
	name    string

	addresses            []Address
	bridge, outer, inner netlink.Link
}

func (w *wirer) has(f cluster.Family) bool { return f.Addr(w.pod.Addresses).IsValid() }

func (w *wirer) locate() (err error) {
	for _, a := range w.pod.Addresses {
		stack, block, ok := Locate(w.network, a)
		if !ok {
			return fmt.Errorf("network %q has no address %s", w.network.Name, a)
		}
		prefix := prefixes.Single(a)
		if w.network.Link == cluster.Bridge {
			prefix = netip.PrefixFrom(a, block.Prefix.Bits())
		}
		w.addresses = append(w.addresses, Address{Stack: stack, Prefix: prefix, Gateway: block.Gateway})
	}
	if w.network.Link == cluster.Bridge {
		w.bridge, err = w.route.Need(BridgeName(w.network.Name))
	}
	return err
}

// Locate finds the block from which the network could give a pod the address.
func Locate(network *plan.Network, a netip.Addr) (*plan.Stack, plan.Block, bool) {
	if stack := network.Stack(cluster.FamilyOf(a)); stack != nil {
		for _, b := range stack.Blocks {
			if netipx.IPRangeFrom(b.Usable()).Contains(a) {
				return stack, b, true
			}
		}
	}
	return nil, plan.Block{}, false
}

func (w *wirer) pair() (err error) {
	w.outer, w.inner, err = w.ensurePair(w.pod.Veth, w.ns, w.name, w.network.MTU, w.pod.HardwareAddr())
	return err
}

// ensurePair returns the veth's two ends, which it makes unless they exist.
func (k *Kernel) ensurePair(veth string, ns *rtnl.Namespace, name string, mtu int, mac net.HardwareAddr) (outer, inner netlink.Link, err error) {
	if outer, inner, err = k.findPair(veth, ns, name); err != nil || inner != nil {
		return outer, inner, err
	}
	if outer != nil {
		if err := k.Unwire(veth); err != nil {
			return nil, nil, err
		}
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = veth, mtu, macFor(veth)
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1 // the default is one per processor, and slow to make
	err = k.route.LinkAdd(&netlink.Veth{
		LinkAttrs: attrs, PeerName: name, PeerNamespace: netlink.NsFd(ns.FD), PeerTxQLen: -1, PeerHardwareAddr: mac,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("add veth %s: %w", veth, err)
	}
	if outer, err = k.route.Need(veth); err != nil {
		return nil, nil, err
	}
	inner, err = ns.Need(name)
	return outer, inner, err
}

func (w *wirer) configure() error {
	outer := nodeSide(w.pod.Veth, w.has(cluster.IPv4), w.has(cluster.IPv6))
	if w.bridge != nil {
		outer = []setting{withoutIPv6(w.pod.Veth)}
	}
	if _, err := ensure(outer); err != nil {
		return err
	}
	return w.ns.Do(func() error {
		_, err := ensure(podSide(w.name, w.has(cluster.IPv6)))
		return err
	})
}

func (w *wirer) raise() error {
	if w.bridge != nil {
		if err := w.join(w.bridge, w.outer, w.pod.HasHairpin(w.network)); err != nil {
			return err
		}
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}
	if err := errors.Join(w.ns.LinkSetUp(loopback), w.ns.LinkSetUp(w.inner), w.route.LinkSetUp(w.outer)); err != nil {
		return fmt.Errorf("bring up the links of %s: %w", w.ns.Path, err)
	}
	if err := w.route.AwaitRunning(w.outer); err != nil {
		return err
	}
	return w.ns.AwaitRunning(w.inner)
}

// gateways lists the node's addresses on the pod's link.
func (w *wirer) gateways() []netip.Prefix {
	var out []netip.Prefix
	for _, a := range w.addresses {
		if a.Gateway != linkLocalGateway.Addr() {
			out = append(out, prefixes.Single(a.Gateway))
		}
	}
	if w.has(cluster.IPv6) {
		out = append(out, linkLocalGateway)
	}
	return out
}

// nodeEnd has a routed veth hold the gateway's address. A fixed neighbor entry
// in its place would go wrong when a later plugin changes a MAC address.
func (w *wirer) nodeEnd() error {
	if w.bridge != nil {
		return nil
	}
	for _, gateway := range w.gateways() {
		if err := w.route.AddAddress(w.outer, gateway); err != nil {
			return err
		}
	}
	for _, a := range w.addresses {
		// Replace, since the veth of the address's last holder may still be on its way out.
		r := route{table: plan.MainTable, to: a.Prefix, link: w.pod.Veth}
		request := r.encode(w.outer.Attrs().Index)
		// With link scope the node would send from a link-local gateway, and not from its own address. Naming
		// that address as the source would do too, but the route would then go whenever DHCP took the address away.
		request.Scope = netlink.SCOPE_UNIVERSE
		if err := w.route.RouteReplace(request); err != nil {
			return fmt.Errorf("add route %s: %w", r, err)
		}
	}
	return nil
}

func (w *wirer) await() error {
	holder := w.outer
	if w.bridge != nil {
		holder = w.bridge
		if err := w.route.AwaitRunning(w.bridge); err != nil {
			return err
		}
	}
	for _, gateway := range w.gateways() {
		if err := w.route.AwaitAddress(holder, gateway.Addr()); err != nil {
			return err
		}
	}
	for _, a := range w.pod.Addresses {
		if err := w.ns.AwaitAddress(w.inner, a); err != nil {
			return err
		}
	}
	return nil
}
