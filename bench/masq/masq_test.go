//go:build linux

// Package masq measures what the number of spared ranges costs a new connection.
package masq

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// A site is a pod behind a node, and a server that is not spared: its connections meet every rule of a linear chain.
type site struct {
	name      string
	pod, node *sandbox.Host
	rates     []float64
}

func newSite(b *testing.B, name string) *site {
	s := &site{name: name, pod: sandbox.NewHost(b, "pod"), node: sandbox.NewHost(b, "node")}
	server := sandbox.NewHost(b, "server")
	sandbox.Wire(s.pod, "eth0", s.node, "pod0")
	sandbox.Wire(s.node, "eth0", server, "eth0")
	s.pod.Address("eth0", "10.4.0.2/24")
	s.node.Address("pod0", "10.4.0.1/24")
	s.node.Address("eth0", "45.0.0.2/24")
	// The server has no route to the pod, so a connection that is not masqueraded fails.
	server.Address("eth0", "45.0.0.1/24")
	s.pod.Route("0.0.0.0/0", "10.4.0.1")
	s.node.Forward()
	var listener net.Listener
	server.Must(func() (err error) {
		listener, err = net.Listen("tcp4", ":80")
		return err
	})
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return s
}

func (s *site) connect(n int) {
	s.pod.Must(func() error {
		start := time.Now()
		for range n {
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
			if err != nil {
				return err
			}
			// A reset leaves no socket waiting, so the ports don't run out.
			if err := errors.Join(unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
				connect(fd), unix.Close(fd)); err != nil {
				return err
			}
		}
		s.rates = append(s.rates, float64(n)/time.Since(start).Seconds())
		return nil
	})
}

func connect(fd int) error {
	for {
		if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte{45, 0, 0, 1}, Port: 80}); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (s *site) median() float64 { return slices.Sorted(slices.Values(s.rates))[len(s.rates)/2] }

func BenchmarkSparedRanges(b *testing.B) {
	const rounds, connections = 15, 500
	var sites []*site
	for _, n := range []int{3, 10_000} {
		var config strings.Builder
		chain := []string{"-N IP-MASQ-AGENT", "-A POSTROUTING -m addrtype ! --dst-type LOCAL -j IP-MASQ-AGENT"}
		for i := range n {
			spared := fmt.Sprintf("11.%d.%d.0/25", i>>8, i&255)
			fmt.Fprintf(&config, "- %s\n", spared)
			chain = append(chain, "-A IP-MASQ-AGENT -d "+spared+" -j RETURN")
		}
		ours, linear := newSite(b, fmt.Sprintf("masq-agent | %d", n)), newSite(b, fmt.Sprintf("iptables chain | %d", n))
		path := filepath.Join(b.TempDir(), "config")
		if err := os.WriteFile(path, []byte("cidrLimit: 10000\nnonMasqueradeCIDRs:\n"+config.String()), 0o644); err != nil {
			b.Fatal(err)
		}
		ours.node.Run(sandbox.Plumbline(b), "masq-agent", "--once", "--config", path)
		// In a user namespace, iptables can send only a small transaction.
		for part := range slices.Chunk(append(chain, "-A IP-MASQ-AGENT -j MASQUERADE --random-fully"), 200) {
			rules := "*nat\n" + strings.Join(part, "\n") + "\nCOMMIT\n"
			if got := linear.node.Exec(sandbox.Command{Args: []string{"iptables-restore", "--noflush"}, Stdin: rules}); got.Code != 0 {
				b.Fatal(got.Stderr)
			}
		}
		sites = append(sites, ours, linear)
	}
	for b.Loop() {
		for range rounds {
			for _, s := range sites {
				s.connect(connections)
			}
		}
	}
	fmt.Println("| Rules | Spared ranges | New connections a second | Ratio to the first |\n|---|--:|--:|--:|")
	for _, s := range sites {
		fmt.Printf("| %s | %.0f | %.2f |\n", s.name, s.median(), s.median()/sites[0].median())
	}
}
