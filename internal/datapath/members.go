//go:build linux

package datapath

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// nodesSet holds the addresses from which the tunnel accepts packets.
const nodesSet name = "nodes"

// guardTunnel drops what a stranger sends to the tunnel, which would unwrap it and believe the source inside.
func (r *ruleset) guardTunnel(t *plan.Tunnel) {
	const chain = "guard_tunnel"
	f := cluster.FamilyOf(t.Local) // the device listens in no other
	nodes := nft.Set{Name: nodesSet.of(f), Key: []nft.Type{nft.AddrType(f)}}
	for _, m := range knownNodes(t.Known()) {
		nodes.Elements = append(nodes.Elements, m.Element)
	}
	r.set(nodes)
	r.hook(chain, nft.Filter, nft.Input, nft.Raw)
	r.rule(chain, nft.Protocol.Is(nft.UDP), nft.DestPort.Is(nft.Port(uint16(t.Port))),
		nft.VXLANID.Is(nft.VNI(uint32(t.VNI))), nft.Source(f).NotIn(nodes.Name), nft.Drop)
}

func knownNodes(addresses []netip.Addr) []nft.Member {
	members := make([]nft.Member, len(addresses))
	for i, a := range addresses {
		members[i] = nft.Member{
			Family: nft.Inet, Table: TableName, Set: nodesSet.of(cluster.FamilyOf(a)),
			Element: nft.Element{Key: []nft.Value{nft.Addr(a)}},
		}
	}
	return members
}

// HasTunnel reports whether the node's tunnel is the one that the plan calls for, which may be none.
func (k *Kernel) HasTunnel(p *plan.Node) (bool, error) {
	if p.Tunnel == nil {
		return true, nil
	}
	link, err := k.route.Find(plan.TunnelLink)
	have, ok := link.(*netlink.Vxlan)
	return ok && sameTunnel(have, p.Tunnel), err
}

// Swap replaces what some members brought to the node's plan with what others
// bring. Each is given as this node's plan with those members alone, and shares
// no address with the members that stay. Unlike [Kernel.Apply] it lists
// nothing, so its cost does not grow with the cluster.
func (k *Kernel) Swap(before, after *plan.Node) (changes []string, err error) {
	a := applier{Kernel: k}
	old, next := waysOf(before), waysOf(after)
	// A packet never meets a route whose next hop is missing.
	steps := []func(old, next ways) error{a.swapKnown, a.addEntries, a.swapRoutes, a.removeEntries}
	for _, step := range steps {
		if err := step(old, next); err != nil {
			return a.changes, err
		}
	}
	return a.changes, nil
}

// ways are the parts of a plan that lead to its members.
type ways struct {
	routes  []route
	entries []tunnelEntry
	known   []netip.Addr
}

// A tunnelEntry is a neighbor, or with the family AF_BRIDGE a forwarding entry.
type tunnelEntry struct {
	neighbor
	family int
}

func (e tunnelEntry) String() string {
	what := "neighbor "
	if e.family == unix.AF_BRIDGE {
		what = "forwarding entry "
	}
	return what + e.ip.String() + " on " + plan.TunnelLink
}

func waysOf(p *plan.Node) (w ways) {
	for _, r := range p.Routes {
		w.routes = append(w.routes, routeOf(r))
	}
	if p.Tunnel == nil {
		return w
	}
	w.known = p.Tunnel.Known()
	for _, r := range p.Tunnel.Remotes {
		mac := [6]byte(tunnelMAC(r.Underlay))
		w.entries = append(w.entries, tunnelEntry{neighbor{r.Underlay, mac}, unix.AF_BRIDGE})
		for _, hop := range r.NextHops {
			w.entries = append(w.entries, tunnelEntry{neighbor{hop, mac}, unix.AF_UNSPEC})
		}
	}
	return w
}

func without[T comparable](list, others []T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(others, item) })
}

func (a *applier) swapKnown(old, next ways) error {
	if added := without(next.known, old.known); len(added) > 0 {
		if err := a.did(a.nft.Add(knownNodes(added)), add, "%v to the tunnel's senders", added); err != nil {
			return err
		}
	}
	if gone := without(old.known, next.known); len(gone) > 0 {
		return a.did(a.nft.Delete(knownNodes(gone)), remove, "%v from the tunnel's senders", gone)
	}
	return nil
}

func (a *applier) addEntries(old, next ways) error {
	return a.changeEntries(without(next.entries, old.entries), add, a.route.NeighSet)
}

func (a *applier) removeEntries(old, next ways) error {
	// The kernel knows a neighbor by its address, so one whose MAC changed has been replaced already.
	gone := slices.DeleteFunc(slices.Clone(old.entries), func(e tunnelEntry) bool {
		return slices.ContainsFunc(next.entries, func(n tunnelEntry) bool { return n.ip == e.ip && n.family == e.family })
	})
	return a.changeEntries(gone, remove, a.route.NeighDel)
}

func (a *applier) changeEntries(entries []tunnelEntry, how verb, change func(*netlink.Neigh) error) error {
	if len(entries) == 0 {
		return nil
	}
	link, err := a.route.Need(plan.TunnelLink)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := a.did(change(e.encode(link, e.family)), how, "%s", e); err != nil {
			return err
		}
	}
	return nil
}

func (a *applier) swapRoutes(old, next ways) error {
	have, indexes := map[route]route{}, map[string]int{}
	for _, r := range old.routes {
		have[r.place()] = r
	}
	for _, r := range slices.Concat(old.routes, next.routes) {
		if _, known := indexes[r.link]; known || r.link == "" {
			continue
		}
		link, err := a.route.Need(r.link)
		if err != nil {
			return err
		}
		indexes[r.link] = link.Attrs().Index
	}
	for _, r := range next.routes {
		if err := a.putRoute(r, have, indexes); err != nil {
			return err
		}
		delete(have, r.place())
	}
	for _, r := range old.routes {
		if _, unwanted := have[r.place()]; !unwanted {
			continue
		}
		entry := r.encode(indexes[r.link])
		entry.Flags = 0
		if err := a.route.RouteDel(entry); !errors.Is(err, unix.ESRCH) {
			if err := a.did(err, remove, "route %s", r); err != nil {
				return err
			}
		}
	}
	return nil
}
