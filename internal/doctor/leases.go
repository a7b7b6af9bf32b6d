//go:build linux

package doctor

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	conntrackCount sysctl.Key = "net/netfilter/nf_conntrack_count"
	conntrackMax   sysctl.Key = "net/netfilter/nf_conntrack_max"

	reclaim = "run `plumbline node up` again; or go on starting pods, each of which reclaims a few"
)

// holdsPortMaps reports whether the reference portmap keeps its rules in the chain, or leads to them from it.
func holdsPortMaps(c *netfilter.Chain) bool {
	return c.Name == "CNI-HOSTPORT-DNAT" || c.Table.Name == "cni_hostport" && strings.HasSuffix(c.Name, "hostports")
}

// A portMap is one of the reference portmap's.
type portMap struct {
	// entry is the rule that names the container, and dnat the one that translates.
	entry, dnat *netfilter.Rule
	to          netip.Addr
}

func (f *facts) portMaps() (all []portMap) {
	for _, t := range f.tables {
		for _, c := range t.Chains {
			if !holdsPortMaps(c) {
				continue
			}
			for _, entry := range c.Rules {
				rules := []*netfilter.Rule{entry}
				if own := t.Chain(entry.Target); own != nil {
					rules = own.Rules
				}
				if i := slices.IndexFunc(rules, func(r *netfilter.Rule) bool { return r.Verdict == netfilter.DNAT }); i >= 0 {
					if to, ok := netip.AddrFromSlice(rules[i].To); ok {
						all = append(all, portMap{entry, rules[i], to})
					}
				}
			}
		}
	}
	return all
}

func (f *facts) mappedAddresses() map[netip.Addr]bool {
	mapped := map[netip.Addr]bool{}
	for _, m := range f.portMaps() {
		mapped[m.to] = true
	}
	for _, lease := range f.ours.Pods {
		for _, a := range lease.Addresses {
			mapped[a] = mapped[a] || len(lease.Ports) > 0
		}
	}
	return mapped
}

// inUse has the addresses of all that lies behind a veth, and of our leases, which are judged by themselves.
// A sandbox such as gVisor's takes its addresses off its link, so silent counts the veths without any.
func (f *facts) inUse() (used map[netip.Addr]bool, silent int) {
	used = map[netip.Addr]bool{}
	for _, l := range f.links {
		if l.peer == nil {
			continue
		}
		if len(l.peer.Addresses) == 0 && (l.master == nil || f.isPodBridge(l.master) && !f.isUplink(l.master)) {
			silent++
		}
		for _, a := range l.peer.Addresses {
			used[a] = true
		}
	}
	for _, lease := range f.ours.Pods {
		for _, a := range lease.Addresses {
			used[a] = true
		}
	}
	return used, silent
}

// confOfStore returns the configuration that reserves there, or nil.
func (f *facts) confOfStore(s *store) *pluginConf {
	for _, file := range f.networks() {
		for i, p := range file.plugins {
			if file.network == s.network && p.IPAM.Type == "host-local" {
				return &file.plugins[i]
			}
		}
	}
	return nil
}

// isOnVeth reports whether the pod of a reservation would be found behind a veth, as that of a macvlan is not.
func (e *exam) isOnVeth(s *store, a netip.Addr) bool {
	if conf := e.confOfStore(s); conf != nil {
		return slices.Contains([]string{"bridge", "ptp", "calico"}, conf.Type)
	}
	return s.network == nomadBridge || slices.ContainsFunc(e.nets, func(n *podNet) bool { return n.bridge != nil && prefixes.Contain(n.ranges, a) })
}

