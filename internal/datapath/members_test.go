//go:build linux

package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// amongMembers plans a node at 192.0.2.10 that reaches its own subnet directly, and others by the tunnel.
func amongMembers(t *testing.T, members ...plan.Member) *plan.Node {
	t.Helper()
	routing := cluster.At(cluster.CrossSubnet, cluster.Pos{})
	pods := cluster.Pods{CIDRs: cluster.ListOf(cluster.Source{Origin: cluster.Written}, prefixes.Must("10.88.0.0/16", "fd00:88::/48")...)}
	pods.Routing.IPv4, pods.Routing.IPv6 = routing, routing
	c, err := cluster.Resolve(cluster.Description{Pods: pods})
	must(t, err)
	p, err := plan.For(c, plan.Facts{
		Links:   []plan.Link{{Name: "eth0", MTU: 1500, Addresses: []netip.Prefix{prefix("192.0.2.10/24")}}},
		NodeIPs: []netip.Addr{addr("192.0.2.10")}, Blocks: prefixes.Must("10.88.0.0/24", "fd00:88::/64"), Members: members,
	})
	must(t, err)
	return p
}

func member(address string, block int) plan.Member {
	return plan.Member{
		Name: address, Addresses: []netip.Addr{addr(address)},
		PodCIDRs: prefixes.Must(fmt.Sprintf("10.88.%d.0/24", block), fmt.Sprintf("fd00:88:0:%d::/64", block)),
	}
}

func TestSwapLeavesApplyNothingToDo(t *testing.T) {
	_, k := newNode(t)
	stays := member("198.51.100.99", 99)
	apply(t, k, State{Plans: []*plan.Node{amongMembers(t, stays)}})
	some := rapid.Custom(func(t *rapid.T) (members []plan.Member) {
		addresses := rapid.Permutation([]string{"192.0.2.11", "192.0.2.12", "198.51.100.1", "198.51.100.2"}).Draw(t, "addresses")
		blocks := rapid.Permutation([]int{1, 2, 3, 4}).Draw(t, "blocks")
		for i := range rapid.IntRange(0, 3).Draw(t, "count") {
			members = append(members, member(addresses[i], blocks[i]))
		}
		return members
	})
	var before []plan.Member
	for seed := range 60 {
		after := some.Example(seed)
		_, err := k.Swap(amongMembers(t, before...), amongMembers(t, after...))
		must(t, err)
		if left := apply(t, k, State{Plans: []*plan.Node{amongMembers(t, append(slices.Clone(after), stays)...)}}); len(left) > 0 {
			t.Fatalf("from %v to %v, a full apply still had to do: %q", before, after, left)
		}
		before = after
	}
}

func TestTunnelAcceptsOnlyMembers(t *testing.T) {
	node, k := newNode(t)
	sender := sandbox.NewHost(t, "sender")
	sandbox.Wire(node, "eth2", sender, "eth0")
	node.Address("eth2", "198.51.100.10/24")
	sender.Address("eth0", "198.51.100.1/24", "198.51.100.2/24")
	sender.Route("192.0.2.0/24", "198.51.100.10")
	known := member("198.51.100.1", 1)
	apply(t, k, State{Plans: []*plan.Node{amongMembers(t, known)}})

	// Frames are told apart by their size, and arrive in the order sent.
	send := func(from string, size int) {
		sender.Must(func() error {
			conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(from)}, &net.UDPAddr{IP: net.ParseIP("192.0.2.10"), Port: amongMembers(t).Tunnel.Port})
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write(slices.Concat([]byte{8, 0, 0, 0, 0, 4200 >> 8, 4200 & 0xff, 0}, tunnelMAC(addr("192.0.2.10")), []byte{2, 0, 0, 0, 0, 1}, make([]byte, size)))
			return err
		})
	}
	unwrapped := func(packets uint64) uint64 {
		for range 1000 {
			if stats := node.Link(plan.TunnelLink).Attrs().Statistics; stats.RxPackets >= packets {
				return stats.RxBytes
			}
			time.Sleep(10 * time.Millisecond)
		}
		t.Fatal("the tunnel unwrapped nothing from a member")
		return 0
	}
	send("198.51.100.2", 1000)
	send("198.51.100.1", 100)
	if got := unwrapped(1); got >= 1000 {
		t.Errorf("the tunnel unwrapped %d bytes, so a stranger's too", got)
	}

	_, err := k.Swap(amongMembers(t, known), amongMembers(t, member("198.51.100.2", 1)))
	must(t, err)
	send("198.51.100.1", 1000)
	send("198.51.100.2", 100)
	if got := unwrapped(2); got >= 1000 {
		t.Errorf("the tunnel unwrapped %d bytes, so a former member's too", got)
	}
}

func TestTunnelAcceptsAMemberThatItReachesDirectly(t *testing.T) {
	tunnel := amongMembers(t, member("192.0.2.11", 1), member("198.51.100.1", 2)).Tunnel
	if want := []netip.Addr{addr("192.0.2.11"), addr("198.51.100.1")}; len(tunnel.Remotes) != 1 || !slices.Equal(tunnel.Known(), want) {
		t.Errorf("remotes %v, known %v", tunnel.Remotes, tunnel.Known())
	}
}
