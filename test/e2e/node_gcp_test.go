//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const aliasSpec = `network: {provider: gcp}
pods: {addresses: gcp-alias, cidrs: [10.4.0.0/14, "fd20:0:0:1::/64"]}`

// newComputeSite makes two instances as DHCP leaves them on Compute Engine: with lone addresses, the
// IPv6 one at the base of a /96. The router leads each one's ranges to it.
func newComputeSite(t *testing.T) *site {
	t.Helper()
	s := newSite(t, 1, 1)
	for n, m := range s.machines {
		const nic = "instance/network-interfaces/0/"
		alias, base := fmt.Sprintf("10.4.%d.0/24", n), fmt.Sprintf("fd20:0:0:1:0:%d::", n+1)
		m.Address("eth0", base+"/128")
		s.router.Route(alias, m.addrs[0].String())
		s.router.Route(base+"/96", m.addrs[1].String())
		m.env = m.Metadata(map[string]string{
			nic + "ip-aliases/": "0\n1\n", nic + "ip-aliases/0": "10.9.0.7/32", nic + "ip-aliases/1": alias, nic + "ipv6s": base + "\n",
		}).Env()
	}
	return s
}

// guestAgentRoute is the route that Google's guest agent makes for an alias range.
func (m *machine) guestAgentRoute(alias string) *netlink.Route {
	return &netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, Protocol: 66,
		LinkIndex: m.Link("eth0").Attrs().Index, Dst: netipx.PrefixIPNet(netip.MustParsePrefix(alias)),
	}
}

func TestAliasRangesCarryBothFamiliesWithNoTunnel(t *testing.T) {
	t.Parallel()
	s := newComputeSite(t)
	a, b := s.machines[0], s.machines[1]
	a.Must(func() error { return netlink.RouteAdd(a.guestAgentRoute("10.9.0.7/32")) }) // an alias that is not for pods
	a.Must(func() error { return netlink.RouteAdd(a.guestAgentRoute("10.4.0.0/24")) })
	a.wantUntouched(func() { a.refused(a.up(aliasSpec), "local route 10.4.0.0/24", "guest agent", "ip_aliases = false") })
	a.Must(func() error { return netlink.RouteDel(a.guestAgentRoute("10.4.0.0/24")) })
	a.refused(a.up(strings.Replace(aliasSpec, "10.4.0.0/14", "10.12.0.0/14", 1)), "10.12.0.0/14", "its interface has 10.9.0.7/32")
	if changes := strings.Join(a.mustUp(aliasSpec), "\n"); strings.Contains(changes, "plumbline.vx") {
		t.Errorf("a tunnel was made:\n%s", changes)
	}

	agent := b.startAgent(s.file("apiVersion: plumbline/v1\n" + aliasSpec))
	awaitObserved(t, agent, "ready", true)
	here, there := a.start(), b.start()
	if got := fmt.Sprint(here.addrs, there.addrs); got != "[10.4.0.2 fd20::1:0:1:0:2] [10.4.1.2 fd20::1:0:2:0:2]" {
		t.Fatalf("the pods have %s", got)
	}
	wantSources(t, here.Host, there.addrs, here.addrs)
	wantSources(t, there.Host, here.addrs, there.addrs)
	base := []netip.Addr{netip.MustParseAddr("fd20:0:0:1:0:1::")}
	wantSources(t, here.Host, siteOutside, []netip.Addr{a.addrs[0], base[0]})
	wantAnswers(t, here.Host, base, sitePort)
	wantAnswers(t, there.Host, base, sitePort)

	b.Must(func() error { return netlink.RouteAdd(b.guestAgentRoute("10.4.1.0/24")) })
	awaitObserved(t, agent, "ready", false)
	agent.AwaitLine("local route 10.4.1.0/24", "guest agent")
	b.Must(func() error { return netlink.RouteDel(b.guestAgentRoute("10.4.1.0/24")) })
	awaitObserved(t, agent, "ready", true)
	wantSources(t, here.Host, there.addrs, here.addrs)
}
