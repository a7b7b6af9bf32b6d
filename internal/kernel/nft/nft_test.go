//go:build linux

package nft_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func connect(t *testing.T) (*sandbox.Host, nft.Conn) {
	t.Helper()
	host := sandbox.Enter(t)
	socket, err := nfnetlink.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	return host, nft.Conn{Socket: socket}
}

func wantChanges(t *testing.T, c nft.Conn, table nft.Table, want ...string) {
	t.Helper()
	got, err := c.Sync(table)
	for i := range got {
		got[i] = strings.TrimSuffix(got[i], " nftables table inet test")
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("Sync = %q, %v; want %q", got, err, want)
	}
}

// dropping drops what this host sends to the ranges.
func dropping(ranges ...netip.Prefix) nft.Table {
	return nft.Table{Family: nft.Inet, Name: "test",
		Sets: []nft.Set{nft.RangeSet("closed", cluster.IPv4, ranges)},
		Chains: []nft.Chain{{
			Name: "out", Hook: &nft.Hook{Type: nft.Filter, Point: nft.Output},
			Rules: []nft.Rule{{nft.Dest(cluster.IPv4).In("closed"), nft.Drop}},
		}}}
}

func TestSyncWritesOnlyDifferences(t *testing.T) {
	_, c := connect(t)
	table := dropping(prefixes.Must("10.0.0.0/8", "10.1.0.0/16", "128.0.0.0/1")...)
	wantChanges(t, c, table, "added")
	wantChanges(t, c, table)

	table = dropping(prefixes.Must("0.0.0.0/0")...)
	wantChanges(t, c, table, "wrote set closed of")
	table.Chains[0].Hook.Priority = 5
	wantChanges(t, c, table, "wrote chain out of")
	table.Sets, table.Chains[0].Rules = nil, []nft.Rule{{nft.Accept}}
	wantChanges(t, c, table, "removed set closed of", "wrote chain out of")
	wantChanges(t, c, table)

	table.Chains = nil
	wantChanges(t, c, table, "removed")
	wantChanges(t, c, table)
}

func TestSyncThatFailsChangesNothingAndNamesTheRule(t *testing.T) {
	_, c := connect(t)
	good, bad := dropping(), dropping(prefixes.Must("10.0.0.0/8")...)
	wantChanges(t, c, good, "added")
	bad.Chains[0].Rules = append(bad.Chains[0].Rules, nft.Rule{nft.Jump("nowhere")})
	if _, err := c.Sync(bad); !errors.Is(err, unix.ENOENT) || !strings.Contains(err.Error(), "jump nowhere") {
		t.Errorf("Sync = %v", err)
	}
	wantChanges(t, c, good)
}

func TestSetsMayOutgrowOneMessage(t *testing.T) {
	host, c := connect(t)
	host.Echo(7000)
	var ranges []netip.Prefix
	for i := range 4000 {
		ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 7), byte(i << 1)}), 32))
	}
	wantChanges(t, c, dropping(ranges...), "added")
	wantChanges(t, c, dropping(ranges...))
	last := ranges[len(ranges)-1].Addr()
	if !host.Blocked("udp", netip.AddrPortFrom(last, 7000)) {
		t.Errorf("%s is not in the set", last)
	}
	if _, err := host.Probe("udp", netip.AddrPortFrom(last.Prev(), 7000)); err != nil {
		t.Error(err)
	}
}

func TestStampTellsARestoredTableFromTheOriginal(t *testing.T) {
	_, c := connect(t)
	stamp := func() string {
		s, err := c.Stamp(dropping())
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	wantChanges(t, c, dropping(), "added")
	original := stamp()
	wantChanges(t, c, dropping(prefixes.Must("10.0.0.0/8")...), "wrote set closed of")
	if stamp() != original {
		t.Error("an element changed the stamp")
	}
	wantChanges(t, c, nft.Table{Family: nft.Inet, Name: "test"}, "removed")
	wantChanges(t, c, dropping(), "added")
	if stamp() == original {
		t.Error("the table was made anew, with the same stamp")
	}
}

func TestMembers(t *testing.T) {
	_, c := connect(t)
	table := dropping()
	table.Sets = append(table.Sets, nft.Set{Name: "ports", Key: []nft.Type{nft.PortType}, Data: []nft.Type{nft.PortType}})
	wantChanges(t, c, table, "added")
	member := func(key, data uint16) nft.Member {
		return nft.Member{Family: nft.Inet, Table: "test", Set: "ports",
			Element: nft.Element{Key: []nft.Value{nft.Port(key)}, Data: []nft.Value{nft.Port(data)}}}
	}
	has := func(key uint16) bool {
		has, err := c.Has(member(key, 0))
		if err != nil {
			t.Fatal(err)
		}
		return has
	}
	if err := c.Add([]nft.Member{member(1, 10), member(1, 10)}); err != nil || !has(1) {
		t.Fatalf("Add = %v", err)
	}
	if err := c.Add([]nft.Member{member(2, 20), member(1, 11)}); err == nil || has(2) {
		t.Errorf("Add of a key that has other data = %v", err)
	}
	if err := c.Delete([]nft.Member{member(3, 30), member(1, 10)}); err != nil || has(1) {
		t.Errorf("Delete with a missing member = %v", err)
	}
}
