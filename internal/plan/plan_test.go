package plan_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func planOf(t *testing.T, pods string, members ...plan.Member) (*plan.Node, error) {
	t.Helper()
	c, err := input.Load([]input.File{{Name: "spec.yaml", Data: []byte("apiVersion: plumbline/v1\npods: {" + pods + "}")}})
	if err != nil {
		t.Fatal(err)
	}
	own := prefixes.Must("192.168.1.10/24", "2001:db8::10/64")
	return plan.For(c, plan.Facts{
		Links: []plan.Link{{Name: "eth0", MTU: 1500, Addresses: own}}, NodeIPs: []netip.Addr{own[0].Addr(), own[1].Addr()},
		Blocks: prefixes.Must("10.244.0.0/24", "fd00:244::/64"), Members: members,
	})
}

func member(address, block string) plan.Member {
	return plan.Member{Name: address, Addresses: []netip.Addr{netip.MustParseAddr(address)}, PodCIDRs: prefixes.Must(block)}
}

func TestPodMTU(t *testing.T) {
	for pods, want := range map[string]int{
		"cidrs: 10.244.0.0/16": 1450, `cidrs: "fd00:244::/56"`: 1430, "cidrs: 10.244.0.0/16, routing: direct": 1500,
		"cidrs: 10.244.0.0/16, dataplane: calico": 1480, "cidrs: 10.244.0.0/16, tunnel: wireguard": 1440, "cidrs: 10.244.0.0/16, mtu: 1300": 1300,
	} {
		if node, err := planOf(t, pods); err != nil || node.Network.MTU != want {
			t.Errorf("with %s: %+v, %v; want an MTU of %d", pods, node, err, want)
		}
	}
}

func TestRoutesToMembers(t *testing.T) {
	for routing, want := range map[cluster.Routing]string{
		cluster.Tunnelled:   "10.244.1.0/24 plumbline.vx, 10.244.2.0/24 plumbline.vx",
		cluster.CrossSubnet: "10.244.1.0/24 eth0, 10.244.2.0/24 plumbline.vx",
		cluster.Direct:      "10.244.1.0/24 eth0",
	} {
		node, err := planOf(t, "cidrs: 10.244.0.0/16, link: bridge, routing: "+string(routing),
			member("192.168.1.11", "10.244.1.0/24"), member("192.168.2.11", "10.244.2.0/24"))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, r := range node.Routes {
			got = append(got, fmt.Sprint(r.To, " ", r.Link))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %v, want %s", routing, got, want)
		}
	}
}

func TestBlocksThatAreNotAMembersAreRefused(t *testing.T) {
	for block, want := range map[string]string{"10.244.0.128/25": "overlaps", "0.0.0.0/0": "outside pods.cidrs"} {
		if _, err := planOf(t, "cidrs: 10.244.0.0/16", member("192.168.1.11", block)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a member with %s gives %v, want %q", block, err, want)
		}
	}
}

// The walk reads the decisions in order and the kernel gets them as sets: both must say the same.
func TestDecisionsAndTheirSets(t *testing.T) {
	node, err := planOf(t, "cidrs: 10.244.0.0/16, masquerade: {except: 172.16.0.0/12, always: [172.17.0.0/16, 10.0.0.0/8], linkLocal: false}")
	if err != nil {
		t.Fatal(err)
	}
	stack := node.Network.Stack(cluster.IPv4)
	for text, want := range map[string]plan.Action{
		"8.8.8.8": plan.Masquerade, "172.16.0.1": plan.Keep, "172.17.0.1": plan.Masquerade, "10.244.0.9": plan.Keep,
		"10.244.1.9": plan.Masquerade, "169.254.1.1": plan.Keep, "224.0.0.251": plan.Leave,
	} {
		a := netip.MustParseAddr(text)
		if got := stack.Decide(a).Action; got != want {
			t.Errorf("towards %s: %s, want %s", a, got, want)
		}
		for _, action := range []plan.Action{plan.Masquerade, plan.Keep, plan.Leave} {
			if prefixes.Contain(stack.Destinations(action), a) != (action == want) {
				t.Errorf("the set for %s is wrong about %s", action, a)
			}
		}
	}
}