func (e *exam) staleLeases() {
	var dead []string
	for _, lease := range e.ours.Pods {
		if lease.Live && lease.Lost {
			path := filepath.Join(e.ours.Dirs.Run, "leases", lease.Veth+".json")
			e.report(check.LeaseDamaged, check.Warning, inFile(path), "%s is damaged, so of its pod only the addresses are known: %s", path, some(texts(lease.Addresses)))
		}
		if !lease.Live && e.persists(check.StaleLease, lease.Veth) {
			dead = append(dead, fmt.Sprintf("%s for %s", prefixes.Join(prefixes.Singles(lease.Addresses)), lease.Holder()))
		}
	}
	if len(dead) > 0 {
		e.report(check.StaleLease, check.Warning, inFile(filepath.Join(e.ours.Dirs.Run, "leases")), "leases are held for pods that are gone: %s", some(dead)).Remedy = reclaim
	}
	if !e.peersRead {
		return
	}
	used, silent := e.inUse()
	for i := range e.stores {
		s := &e.stores[i]
		var stale, files []string
		containers := map[string]bool{}
		for _, a := range slices.SortedFunc(maps.Keys(s.owners), netip.Addr.Compare) {
			if owner := s.owners[a]; !used[a] && e.isOnVeth(s, a) && e.persists(check.StaleLease, a, owner) {
				stale, files = append(stale, fmt.Sprintf("%s for container %.64q", a, owner.Container)), append(files, a.String())
				containers[owner.Container] = true
			}
		}
		switch {
		case len(stale) == 0:
		case silent == 0:
			e.report(check.StaleLease, check.Warning, inFile(s.dir), "host-local holds addresses that no pod has: %s", some(stale)).
				Remedy = fmt.Sprintf("in %s, run: rm %s", s.dir, strings.Join(files, " "))
		case len(containers) > silent:
			e.report(check.StaleLease, check.Warning, inFile(s.dir), "host-local holds addresses for %d containers that no pod shows, and only %d pods hide theirs: %s", len(containers), silent, some(stale)).
				Remedy = "remove from " + s.dir + " the files of the containers that the runtime no longer lists"
		default:
			e.report(check.NotInspected, check.Note, inFile(s.dir), "cannot tell whether these are stale, as %d pods show no address: %s", silent, some(stale)).
				Remedy = "ask the runtime whether it still has those containers"
		}
	}
}

func (e *exam) stalePortMaps() {
	for _, lease := range e.ours.Pods {
		var ports []string
		for _, port := range lease.Ports {
			if !lease.Live && !slices.Contains(lease.Unmapped, port) && e.persists(check.StaleLease, lease.Veth) {
				ports = appendNew(ports, fmt.Sprintf("%d/%s", port.Host.Port(), port.Protocol))
			}
		}
		if len(ports) > 0 {
			e.report(check.StalePortMap, check.Warning, onNode("nftables/inet/plumbline"), "port %s still leads to %s, which is gone", some(ports), lease.Holder()).Remedy = reclaim
		}
	}
	used, silent := e.inUse()
	for _, m := range e.portMaps() {
		why := "which no pod has"
		owners := e.ownersOf(m.to)
		named := func(container string) bool { return strings.Contains(m.entry.Comment, container) }
		if len(owners) > 0 && m.entry.Comment != "" && !slices.ContainsFunc(owners, named) {
			why = fmt.Sprintf("which has passed to container %.64q", owners[0])
		} else if used[m.to] || !e.peersRead || silent > 0 {
			continue
		}
		if e.persists(check.StalePortMap, m.to, m.entry.Comment) {
			e.report(check.StalePortMap, check.Warning, atChain(m.entry.Chain), "port %s still leads to %s, %s, by %s, with the comment %q", dialed(m.dnat), m.to, why, m.entry, m.entry.Comment).
				Remedy = "run, for several from the last rule up: " + m.entry.Removal()
		}
	}
}

// ownersOf may list several containers: a network that was renamed leaves its store behind.
func (f *facts) ownersOf(a netip.Addr) (containers []string) {
	for _, s := range f.stores {
		if owner, ok := s.owners[a]; ok {
			containers = append(containers, owner.Container)
		}
	}
	return containers
}

