//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// wantedLink returns the rule's demand for a link to leave by, or nil.
func wantedLink(r *netfilter.Rule) *netfilter.Match {
	for i, m := range r.Matches {
		if (m.Field == netfilter.OutLink || m.Field == netfilter.OutIndex) && !m.Not && !m.Opaque {
			return &r.Matches[i]
		}
	}
	return nil
}

func (e *exam) exists(m *netfilter.Match) bool {
	return slices.ContainsFunc(e.links, func(l *link) bool {
		holds, _ := m.Holds(&netfilter.Packet{Out: l.Link})
		return holds
	})
}

// concernsPods reports whether the rule's source can be a pod's. It can where the pods' ranges are not known.
func (e *exam) concernsPods(r *netfilter.Rule) bool {
	rest := netfilter.Rule{Matches: slices.DeleteFunc(slices.Clone(r.Matches), func(m netfilter.Match) bool {
		return m.Field != netfilter.Source && m.Field != netfilter.Family
	})}
	for _, n := range e.nets {
		if n.imagined && len(n.ranges) == 0 {
			return true
		}
		for _, p := range n.pods {
			if holds, known := rest.Holds(&netfilter.Packet{Source: p.addr}); (holds || !known) && cmp.Or(r.Family(), p.family()) == p.family() {
				return true
			}
		}
	}
	return false
}

func (e *exam) masqueradeLinks() {
	for _, t := range e.foreignTables() {
		for _, r := range t.Reachable(netfilter.Postrouting) {
			wanted := wantedLink(r)
			if !r.Verdict.ChangesSource() || wanted == nil || e.exists(wanted) || !e.concernsPods(r) {
				continue
			}
			// One list of names, such as "eth+ ens+", makes a rule for each, and serves several kinds of node.
			if slices.ContainsFunc(r.Chain.Rules, func(other *netfilter.Rule) bool {
				theirs := wantedLink(other)
				return theirs != nil && e.exists(theirs) &&
					strings.Replace(other.Text(), theirs.Text(""), "", 1) == strings.Replace(r.Text(), wanted.Text(""), "", 1)
			}) {
				continue
			}
			name, instead := "an interface that has been removed", ""
			if wanted.Field == netfilter.OutLink {
				name = strings.Join(wanted.Links(), " or ") + ", which this node does not have"
			}
			if out := e.lookup(plan.MainTable, faraway(cmp.Or(r.Family(), cluster.IPv4))); out != nil {
				instead = "; the default route is by " + out.link.Name
			}
			f := e.report(check.MasqueradeNoLink, check.Warning, atChain(r.Chain), "%s is for %s%s", r, name, instead)
			f.Remedy += ": " + r.Removal()
		}
	}
}

// intent is what should become of the source of the network's pods: by our plan, or by the spec of another dataplane.
func (e *exam) intent(n *podNet, f cluster.Family) *plan.Stack {
	if n.isNative() {
		return n.plan.Network.Stack(f)
	}
	if e.pool == nil || n.imagined || e.pool.Pods.Dataplane.V.Profile().Ours {
		return nil
	}
	m := &e.pool.Pods.Masquerade
	rest := plan.Masquerade
	if on := m.Of(f); on.Known() && !on.V {
		rest = plan.Leave
	}
	return &plan.Stack{Family: f, NAT: []plan.Decision{
		{To: f.Ranges(m.Always.Values()), Action: plan.Masquerade},
		{To: f.Ranges(m.Except.Values()), Action: plan.Leave},
		{To: []netip.Prefix{f.Everything()}, Action: rest},
	}}
}

// destinations has an address on each side of every edge at which the stack or a NAT rule may decide otherwise.
func (e *exam) destinations(stack *plan.Stack, tables []*netfilter.Table) []netip.Addr {
	var edges []netip.Addr
	for _, d := range stack.NAT {
		for _, to := range d.To {
			first, last := plan.BlockOf(to).Usable()
			edges = append(edges, to.Addr(), first, last, last.Next().Next())
		}
	}
	for _, t := range tables {
		for _, r := range t.Reachable(netfilter.Postrouting) {
			for _, m := range r.Matches {
				if m.Field == netfilter.Dest && !m.Opaque && r.Family() == stack.Family {
					for _, span := range m.Ranges(stack.Family) {
						edges = append(edges, span.From(), span.To().Next())
					}
				}
			}
		}
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	reserved := prefixes.Must("0.0.0.0/8", "240.0.0.0/4", "::/8")
	return append([]netip.Addr{faraway(stack.Family)}, slices.DeleteFunc(slices.Compact(edges), func(a netip.Addr) bool {
		return !a.IsGlobalUnicast() || prefixes.Contain(reserved, a) || e.holder(a) != nil
	})...)
}

func (e *exam) overrides() {
	tables := e.foreignTables()
	for _, n := range e.nets {
		for _, p := range n.samples() {
			stack := e.intent(n, p.family())
			if stack == nil {
				continue
			}
			told := map[*netfilter.Rule]bool{}
			for _, to := range e.destinations(stack, tables) {
				way := e.routeFrom(p.addr, to)
				if way == nil || prefixes.Contain(n.ranges, to) {
					continue
				}
				action := stack.Decide(to).Action
				packet := &netfilter.Packet{In: p.via, Out: way.link.Link, Source: p.addr, Dest: to}
				if rule := overrider(tables, packet, action, n.isNative()); rule != nil && !told[rule] {
					told[rule] = true
					e.overridden(n, rule, action, to)
				}
			}
		}
	}
}

// overrider returns the rule that is sure to give the packet another source than the action does, or nil.
func overrider(tables []*netfilter.Table, p *netfilter.Packet, action plan.Action, ours bool) *netfilter.Rule {
	for _, fate := range netfilter.Walk(tables, netfilter.Postrouting, p) {
		weDecide := action != plan.Leave && (!ours || fate.Chain.Base.Priority > datapath.SourceNATPriority)
		switch {
		case !fate.Chain.Base.NAT:
		case weDecide, fate.Verdict == netfilter.KeepSource, fate.Verdict == netfilter.Masquerade && action == plan.Masquerade:
			return nil
		case fate.Verdict.ChangesSource() && fate.Doubt(netfilter.Verdict.ChangesSource) == nil:
			return fate.Rule
		}
	}
	return nil
}

func (e *exam) overridden(n *podNet, rule *netfilter.Rule, action plan.Action, to netip.Addr) {
	towards, should := to.String(), "keep their own address"
	if to == faraway(cluster.FamilyOf(to)) {
		towards = "the internet"
	}
	if action == plan.Masquerade {
		should = "have the address of the link that they leave by"
	}
	e.report(check.NATOverridden, errorIf(action != plan.Leave), atChain(rule.Chain),
		"%s changes the source of pods %s towards %s, where they should %s", rule, n.title, towards, should).
		Remedy = fmt.Sprintf("remove the rule and stop what writes it (%s), or change pods.masquerade to say what is meant", rule.Removal())
}
