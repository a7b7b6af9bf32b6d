//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// wantWayOut checks the link by which the machine sends to each address.
func (m *machine) wantWayOut(link string, destinations []netip.Addr) {
	m.t.Helper()
	index := m.Link(link).Attrs().Index
	for _, to := range destinations {
		m.Must(func() error {
			routes, err := netlink.RouteGet(to.AsSlice())
			if err == nil && routes[0].LinkIndex != index {
				m.t.Errorf("the way to %s is %s, not by %s", to, routes[0], link)
			}
			return err
		})
	}
}

func TestNodesRouteToEachOthersPods(t *testing.T) {
	const tunnel, fabric = "plumbline.vx", "eth0"
	for _, test := range []struct{ settings, near, far string }{
		{"routing: tunnel", tunnel, tunnel},
		{"routing: tunnel, link: bridge", tunnel, tunnel},
		{"routing: tunnel, families: [ipv6, ipv4]", tunnel, tunnel},
		{"routing: cross-subnet", fabric, tunnel},
		{"routing: direct", fabric, fabric},
	} {
		t.Run(test.settings, func(t *testing.T) {
			s := newSite(t, 1, 1, 2)
			s.up(siteSpec(test.settings))
			home := s.machines[0]
			pod, near, far := home.start(), s.machines[1].start(), s.machines[2].start()
			if len(pod.addrs) != 2 {
				t.Fatalf("the pod has the addresses %v, want one of each family", pod.addrs)
			}
			home.wantWayOut(test.near, near.addrs)
			home.wantWayOut(test.far, far.addrs)
			wantSources(t, pod.Host, near.addrs, pod.addrs)
			wantSources(t, pod.Host, siteOutside, home.addrs)
			wantAnswers(t, pod.Host, s.machines[2].addrs, sitePort)
			wantAnswers(t, home.Host, near.addrs, sitePort)

			if test.far == fabric {
				wantCutOff(t, pod.Host, far.addrs, sitePort)
				s.router.Route("10.244.0.0/24", "10.0.1.10")
				s.router.Route("10.244.2.0/24", "10.0.2.12")
				s.router.Route("fd00:244::/64", "fd00:1::10")
				s.router.Route("fd00:244:0:2::/64", "fd00:2::12")
			}
			wantSources(t, pod.Host, far.addrs, pod.addrs)
			wantSources(t, far.Host, pod.addrs, far.addrs)
		})
	}
}

func TestNodeFollowsItsMembers(t *testing.T) {
	s := newSite(t, 1, 2)
	s.up(siteSpec(""))
	home := s.machines[0]
	pod, other := home.start(), s.machines[1].start()

	home.mustUp(siteSpec(""), s.members(home))
	wantCutOff(t, pod.Host, other.addrs, sitePort)
	home.mustUp(siteSpec(""), s.members(s.machines...))
	wantSources(t, pod.Host, other.addrs, pod.addrs)
}

func TestNodeRoutingChangesUnderRunningPods(t *testing.T) {
	s := newSite(t, 1, 1)
	s.up(siteSpec("routing: tunnel"))
	pod, other := s.machines[0].start(), s.machines[1].start()
	open, err := pod.Dial("tcp", netip.AddrPortFrom(other.addrs[0], sitePort))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ routing, link string }{{"direct", "eth0"}, {"tunnel", "plumbline.vx"}} {
		s.up(siteSpec("routing: " + step.routing))
		s.machines[0].wantWayOut(step.link, other.addrs)
		wantSources(t, pod.Host, other.addrs, pod.addrs)
		if _, err := open.Seen(); err != nil {
			t.Errorf("routing %s broke an open connection: %v", step.routing, err)
		}
	}
}

// A pod that started without a tunnel keeps its larger MTU when one is put in its way.
func TestNodeCarriesFullSizePacketsAfterAddingATunnel(t *testing.T) {
	s := newSite(t, 1, 1)
	s.up(siteSpec("routing: direct"))
	pod, other := s.machines[0].start(), s.machines[1].start()
	s.up(siteSpec("routing: tunnel"))
	for _, to := range other.addrs {
		conn, err := pod.Dial("tcp", netip.AddrPortFrom(to, sitePort))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := conn.SeenAfter(5000); err != nil {
			t.Errorf("a large message to %s: %v", to, err)
		}
	}
}

func TestNodeMasqueradeChangesUnderRunningPods(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	s.router.Route("10.244.0.0/24", "10.0.1.10")
	s.router.Route("fd00:244::/64", "fd00:1::10")
	s.up(siteSpec(""))
	pod := home.start()
	wantSources(t, pod.Host, siteOutside, home.addrs)

	s.up(siteSpec("masquerade: false"))
	wantSources(t, pod.Host, siteOutside, pod.addrs)
	s.up(siteSpec("masquerade: {except: [192.0.2.0/24]}"))
	wantSources(t, pod.Host, siteOutside, []netip.Addr{pod.addrs[0], home.addrs[1]})
	s.up(siteSpec("masquerade: {ipv4: false, ipv6: false, always: [192.0.2.0/24]}"))
	wantSources(t, pod.Host, siteOutside, []netip.Addr{home.addrs[0], pod.addrs[1]})
}

func TestNodeHairpinChangesUnderRunningPods(t *testing.T) {
	for _, link := range []string{"link: routed", "link: bridge"} {
		t.Run(link, func(t *testing.T) {
			s := newSite(t, 1)
			home := s.machines[0]
			s.up(siteSpec(link + ", hairpin: false"))
			pod := home.start(sandbox.PortMapping{HostPort: 8080, ContainerPort: sitePort, Protocol: "tcp"})
			wantAnswers(t, s.router, home.addrs, 8080)
			wantCutOff(t, pod.Host, home.addrs, 8080)

			s.up(siteSpec(link + ", hairpin: true"))
			wantAnswers(t, pod.Host, home.addrs, 8080)
			s.up(siteSpec(link + ", hairpin: false"))
			wantCutOff(t, pod.Host, home.addrs, 8080)
			wantAnswers(t, s.router, home.addrs, 8080)
		})
	}
}

func TestNodeLendsIPv6PodsItsIPv4Address(t *testing.T) {
	home := newSite(t, 1).machines[0]
	home.mustUp(`pods: {cidrs: ["fd00:244::/48"], ipv4Egress: true}`)
	pod := home.start()
	if len(pod.addrs) != 1 || !pod.addrs[0].Is6() {
		t.Errorf("the runtime was told of %v, want one IPv6 address", pod.addrs)
	}
	wantSources(t, pod.Host, siteOutside, home.addrs)
}
