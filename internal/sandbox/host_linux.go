package sandbox

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// A Host is a network namespace that lasts as long as one test: a node, a pod or
// a router. Its methods that return no error fail the test instead.
type Host struct {
	*namespace.Net
	tb testing.TB
}

var hosts atomic.Int64

// NewHost makes a host with lo up. The name only labels its path.
func NewHost(tb testing.TB, name string) *Host {
	tb.Helper()
	return newHost(tb, name, namespace.New)
}

// NewPod makes a host with lo down, as a runtime hands it to a plugin.
func NewPod(tb testing.TB, name string) *Host {
	tb.Helper()
	return newHost(tb, name, namespace.NewBare)
}

func newHost(tb testing.TB, name string, create func(string) (*namespace.Net, error)) *Host {
	tb.Helper()
	if os.Getenv(dirVariable) == "" {
		tb.Fatal("this package's TestMain must call sandbox.Main or sandbox.Isolated")
	}
	n, err := create(fmt.Sprintf("/run/netns/%s-%d", name, hosts.Add(1)))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := n.Close(); err != nil {
			tb.Error(err)
		}
	})
	return &Host{n, tb}
}

// Enter moves the test's own goroutine into a fresh host for the rest of the
// test. Its subtests and other goroutines do not follow.
func Enter(tb testing.TB) *Host {
	tb.Helper()
	h := NewHost(tb, "host")
	leave, err := h.Enter()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := leave(); err != nil {
			tb.Error(err)
		}
	})
	return h
}

// Name is unique among hosts, and so serves as a container ID.
func (h *Host) Name() string { return filepath.Base(h.Path()) }

// Must runs f in the host.
func (h *Host) Must(f func() error) {
	h.tb.Helper()
	if err := h.Do(f); err != nil {
		h.tb.Fatalf("%s: %v", h.Name(), err)
	}
}

// Wire joins two hosts by a veth pair and brings both ends up.
func Wire(a *Host, aLink string, b *Host, bLink string) {
	a.tb.Helper()
	a.Must(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = aLink, bLink, netlink.NsFd(b.FD())
		return netlink.LinkAdd(veth)
	})
	a.raise(aLink)
	b.raise(bLink)
	a.awaitCarrier(aLink)
	b.awaitCarrier(bLink)
}

// Bridge makes a bridge out of the host's links, or adds them to it.
func (h *Host) Bridge(name string, ports ...string) {
	h.tb.Helper()
	h.Must(func() error {
		if _, err := netlink.LinkByName(name); err == nil {
			return nil
		}
		// A fixed address, since a bridge otherwise takes the lowest of its ports'.
		attrs := netlink.NewLinkAttrs()
		n := hosts.Add(1)
		attrs.Name, attrs.HardwareAddr = name, net.HardwareAddr{2, 0xb0, 0, byte(n >> 16), byte(n >> 8), byte(n)}
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)})
	})
	h.raise(name)
	bridge := h.Link(name)
	for _, port := range ports {
		link := h.Link(port)
		h.Must(func() error { return netlink.LinkSetMaster(link, bridge) })
	}
}

// raise brings a link up with its IPv6 addresses usable at once.
func (h *Host) raise(name string) {
	h.tb.Helper()
	link := h.Link(name)
	h.SetSysctl("net/ipv6/conf/"+name+"/accept_dad", "0")
	h.Must(func() error { return netlink.LinkSetUp(link) })
}

// awaitCarrier waits for the kernel's deferred work, before which a link drops what is sent.
func (h *Host) awaitCarrier(name string) {
	h.tb.Helper()
	for range 1000 {
		if h.Link(name).Attrs().OperState == netlink.OperUp {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
	h.tb.Fatalf("%s: %s has no carrier", h.Name(), name)
}

// Link returns the host's link of that name.
func (h *Host) Link(name string) (link netlink.Link) {
	h.tb.Helper()
	h.Must(func() (err error) {
		if link, err = netlink.LinkByName(name); err != nil {
			return fmt.Errorf("link %s: %w", name, err)
		}
		return nil
	})
	return link
}

// Address gives a link addresses such as "10.0.0.2/24".
func (h *Host) Address(name string, cidrs ...string) {
	h.tb.Helper()
	link := h.Link(name)
	for _, cidr := range cidrs {
		p := netip.MustParsePrefix(cidr)
		addr := &netlink.Addr{IPNet: netipx.PrefixIPNet(p)}
		if p.Addr().Is6() {
			addr.Flags = unix.IFA_F_NODAD
		}
		h.Must(func() error { return netlink.AddrAdd(link, addr) })
	}
}

// Route adds or replaces the route to a range, such as "::/0", by way of a neighbor.
func (h *Host) Route(to, via string) {
	h.tb.Helper()
	route := &netlink.Route{Dst: netipx.PrefixIPNet(netip.MustParsePrefix(to)), Gw: netip.MustParseAddr(via).AsSlice()}
	h.Must(func() error { return netlink.RouteReplace(route) })
}

// Forward makes the host a router in both families.
func (h *Host) Forward() {
	h.tb.Helper()
	h.SetSysctl("net/ipv4/ip_forward", "1")
	h.SetSysctl("net/ipv6/conf/all/forwarding", "1")
}

// SetSysctl writes a setting named by its path, such as "net/ipv4/ip_forward".
func (h *Host) SetSysctl(name, value string) {
	h.tb.Helper()
	h.Must(func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0o600) })
}

// Sysctl reads a setting named by its path.
func (h *Host) Sysctl(name string) string {
	h.tb.Helper()
	var value []byte
	h.Must(func() (err error) {
		value, err = os.ReadFile("/proc/sys/" + name)
		return err
	})
	return strings.TrimSpace(string(value))
}