func dialed(r *netfilter.Rule) string {
	for _, m := range r.Matches {
		if m.Field == netfilter.DestPort && len(m.Spans) == 1 && len(m.Spans[0].First) == 2 {
			return fmt.Sprint(binary.BigEndian.Uint16(m.Spans[0].First))
		}
	}
	return "?"
}

// size counts the addresses from first to last, as far as that matters here.
func size(first, last netip.Addr) int {
	n := new(big.Int).Sub(new(big.Int).SetBytes(last.AsSlice()), new(big.Int).SetBytes(first.AsSlice()))
	const plenty = 24 // bits
	if n.BitLen() > plenty {
		return 1 << plenty
	}
	return int(n.Int64()) + 1
}

// nearlyFull reports from nine tenths on.
func nearlyFull(used, room int) bool { return room > 0 && used*10 >= room*9 }

func (e *exam) pools() {
	for _, network := range e.ours.Networks {
		for _, stack := range network.Plan.Network.Stacks {
			room, used, ranges := 0, 0, []netip.Prefix{}
			for _, b := range stack.Blocks {
				if !network.Pool.Closes(b.Prefix.Addr()) {
					room, ranges = room+size(b.Usable()), append(ranges, b.Prefix)
				}
			}
			for _, lease := range e.ours.Pods {
				if lease.Live && lease.Network == network.Plan.Network.Name && prefixes.Contain(ranges, stack.Family.Addr(lease.Addresses)) {
					used++
				}
			}
			where := prefixes.Join(prefixes.Union(ranges))
			if pool := network.Pool; pool != nil && (pool.Shortage == "" || pool.Passing) {
				continue
			} else if pool != nil {
				where = "the pool, which the agent cannot grow: " + pool.Shortage
			}
			if nearlyFull(used, room) {
				e.report(check.PoolFull, errorIf(used >= room), inFile(e.ours.Dirs.Run), "network %q uses %d of the %d addresses in %s", network.Plan.Network.Name, used, room, where)
			}
		}
	}
	for i := range e.stores {
		s := &e.stores[i]
		for _, set := range e.setsOf(s) {
			room, used := 0, 0
			for _, r := range set {
				if room += size(r.Start, r.End); !r.Gateway.Less(r.Start) && !r.End.Less(r.Gateway) {
					room--
				}
			}
			for a := range s.owners {
				if set.Gives(a) {
					used++
				}
			}
			if nearlyFull(used, room) {
				e.report(check.PoolFull, errorIf(used >= room), inFile(s.dir), "network %q uses %d of the %d addresses in %s", s.network, used, room, set)
			}
		}
	}
}

// setsOf are the store's ranges by its CNI file, or where none gives them, the subnets of the pods' bridges.
func (e *exam) setsOf(s *store) (sets []hostlocal.Set) {
	if conf := e.confOfStore(s); conf != nil && len(conf.sets()) > 0 {
		return conf.sets()
	}
	for _, n := range e.nets {
		for _, subnet := range n.ranges {
			if r := (hostlocal.Range{Subnet: subnet, Gateway: plan.BlockOf(subnet).Gateway}); n.bridge != nil && r.Complete() == nil {
				sets = append(sets, hostlocal.Set{r})
			}
		}
	}
	return sets
}

func (e *exam) conntrack() {
	// Both are missing while nothing tracks connections.
	used, _ := strconv.Atoi(e.sysctls[conntrackCount])
	room, _ := strconv.Atoi(e.sysctls[conntrackMax])
	if nearlyFull(used, room) {
		e.report(check.ConntrackFull, errorIf(used >= room), atSysctl(conntrackMax), "the connection tracking table holds %d entries, and %s is %d", used, dotted(conntrackMax), room).
			Remedy = fmt.Sprintf("run: sysctl -w %s=%d; and keep that in /etc/sysctl.d, or with kube-proxy raise its conntrack.maxPerCore", dotted(conntrackMax), 2*room)
	}
}
