//go:build linux

package datapath

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Describe tells a person what applying the plan makes. It touches no kernel.
func Describe(p *plan.Node) string {
	var b strings.Builder
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&b, "%s:\n  %s\n\n", title, strings.Join(lines, "\n  "))
		}
	}
	var settings, routes, rules []string
	for _, stack := range p.Network.Stacks {
		settings = append(settings, fmt.Sprintf("%s = 1", forwardingOn(stack.Family).key))
		if stack.Family == cluster.IPv6 {
			settings = append(settings, "accept_ra = 2 on links where it is 1")
		}
	}
	for _, link := range asymmetricLinks(p) {
		settings = append(settings, fmt.Sprintf("rp_filter = 2 on %s, if it is strict", link))
	}
	for _, r := range p.Routes {
		routes = append(routes, routeOf(r).String())
	}
	for _, r := range p.Rules {
		rules = append(rules, ruleText(r))
	}
	section("network "+p.Network.Name, describeNetwork(&p.Network))
	section("settings", settings)
	section("links", describeLinks(p))
	section("routes", routes)
	section("rules", rules)
	for _, t := range tables([]*plan.Node{p}, nil) {
		if len(t.Chains) > 0 {
			b.WriteString(t.String())
		}
	}
	return b.String()
}

func describeNetwork(n *plan.Network) []string {
	lines := []string{fmt.Sprintf("addresses %s, link %s, mtu %d, hairpin %t", n.Addresses, n.Link, n.MTU, n.Hairpin)}
	for _, stack := range n.Stacks {
		for _, block := range stack.Blocks {
			line := fmt.Sprintf("pods %s, gateway %s", block.Prefix, block.Gateway)
			if stack.EgressOnly {
				line += ", egress only"
			}
			lines = append(lines, line)
		}
		if len(stack.Pinned) > 0 {
			lines = append(lines, "pods keep routes to "+prefixes.Join(stack.Pinned))
		}
	}
	return lines
}

func describeLinks(p *plan.Node) []string {
	var lines []string
	for _, u := range p.Uplinks {
		lines = append(lines, fmt.Sprintf("%s: up, mtu %d, %s", u.Name, u.MTU, prefixes.Join(prefixes.Singles(u.Addresses))))
	}
	if n := &p.Network; n.Link == cluster.Bridge {
		lines = append(lines, fmt.Sprintf("%s: bridge, mtu %d, %s", BridgeName(n.Name), n.MTU, prefixes.Join(bridgeAddresses(n))))
	}
	if t := p.Tunnel; t != nil {
		lines = append(lines, fmt.Sprintf("%s: vxlan id %d, port %d, local %s, mtu %d, %s",
			plan.TunnelLink, t.VNI, t.Port, t.Local, t.MTU, prefixes.Join(prefixes.Singles(t.Addresses))))
		for _, r := range t.Remotes {
			lines = append(lines, fmt.Sprintf("  %s at %s, %s, next hops %v", r.Name, r.Underlay, tunnelMAC(r.Underlay), r.NextHops))
		}
	}
	return lines
}
