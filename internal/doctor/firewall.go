//go:build linux

package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// foreignTables leaves out ours, which drop only what a plan or a NetworkPolicy says.
func (f *facts) foreignTables() []*netfilter.Table {
	return slices.DeleteFunc(slices.Clone(f.tables), func(t *netfilter.Table) bool {
		return t.Family == "" && (t.Name == datapath.TableName || t.Name == datapath.PolicyTable)
	})
}

// A trip is a packet that a pod needs forwarded.
type trip struct {
	netfilter.Packet
	what string
}

// beyond returns a link and an address behind it: the internet's, or on a node without a default route, any gateway's.
func (e *exam) beyond(p pod) (*link, netip.Addr) {
	if out := e.wayOut(p); out != nil {
		return out, faraway(p.family())
	}
	for _, r := range e.routes {
		if r.table == plan.MainTable && r.viaGateway && r.link.overhead == 0 && cluster.FamilyOf(r.to.Addr()) == p.family() {
			return r.link, netipx.PrefixLastIP(r.to)
		}
	}
	return nil, netip.Addr{}
}

func (e *exam) trips(n *podNet, p pod, mapped bool) (trips []trip) {
	if out, far := e.beyond(p); out != nil {
		trips = append(trips,
			trip{netfilter.Packet{In: p.via, Out: out.Link, Source: p.addr, Dest: far}, "their connections out by " + out.Name},
			trip{netfilter.Packet{In: out.Link, Out: p.via, Source: far, Dest: p.addr, Reply: true}, "the replies to them"})
		if mapped {
			trips = append(trips, trip{netfilter.Packet{In: out.Link, Out: p.via, Source: far, Dest: p.addr, DNATed: true}, "connections to their mapped ports"})
		}
	}
	i := slices.IndexFunc(n.pods, func(other pod) bool { return other.family() == p.family() && other.addr != p.addr })
	if i >= 0 && (n.bridge == nil || e.filtersBridged(n.bridge, p.family())) {
		trips = append(trips, trip{netfilter.Packet{In: p.via, Out: n.pods[i].via, Source: p.addr, Dest: n.pods[i].addr}, "their connections to each other"})
	}
	if n.isNative() {
		if i := slices.IndexFunc(n.plan.Routes, func(r plan.Route) bool { return r.Via.IsValid() && r.To.Addr().Is4() == p.addr.Is4() }); i >= 0 {
			r := n.plan.Routes[i]
			if l := e.link(r.Link); l != nil {
				remote, _ := plan.BlockOf(r.To).Usable()
				trips = append(trips,
					trip{netfilter.Packet{In: p.via, Out: l.Link, Source: p.addr, Dest: remote}, "their connections to other nodes' pods"},
					trip{netfilter.Packet{In: l.Link, Out: p.via, Source: remote, Dest: p.addr}, "connections from other nodes' pods"})
			}
		}
	}
	return trips
}

