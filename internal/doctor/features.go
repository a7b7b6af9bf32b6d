//go:build linux

package doctor

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A feature is an option of the kernel, and its module if it can be one.
type feature struct{ option, module, purpose string }

// needs lists what the plans take. With none, it is what any network of ours does.
func needs(plans []*plan.Node) []feature {
	list := []feature{
		{"VETH", "veth", "pods' links"},
		{"NF_TABLES", "nf_tables", "all rules"},
		{"NF_TABLES_INET", "", "all rules"},
		{"NF_CONNTRACK", "nf_conntrack", "masquerade and mapped ports"},
		{"NF_CT_NETLINK", "nf_conntrack_netlink", "ending a pod's UDP flows"},
		{"NFT_CT", "nft_ct", "masquerade and mapped ports"},
		{"NFT_NAT", "nft_nat", "mapped ports"},
		{"NFT_MASQ", "nft_masq", "masquerade"},
		{"NFT_FIB_INET", "nft_fib_inet", "mapped ports"},
	}
	for _, p := range plans {
		add := func(needed bool, f feature) {
			if needed && !slices.Contains(list, f) {
				list = append(list, f)
			}
		}
		bridged := p.Network.Link == cluster.Bridge
		add(bridged, feature{"BRIDGE", "bridge", "pods on a bridge"})
		add(bridged && p.Network.DropIn == nil, feature{"NF_TABLES_BRIDGE", "", "pods on a bridge"})
		add(p.Tunnel != nil, feature{"VXLAN", "vxlan", "the tunnel"})
		add(p.Steering != nil, feature{"NF_CONNTRACK_MARK", "", "routing by ENI"})
		for _, r := range p.Rules {
			add(true, feature{cluster.Pick(r.Family, "IP", "IPV6") + "_MULTIPLE_TABLES", "", "routing by ENI"})
		}
	}
	return list
}

// lacks says why the feature cannot be had, if so.
func (k *kernelBuild) lacks(f feature) string {
	switch value := k.config[f.option]; {
	case value == "y", value == "m" && (f.module == "" || k.loaded[f.module]):
		return ""
	case value != "m":
		return fmt.Sprintf("it was built without CONFIG_%s", f.option)
	case k.installed != nil && !k.installed[f.module]:
		return fmt.Sprintf("its module %s is not installed", f.module)
	case k.locked:
		return fmt.Sprintf("its module %s is not loaded, and kernel.modules_disabled is 1", f.module)
	default:
		return ""
	}
}

func (e *exam) features() {
	var plans []*plan.Node
	for _, n := range e.ours.Networks {
		plans = append(plans, n.Plan)
	}
	if e.want != nil {
		plans = append(plans, e.want)
	}
	// A kernel that lacks something has kept node up from storing a plan.
	intended := e.pool != nil && e.pool.Pods.Dataplane.V.Profile().Ours
	if intended && e.want == nil {
		pods := &e.pool.Pods
		outline := &plan.Node{Network: plan.Network{Link: pods.Link.V}}
		if pods.Addresses.V == cluster.NodeBlocks && pods.Tunnels() {
			outline.Tunnel = &plan.Tunnel{}
		}
		for _, f := range pods.Families.Values() {
			outline.Network.Stacks = append(outline.Network.Stacks, plan.Stack{Family: f})
		}
		plans = append(plans, outline)
	}
	if len(plans) == 0 && !slices.ContainsFunc(e.networks(), func(f *confFile) bool { return f.has(netconf.PluginName) }) {
		return
	}
	k, at := &e.kernel, onNode("kernel")
	var major, minor int
	if _, err := fmt.Sscanf(k.release, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, []int{5, 10}) < 0 {
		e.report(check.KernelLacksFeature, check.Error, at, "the kernel is %s, and Plumbline needs Linux 5.10 or later", k.release).Remedy = "boot a newer kernel"
	}
	if e.sysctls[ipForward] != "" && e.sysctls[forwarding6] == "" && slices.ContainsFunc(plans, func(p *plan.Node) bool { return p.Network.Stack(cluster.IPv6) != nil }) {
		e.report(check.KernelLacksFeature, check.Error, at, "pods have IPv6, and the kernel has none").Remedy = "boot without ipv6.disable=1, or give pods IPv4 alone"
	}
	if k.config == nil {
		e.report(check.NotInspected, check.Note, at, "cannot tell which features the kernel has: there is no /boot/config-%s and no /proc/config.gz", k.release).
			Remedy = "in a container, mount the node's root and name it with --host-root"
		return
	}
	for _, f := range needs(plans) {
		if why := k.lacks(f); why != "" {
			e.report(check.KernelLacksFeature, check.Error, inFile(k.configPath), "the kernel lacks what Plumbline needs for %s: %s", f.purpose, why)
		}
	}
}
