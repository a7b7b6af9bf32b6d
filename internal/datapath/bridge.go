//go:build linux

package datapath

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func bridgeAddresses(network *plan.Network) []netip.Prefix {
	var out []netip.Prefix
	for _, stack := range network.Stacks {
		for _, b := range stack.Blocks {
			out = append(out, netip.PrefixFrom(b.Gateway, b.Prefix.Bits()))
		}
		if stack.Family == cluster.IPv6 {
			out = append(out, linkLocalGateway)
		}
	}
	return out
}

func (a *applier) bridge(network *plan.Network) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = BridgeName(network.Name), network.MTU
	attrs.HardwareAddr = macFor(attrs.Name) // or it would follow the lowest of its ports'
	// Without spanning tree, which is off by default, a port forwards at once.
	bridge, err := a.own(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)},
		nodeSide(attrs.Name, network.Stack(cluster.IPv4) != nil, network.Stack(cluster.IPv6) != nil))
	if err != nil {
		return err
	}
	pods := slices.DeleteFunc(slices.Clone(a.Pods), func(p *Pod) bool { return p.Network != network.Name })
	mtu := network.MTU
	if len(pods) > 0 {
		mtu = min(mtu, bridge.Attrs().MTU) // running pods keep theirs, and would lose larger frames
	}
	if err := a.raise(bridge, mtu); err != nil {
		return err
	}
	if err := a.addresses(bridge, bridgeAddresses(network), always); err != nil {
		return err
	}
	return a.ports(bridge, pods, network)
}

// ports keeps running pods on the bridge, with the hairpin flag that it should have now.
func (a *applier) ports(bridge netlink.Link, pods []*Pod, network *plan.Network) error {
	flags, err := rtnl.HairpinPorts()
	if err != nil {
		return err
	}
	for _, pod := range pods {
		veth, err := a.route.Find(pod.Veth)
		if err != nil {
			return err
		}
		hairpin := pod.HasHairpin(network)
		if veth == nil || veth.Attrs().MasterIndex == bridge.Attrs().Index && flags[veth.Attrs().Index] == hairpin {
			continue
		}
		if err := a.did(a.join(bridge, veth, hairpin), set, "hairpin to %t on port %s", hairpin, pod.Veth); err != nil {
			return err
		}
	}
	return nil
}

// join makes the veth a port. With bridge netfilter on, a pod's connection to
// its own mapped port is bridged, and needs the flag to leave where it came in.
func (k *Kernel) join(bridge, veth netlink.Link, hairpin bool) error {
	if veth.Attrs().MasterIndex != bridge.Attrs().Index {
		if err := k.route.LinkSetMaster(veth, bridge); err != nil {
			return fmt.Errorf("add a port to bridge %s, which takes 1,023 at most: %w", bridge.Attrs().Name, err)
		}
	}
	if err := k.route.LinkSetHairpin(veth, hairpin); err != nil {
		return fmt.Errorf("set the hairpin flag of %s: %w", veth.Attrs().Name, err)
	}
	return nil
}
