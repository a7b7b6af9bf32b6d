//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// nomadBridge is the bridge of Nomad's built-in network, which has no file.
const nomadBridge = "nomad"

// A podNet is pods that meet the node in the same way.
type podNet struct {
	// title completes "pods …".
	title string
	// plan is nil if another program attaches them.
	plan   *plan.Node
	bridge *link
	// ranges hold their addresses.
	ranges []netip.Prefix
	// pods has each address of each. A network of ours that has none has stand-ins.
	pods []pod
	// imagined means that no pod runs here, and that this is what the first might be like.
	imagined bool
}

// A pod is one address of a pod.
type pod struct {
	addr netip.Addr
	// veth is nil for a stand-in, and via is the link by which the node routes its packets.
	veth *link
	via  netfilter.Link
}

func (p pod) family() cluster.Family { return cluster.FamilyOf(p.addr) }

// isNative reports whether it is a network of ours, other than the drop-in's.
func (n *podNet) isNative() bool { return n.plan != nil && n.plan.Network.DropIn == nil }

// samples returns one pod of each family.
func (n *podNet) samples() (pods []pod) {
	for _, f := range cluster.Families() {
		if i := slices.IndexFunc(n.pods, func(p pod) bool { return p.family() == f }); i >= 0 {
			pods = append(pods, n.pods[i])
		}
	}
	return pods
}

func (n *podNet) add(veth *link, addresses []netip.Addr) {
	for _, a := range addresses {
		n.pods = append(n.pods, pod{a, veth, cmp.Or(n.bridge, veth).Link})
	}
}

// podNets finds our networks by their plans and leases, and others' by the kernel's links.
func (f *facts) podNets() (nets []*podNet) {
	taken := map[*link]bool{}
	for _, network := range f.ours.Networks {
		if network.Plan.Network.DropIn == nil {
			n := f.nativeNet(network.Plan)
			nets, taken[n.bridge] = append(nets, n), true
			for _, p := range n.pods {
				taken[p.veth] = true
			}
		}
	}
	routed := &podNet{title: "on routed veths"}
	for _, l := range f.links {
		switch {
		case taken[l]:
		case l.kind == "bridge" && f.isPodBridge(l):
			nets = append(nets, f.bridgeNet(l))
		case l.peer != nil && l.master == nil && !slices.ContainsFunc(l.addresses, isSubnet):
			routed.add(l, l.peer.Addresses)
			routed.ranges = append(routed.ranges, prefixes.Singles(l.peer.Addresses)...)
		}
	}
	if len(routed.pods) > 0 {
		nets = append(nets, routed)
	}
	if !slices.ContainsFunc(nets, func(n *podNet) bool { return len(n.pods) > 0 }) {
		nets = append(nets, f.imaginedNet(nets))
	}
	return nets
}

func isSubnet(p netip.Prefix) bool { return !p.IsSingleIP() }

func (f *facts) nativeNet(p *plan.Node) *podNet {
	network := &p.Network
	n := &podNet{title: fmt.Sprintf("of network %q", network.Name), plan: p}
	via := netfilter.Link{Name: datapath.VethName(network.Name)}
	if network.Link == cluster.Bridge {
		via.Name = datapath.BridgeName(network.Name)
		if n.bridge = f.link(via.Name); n.bridge != nil {
			via = n.bridge.Link
		}
	}
	for _, lease := range f.ours.Pods {
		if veth := f.link(lease.Veth); lease.Live && lease.Network == network.Name && veth != nil {
			n.add(veth, lease.Addresses)
		}
	}
	idle := len(n.pods) == 0
	for _, stack := range network.Stacks {
		for i, b := range stack.Blocks {
			if n.ranges = append(n.ranges, b.Prefix); idle && i == 0 {
				first, last := b.Usable()
				n.pods = append(n.pods, pod{addr: first, via: via}, pod{addr: last, via: via})
			}
		}
	}
	return n
}

// isPodBridge tells a CNI plugin's bridge from Docker's, or a hypervisor's.
func (f *facts) isPodBridge(l *link) bool {
	if slices.Contains([]string{"cni0", "cbr0", nomadBridge}, l.Name) || f.dropInOf(l) != nil || f.confOf(l) != nil {
		return true
	}
	return !f.isUplink(l) && slices.ContainsFunc(f.stores, func(s store) bool {
		for a := range s.owners {
			if prefixes.Contain(l.addresses, a) {
				return true
			}
		}
		return false
	})
}

func (f *facts) dropInOf(bridge *link) *plan.Node {
	for _, n := range f.ours.Networks {
		if d := n.Plan.Network.DropIn; d != nil && d.Bridge == bridge.Name {
			return n.Plan
		}
	}
	return nil
}

// confOf returns the configuration that makes the bridge, or nil.
func (f *facts) confOf(bridge *link) *pluginConf {
	for _, file := range f.networks() {
		for i, p := range file.plugins {
			if p.Type == "bridge" && cmp.Or(p.Bridge, "cni0") == bridge.Name {
				return &file.plugins[i]
			}
		}
	}
	return nil
}

// bridgeNet has no pods whose packets the node does not route, as on a bridge that only joins them to a link.
func (f *facts) bridgeNet(bridge *link) *podNet {
	n := &podNet{title: "on bridge " + bridge.Name, bridge: bridge, plan: f.dropInOf(bridge)}
	if f.isUplink(bridge) {
		return n
	}
	for _, p := range bridge.addresses {
		n.ranges = append(n.ranges, p.Masked())
	}
	for _, port := range f.links {
		if port.master == bridge && port.peer != nil {
			n.add(port, slices.DeleteFunc(slices.Clone(port.peer.Addresses), func(a netip.Addr) bool { return !prefixes.Contain(n.ranges, a) }))
		}
	}
	return n
}

// imaginedNet lets a node be judged before its first pod.
func (f *facts) imaginedNet(empty []*podNet) *podNet {
	n, via := &podNet{title: "that start here", imagined: true}, netfilter.Link{Name: "veth0"}
	for _, other := range empty {
		if len(n.ranges) == 0 && len(other.ranges) > 0 {
			n.ranges, via = other.ranges, other.bridge.Link
		}
	}
	if len(n.ranges) == 0 && f.pool != nil {
		n.ranges = stated(f.pool.Pods.CIDRs)
	}
	ranges := n.ranges
	if len(ranges) == 0 {
		ranges = prefixes.Must("10.244.0.0/24")
	}
	for _, r := range ranges {
		first, _ := plan.BlockOf(r).Usable()
		n.pods = append(n.pods, pod{addr: first, via: via})
	}
	return n
}

// stated leaves out the ranges that only stand in for unknown ones.
func stated(list cluster.List[netip.Prefix]) (ranges []netip.Prefix) {
	for _, item := range list.Items {
		if item.Origin != cluster.Assumed {
			ranges = append(ranges, item.V)
		}
	}
	return ranges
}

// managed returns the stored plan, or nil.
func (f *facts) managed() *plan.Node {
	if len(f.ours.Networks) > 0 && f.ours.Networks[0].Managed {
		return f.ours.Networks[0].Plan
	}
	return nil
}

func blocksOf(network *plan.Network) (blocks []netip.Prefix) {
	for _, stack := range network.Stacks {
		for _, b := range stack.Blocks {
			if !stack.EgressOnly {
				blocks = append(blocks, b.Prefix)
			}
		}
	}
	return blocks
}
