//go:build linux

package listener_test

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kernel/listener"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

// A few ports are tried and many are listed, and both ways must agree.
func TestFindsServersAmongFewPortsAndMany(t *testing.T) {
	for _, at := range []string{"0.0.0.0:80", "127.0.0.1:80", "[::]:80", "[::1]:80"} {
		for protocol, find := range map[string]func([]uint16) ([]netip.AddrPort, error){"tcp": listener.TCP, "udp": listener.UDP} {
			t.Run(protocol+" "+at, func(t *testing.T) {
				sandbox.Enter(t)
				want, network := netip.MustParseAddrPort(at), protocol+"6"
				if want.Addr().Is4() {
					network = protocol + "4"
				}
				var server io.Closer
				var err error
				if protocol == "tcp" {
					server, err = net.Listen(network, at)
				} else {
					server, err = net.ListenPacket(network, at)
				}
				if err != nil {
					t.Fatal(err)
				}
				defer server.Close()
				for _, free := range [][]uint16{{81}, {81, 82, 83, 84, 85, 86, 87, 88, 89, 90}} {
					if got, err := find(free); err != nil || len(got) > 0 {
						t.Errorf("on %v: got %v, %v, want none", free, got, err)
					}
					if got, err := find(append(free, 80)); err != nil || !slices.Equal(got, []netip.AddrPort{want}) {
						t.Errorf("on %v and 80: got %v, %v, want %v", free, got, err, want)
					}
				}
			})
		}
	}
}