// A blockage is what one rule or policy stops of one network's.
type blockage struct {
	chain       *netfilter.Chain
	rule        *netfilter.Rule
	doubt       *netfilter.End
	trips, pods []string
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (e *exam) firewall() {
	tables, mapped := e.foreignTables(), e.mappedAddresses()
	for _, n := range e.nets {
		if n.imagined && e.leftToPlugins("firewall") {
			continue
		}
		var blockages []*blockage
		for _, p := range n.pods {
			for _, t := range e.trips(n, p, mapped[p.addr]) {
				t.AnyOtherPort = !t.DNATed // a firewall may open just the ports that are mapped
				for _, fate := range netfilter.Walk(tables, netfilter.Forward, &t.Packet) {
					// The reference plugins give a pod its address before its rules.
					if !fate.Verdict.Refuses() || n.plan == nil && p.veth != nil && !e.persists(check.ForwardDropped, p.addr) {
						continue
					}
					doubt := fate.Doubt(netfilter.Verdict.Refuses)
					i := slices.IndexFunc(blockages, func(b *blockage) bool {
						return b.chain == fate.Chain && b.rule == fate.Rule && (b.doubt == nil) == (doubt == nil)
					})
					if i < 0 {
						i, blockages = len(blockages), append(blockages, &blockage{chain: fate.Chain, rule: fate.Rule, doubt: doubt})
					}
					b := blockages[i]
					if b.trips = appendNew(b.trips, t.what); p.veth != nil {
						b.pods = appendNew(b.pods, p.addr.String())
					}
				}
			}
		}
		for _, b := range blockages {
			e.blocked(n, b)
		}
	}
}

func (e *exam) blocked(n *podNet, b *blockage) {
	culprit, at, who := "the drop policy of "+b.chain.String(), b.chain, "pods "+n.title
	if b.rule != nil {
		culprit, at = b.rule.String(), b.rule.Chain
	}
	if len(b.pods) > 0 {
		who += " (" + some(b.pods) + ")"
	}
	if b.doubt != nil {
		unless := "a rule that doctor cannot follow"
		if b.doubt.Rule != nil {
			unless = b.doubt.Rule.String()
		}
		e.report(check.NotInspected, check.Note, atChain(at), "cannot tell whether %s stops %s: that hangs on %s", culprit, who, unless).
			Remedy = "try the flows with `plumbline doctor --probe`, or from a pod"
		return
	}
	e.report(check.ForwardDropped, errorIf(!n.imagined), atChain(at), "%s stops %s: %s", culprit, who, strings.Join(b.trips, "; ")).Remedy = e.opening(n, b)
}

// opening says how to let the network through.
func (e *exam) opening(n *podNet, b *blockage) string {
	table := b.chain.Table
	ranges := n.ranges
	if n.isNative() {
		for _, stack := range n.plan.Network.Stacks {
			ranges = append(slices.Clip(ranges), stack.Ranges...)
		}
	}
	if ranges = prefixes.Union(ranges); table.Family != "" {
		ranges = table.Family.Ranges(ranges)
	}
	if len(ranges) == 0 || slices.ContainsFunc(ranges, netip.Prefix.IsSingleIP) {
		return "accept the pods' range, as source and as destination, in " + b.chain.String()
	}
	var commands []string
	for _, r := range ranges {
		switch program, ip := table.Program(), cluster.Pick(cluster.FamilyOf(r.Addr()), "ip", "ip6"); {
		case table.Name == "firewalld":
			commands = append(commands, "firewall-cmd --permanent --zone=trusted --add-source="+r.String())
		case program == "nft":
			insert := fmt.Sprintf("nft insert rule %s %s", b.chain.ShellPath(), ip)
			commands = append(commands, fmt.Sprintf("%s saddr %s accept", insert, r),
				fmt.Sprintf("%s daddr %s ct state established,related accept", insert, r), fmt.Sprintf("%s daddr %s ct status dnat accept", insert, r))
		default:
			insert := fmt.Sprintf("%s -t %s -I %s", program, table.Name, spelling.ShellWord(b.chain.Name))
			commands = append(commands, fmt.Sprintf("%s -s %s -j ACCEPT", insert, r),
				fmt.Sprintf("%s -d %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", insert, r))
		}
	}
	if table.Name == "firewalld" {
		commands = append(commands, "firewall-cmd --reload")
	}
	remedy := "run, and keep in the firewall's own configuration: " + strings.Join(commands, "; ")
	if b.rule != nil && len(b.rule.Matches) > 0 && table.Name != "firewalld" {
		remedy = fmt.Sprintf("remove the rule (%s); or %s", b.rule.Removal(), remedy)
	}
	if n.isNative() && slices.Contains(e.ours.Network(n.plan.Network.Name).Damaged, "FORWARD") && !table.Legacy && table.Name != "firewalld" {
		remedy = "Plumbline's accepts are missing: run `plumbline node up` again, or start a pod; or " + remedy
	}
	return remedy
}
