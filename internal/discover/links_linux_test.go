package discover_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

var byValue = cmp.Options{cmpopts.EquateComparable(netip.Prefix{}), cmpopts.EquateEmpty()}

func TestLinksHaveOnlyTheNodesOwnAddresses(t *testing.T) {
	node, router := sandbox.Enter(t), sandbox.NewHost(t, "router")
	for _, name := range []string{"eth0", "eth1", "eth2", "plumbline0"} {
		sandbox.Wire(node, name, router, name)
	}
	node.Address("eth0", "10.0.0.5/24", "10.0.0.6/24", "169.254.9.9/16", "fd00::5/128", "fd00:9::1/128")
	node.Address("eth1", "10.1.0.5/24")
	node.Address("eth2", "10.2.0.5/24")
	node.Address("plumbline0", "10.244.0.1/24")
	node.Route("0.0.0.0/0", "10.0.0.1")
	onLink := netipx.PrefixIPNet(netip.MustParsePrefix("fd00::/64"))
	node.Must(func() error {
		return netlink.RouteAdd(&netlink.Route{Dst: onLink, LinkIndex: node.Link("eth0").Attrs().Index})
	})
	node.Must(func() error { return netlink.RouteAdd(&netlink.Route{Gw: net.IPv4(10, 1, 0, 1), Priority: 100}) })
	node.Must(func() error { return netlink.LinkSetDown(node.Link("eth2")) })

	links, err := discover.Links()
	if err != nil {
		t.Fatal(err)
	}
	got, err := discover.PrimaryFirst(links, discover.Hints{})
	if err != nil {
		t.Fatal(err)
	}
	want := []plan.Link{
		{Name: "eth0", MTU: 1500, DefaultRoute: true, Addresses: prefixes.Must("10.0.0.5/24", "fd00::5/64", "fd00:9::1/128")},
		{Name: "eth1", MTU: 1500, Addresses: prefixes.Must("10.1.0.5/24")},
	}
	if diff := cmp.Diff(want, got, byValue); diff != "" {
		t.Errorf("links (-want +got):\n%s", diff)
	}
}
