//go:build linux

package agent_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// guest routes the address into a veth as aws-node does for a pod, and has the rig guard it.
func (n *eniNode) guest(link, address string) (remove func()) {
	a := netip.MustParseAddr(address)
	sandbox.Wire(n.Host, link, sandbox.NewPod(n.t, "guest"), "eth0")
	veth := n.Link(link)
	n.Must(func() error {
		return netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Attrs().Index, Scope: netlink.SCOPE_LINK, Dst: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(32, 32)}})
	})
	c := n.cloud
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pods[a] = n
	return func() {
		c.mu.Lock()
		delete(c.pods, a)
		c.mu.Unlock()
		n.Must(func() error { return netlink.LinkDel(veth) })
	}
}

// The last address is the one that would be given back first.
func TestENIAddressesOfAnotherPluginsPodsAreInUse(t *testing.T) {
	c := newCloud(t)
	had := prefixes.Must("10.0.1.20/32", "10.0.1.21/32", "10.0.1.22/32", "10.0.1.23/32", "10.0.1.24/32")
	n := c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Assigned: had},
		eniSpec("allocation: {warm: 1, cooldownSeconds: 0, shrinkSeconds: 1}"))
	n.guest("eni1", "10.0.1.21")
	remove := n.guest("eni2", "10.0.1.24")
	n.up(n.flags()...)
	n.pods(1)[0].works(t)
	n.awaitShape(4)
	remove()
	n.awaitShape(3)
}

func TestENIPrefixIsSharedWithAnotherPluginsPod(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Assigned: prefixes.Must("10.0.1.20/32", "10.0.1.32/28")},
		eniSpec("prefixDelegation: true, allocation: {warm: 1}"))
	n.guest("eni1", "10.0.1.32")
	n.guest("eni2", "10.0.1.34")
	n.up(n.flags()...)
	for i, p := range n.pods(2) {
		if want := []string{"10.0.1.33", "10.0.1.35"}[i]; p.addresses[0].String() != want {
			t.Errorf("a pod got %s, not %s", p.addresses[0], want)
		}
	}
}

// The pool's policy has no DescribeInstanceTypes.
func TestENIsOfAnUnlistedTypeInAPoolOfAListedOne(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "z9.future", ENIs: 4, Addresses: 10}, ec2sim.ENI{Subnet: "subnet-nodes"}, eniSpec("instanceType: t3.medium, allocation: {warm: 6}"))
	c.Deny("DescribeInstanceTypes")
	n.up(n.flags()...)
	n.awaitShape(5, 1)
	n.pods(1)[0].works(t)
}
