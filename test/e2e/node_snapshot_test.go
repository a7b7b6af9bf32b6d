//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// kernelState lists the machine's links, addresses, routes, rules and nftables
// chains, read apart from the product's own code.
func (m *machine) kernelState() []string {
	m.t.Helper()
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	m.Must(func() error {
		links, err := netlink.LinkList()
		for _, l := range links {
			a := l.Attrs()
			add("link %d %s mtu %d up %t", a.Index, a.Name, a.MTU, a.RawFlags&unix.IFF_UP != 0)
		}
		return err
	})
	// The kernel adds link-local addresses and their routes in its own time.
	m.Must(func() error {
		addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
		for _, a := range addrs {
			if !a.IP.IsLinkLocalUnicast() {
				add("address %s on %d", a.IPNet, a.LinkIndex)
			}
		}
		return err
	})
	m.Must(func() error {
		routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
		for _, r := range routes {
			if r.Table != unix.RT_TABLE_LOCAL && (r.Dst == nil || !r.Dst.IP.IsLinkLocalUnicast()) {
				add("route %s", r)
			}
		}
		return err
	})
	m.Must(func() error {
		rules, err := netlink.RuleList(netlink.FAMILY_ALL)
		for _, r := range rules {
			add("%s family %d mark %#x", r, r.Family, r.Mark)
		}
		return err
	})
	m.Must(func() error {
		var conn nftables.Conn
		tables, err := conn.ListTables()
		for _, table := range tables {
			add("table %s", table.Name)
		}
		return err
	})
	m.Must(func() error {
		var conn nftables.Conn
		chains, err := conn.ListChains()
		for _, chain := range chains {
			add("chain %s %s", chain.Table.Name, chain.Name)
		}
		return err
	})
	slices.Sort(lines)
	return lines
}

// diskState lists the machine's files with the time at which each was written.
func (m *machine) diskState() []string {
	m.t.Helper()
	var lines []string
	err := filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			lines = append(lines, fmt.Sprintf("%s %d %s", path[len(m.dir)+1:], info.Size(), info.ModTime()))
		}
		return err
	})
	if err != nil {
		m.t.Fatal(err)
	}
	return lines
}

// wantUntouched checks that act leaves the machine's kernel and disk as they are.
func (m *machine) wantUntouched(act func()) {
	m.t.Helper()
	state := func() []string {
		return slices.Concat(m.kernelState(), m.diskState(), []string{m.Sysctl("net/ipv4/ip_forward")})
	}
	before := state()
	act()
	if diff := cmp.Diff(before, state()); diff != "" {
		m.t.Errorf("the machine changed (-before +after):\n%s", diff)
	}
}
