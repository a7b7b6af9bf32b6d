//go:build linux

package ipam

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func leaseOf(container string, a netip.Addr, ports ...datapath.Port) *Lease {
	attachment := Attachment{"apps", container, "eth0"}
	return &Lease{Attachment: attachment, Pod: datapath.Pod{Veth: attachment.Key(), Link: cluster.Routed, Addresses: []netip.Addr{a}, Ports: ports}}
}

func TestFreeGoesRoundTheBlocks(t *testing.T) {
	s := Store{t.TempDir()}
	stack := &plan.Stack{Family: cluster.IPv4, Blocks: []plan.Block{
		{Prefix: netip.MustParsePrefix("10.0.0.8/30"), Gateway: netip.MustParseAddr("10.0.0.9")},
		{Prefix: netip.MustParsePrefix("10.0.0.2/31"), Gateway: netip.MustParseAddr("169.254.1.1")},
	}}
	take := func(want string) *Lease {
		t.Helper()
		a, err := s.Free("apps", stack)
		if err != nil || a.String() != want {
			t.Fatalf("Free = %v, %v; want %s", a, err, want)
		}
		lease := leaseOf(want, a)
		must(t, s.Put(lease))
		must(t, s.Advance("apps", stack, a))
		return lease
	}
	must(t, s.Release(take("10.0.0.10")))
	take("10.0.0.2")
	take("10.0.0.3")
	last := take("10.0.0.10")
	if a, err := s.Free("apps", stack); !errors.Is(err, ErrExhausted) {
		t.Fatalf("Free = %v, %v", a, err)
	}
	must(t, s.Release(last))
	take("10.0.0.10")
}

func TestIndexesFollowTheLease(t *testing.T) {
	s := Store{t.TempDir()}
	port := func(host string) datapath.Port {
		return datapath.Port{Protocol: datapath.TCP, Host: netip.MustParseAddrPort(host), To: 1}
	}
	first, second := netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3")
	must(t, s.Put(leaseOf("a", first, port("0.0.0.0:79"))))
	lease := leaseOf("a", second, port("192.0.2.1:80"))
	must(t, s.Put(lease))
	for host, want := range map[string]int{"0.0.0.0:79": 0, "0.0.0.0:80": 1, "192.0.2.1:80": 1, "192.0.2.2:80": 0, "[::]:80": 0} {
		if holders, err := s.PortHolders(port(host)); err != nil || len(holders) != want {
			t.Errorf("%s has the holders %v, %v; want %d", host, holders, err, want)
		}
	}
	// As a crash between the index and the lease would leave it.
	must(t, os.Symlink(lease.Veth, s.path("addresses", first.String())))
	if holder, err := s.AddressHolder(first); holder != nil || err != nil {
		t.Errorf("a stale entry gives %v, %v", holder, err)
	}
	must(t, s.Release(lease))
	if left, _ := filepath.Glob(s.path("*", "*")); !slices.Equal(left, []string{s.path("addresses", first.String())}) {
		t.Errorf("left behind: %q", left)
	}
}

func TestANewerLeaseIsRefusedAndKept(t *testing.T) {
	s := Store{t.TempDir()}
	lease := leaseOf("a", netip.MustParseAddr("10.0.0.2"))
	must(t, s.Put(lease))
	must(t, os.WriteFile(s.leasePath(lease.Veth), []byte(`{"version": 2, "addresses": {}}`), 0o600))
	if _, err := s.AddressHolder(lease.Addresses[0]); err == nil || !strings.Contains(err.Error(), "upgrade") || !s.Has(lease.Veth) {
		t.Errorf("AddressHolder = %v", err)
	}
}
