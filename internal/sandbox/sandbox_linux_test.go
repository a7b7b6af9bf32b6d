package sandbox_test

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func TestTheMachinesLinksAreOutOfSight(t *testing.T) {
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s is up: %t", link.Name, up)
		}
	}
}

func TestEchoReportsTheSourceAcrossARouter(t *testing.T) {
	client, router, server := sandbox.NewHost(t, "client"), sandbox.NewHost(t, "router"), sandbox.NewHost(t, "server")
	sandbox.Wire(client, "eth0", router, "left")
	sandbox.Wire(server, "eth0", router, "right")
	router.Bridge("lan", "left")
	router.Address("lan", "10.0.1.1/24", "fd00:1::1/64")
	router.Address("right", "10.0.2.1/24", "fd00:2::1/64")
	client.Address("eth0", "10.0.1.2/24", "fd00:1::2/64")
	client.Route("0.0.0.0/0", "10.0.1.1")
	client.Route("::/0", "fd00:1::1")
	server.Address("eth0", "10.0.2.2/24", "fd00:2::2/64")
	server.Address("lo", "192.0.2.1/32")
	router.Route("192.0.2.0/24", "10.0.2.2")
	server.Route("0.0.0.0/0", "10.0.2.1")
	server.Route("::/0", "fd00:2::1")
	server.Echo(80)

	if !client.Blocked("tcp", netip.MustParseAddrPort("10.0.2.2:80")) {
		t.Error("a host that does not forward let a connection through")
	}
	router.Forward()
	for to, want := range map[string]string{"10.0.2.2:80": "10.0.1.2", "192.0.2.1:80": "10.0.1.2", "[fd00:2::2]:80": "fd00:1::2"} {
		for _, network := range []string{"tcp", "udp"} {
			if seen, err := client.Probe(network, netip.MustParseAddrPort(to)); err != nil || seen.String() != want {
				t.Errorf("%s to %s: seen as %v, %v; want %s", network, to, seen, err, want)
			}
		}
	}
}

func TestProgramsRunInTheirHost(t *testing.T) {
	host := sandbox.Enter(t)
	want, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	if got := host.Run("readlink", "/proc/self/ns/net"); got != want+"\n" {
		t.Errorf("the program ran in %s, and the test in %s", got, want)
	}
	if got := sandbox.NewHost(t, "other").Run("readlink", "/proc/self/ns/net"); got == want+"\n" {
		t.Error("two hosts share a namespace")
	}
}
