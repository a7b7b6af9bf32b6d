package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// decisions lists, most binding first, what happens to the source of the stack's connections.
func (p *planner) decisions(stack *Stack) []Decision {
	f, m := stack.Family, &p.pods.Masquerade
	var list []Decision
	add := func(action Action, src cluster.Source, text string, to ...netip.Prefix) {
		if to = f.Ranges(to); len(to) > 0 {
			list = append(list, Decision{to, action, Reason{text, src}})
		}
	}
	on := m.Of(f)
	// With masquerade off, the operator may run a NAT of their own, so nothing is held against it.
	spare := Leave
	if on.V {
		spare = Keep
	}

	// Bridged neighbors meet the rules only when bridge netfilter is on, so no setting may depend on that.
	var local []netip.Prefix
	for _, b := range stack.Blocks {
		local = append(local, b.Prefix)
	}
	add(spare, p.pods.Addresses.Source, "the destination is a pod on this node", local...)
	add(Leave, on.Source, "the destination is multicast or broadcast", prefixes.Must("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")...)
	for _, r := range m.Always.Items {
		add(Masquerade, r.Source, fmt.Sprintf("%s is always masqueraded", r.V), r.V)
	}
	if on.V || on.Unknown {
		for _, r := range m.Spared.Items {
			add(spare, r.Source, fmt.Sprintf("%s never masquerades towards %s", p.pods.Dataplane.V, r.V), r.V)
		}
		if p.profile.SparesNodes {
			add(spare, m.Spared.Source, fmt.Sprintf("%s never masquerades towards nodes", p.pods.Dataplane.V), p.memberAddresses()...)
		}
		for _, r := range m.Except.Items {
			text := "%s is excepted from masquerade"
			if r.Origin == cluster.Default {
				text += " by default"
			}
			add(spare, r.Source, fmt.Sprintf(text, r.V), r.V)
		}
		if !m.LinkLocal.V {
			add(spare, m.LinkLocal.Source, "link-local destinations are not masqueraded", prefixes.Must("169.254.0.0/16", "fe80::/10")...)
		}
	}
	switch {
	case on.Unknown:
		add(Leave, on.Source, fmt.Sprintf("nothing says whether the dataplane masquerades %s", f.Title()), f.Everything())
	case on.V:
		add(Masquerade, on.Source, fmt.Sprintf("%s masquerade is on", f.Title()), f.Everything())
	default:
		add(Leave, on.Source, fmt.Sprintf("%s masquerade is off", f.Title()), f.Everything())
	}
	return list
}

func (p *planner) memberAddresses() []netip.Prefix {
	var out []netip.Prefix
	for _, m := range p.facts.Members {
		for _, a := range m.Addresses {
			out = append(out, prefixes.Single(a))
		}
	}
	return out
}

// Decide returns the decision for a destination of the stack's family.
func (s *Stack) Decide(to netip.Addr) *Decision {
	return &s.NAT[slices.IndexFunc(s.NAT, func(d Decision) bool { return prefixes.Contain(d.To, to) })]
}

// Destinations returns all that the action is decided for, as ranges that don't overlap.
func (s *Stack) Destinations(action Action) []netip.Prefix {
	var set netipx.IPSetBuilder
	for _, d := range slices.Backward(s.NAT) {
		for _, to := range d.To {
			if d.Action == action {
				set.AddPrefix(to)
			} else {
				set.RemovePrefix(to)
			}
		}
	}
	built, _ := set.IPSet() // fails only on invalid prefixes, which it leaves out
	return built.Prefixes()
}
