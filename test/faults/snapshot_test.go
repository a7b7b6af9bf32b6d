//go:build linux

package faults_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// holdings lists the node's links, routes, chains, set elements and files, read apart from the product's own code.
// Two nodes that hold the same give the same list.
func (n *node) holdings() []string {
	n.t.Helper()
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	n.Must(func() error {
		links, errLinks := netlink.LinkList()
		names := map[int]string{}
		for _, link := range links {
			names[link.Attrs().Index] = link.Attrs().Name
			add("link %s", link.Attrs().Name)
		}
		routes, errRoutes := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
		for _, r := range routes {
			// The kernel adds the others in its own time.
			if r.Table != unix.RT_TABLE_LOCAL && r.Protocol != unix.RTPROT_KERNEL {
				add("route %s via %s on %s", r.Dst, r.Gw, names[r.LinkIndex])
			}
		}
		return errors.Join(errLinks, errRoutes)
	})
	n.Must(func() error {
		chains, err := new(nftables.Conn).ListChains()
		for _, chain := range chains {
			add("chain %s %s", chain.Table.Name, chain.Name)
		}
		return err
	})
	lines = append(lines, n.SetElements()...)
	n.walk(func(name string, entry fs.DirEntry) {
		// Without the first two, the round of addresses only starts anew. The third is the agent's, for the runtime.
		optional := strings.Contains(name, "cursors/") || strings.Contains(name, "last_reserved_ip") || name == "bin/loopback"
		if !optional && (!entry.IsDir() || strings.Contains(name, "ports/")) {
			add("file %s", name)
		}
	})
	slices.Sort(lines)
	return lines
}

func (n *node) walk(visit func(name string, entry fs.DirEntry)) {
	n.t.Helper()
	must(n.t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			visit(strings.TrimPrefix(path, n.dir+"/"), entry)
		}
		return err
	}))
}

func (n *node) wantHoldings(want []string) {
	n.t.Helper()
	if diff := cmp.Diff(want, n.holdings()); diff != "" {
		n.t.Errorf("the node holds (-want +got):\n%s", diff)
	}
}

// wantUntouched checks that act changes neither the node's holdings nor what its files say.
func (n *node) wantUntouched(act func()) {
	n.t.Helper()
	state := func() []string {
		lines := append(n.holdings(), "forwarding "+n.Sysctl("net/ipv4/ip_forward"))
		n.walk(func(name string, entry fs.DirEntry) {
			if entry.Type().IsRegular() && strings.Contains(name, ".json") {
				data, err := os.ReadFile(n.path(name))
				must(n.t, err)
				lines = append(lines, fmt.Sprintf("content %s %.8x", name, sha256.Sum256(data)))
			}
		})
		return lines
	}
	before := state()
	act()
	if diff := cmp.Diff(before, state()); diff != "" {
		n.t.Errorf("the node changed (-before +after):\n%s", diff)
	}
}
