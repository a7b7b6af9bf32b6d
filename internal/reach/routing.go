package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Links that only the walk has. No interface can have these names.
const (
	podLink     = "the pods' link"
	otherBridge = "another bridge"
)

// A node is a node's kernel: the routes that it boots with, and those of its plan and pods.
type node struct {
	*fleet.Node
	plan *plan.Node
	// routes holds the ones that aren't in the plan.
	routes []plan.Route
	rules  []plan.Rule
}

func newNode(n *fleet.Node, p *plan.Node, provider cluster.Provider) *node {
	k := &node{Node: n, plan: p, rules: slices.Clone(p.Rules)}
	slices.SortStableFunc(k.rules, func(a, b plan.Rule) int { return cmp.Compare(a.Priority, b.Priority) })
	add := func(to netip.Prefix, link string, via netip.Addr, pos cluster.Pos, why string) {
		reason := plan.Reason{Text: why, Source: cluster.Source{Pos: pos}}
		k.routes = append(k.routes, plan.Route{Table: plan.MainTable, To: to, Link: link, Via: via, Why: reason})
	}
	for _, nic := range n.NICs {
		if nic.ENI != nil && nic.ENI.Device > 0 {
			continue // it has no route but the plan's
		}
		for _, a := range nic.Addresses {
			add(a.Masked(), nic.Name, netip.Addr{}, nic.Where, "it is on that link")
		}
	}
	for _, f := range cluster.Families() {
		if nic := n.DefaultNIC(f); nic != nil {
			add(f.Everything(), nic.Name, fleet.Router(f.Range(nic.Addresses)), nic.Where, "it holds the default route")
		}
		if own := f.Range(n.NICs[0].Addresses); own.IsValid() && provider.IsCloud() {
			add(prefixes.Single(fleet.MetadataAddr(provider, f)), n.NICs[0].Name, fleet.Router(own), n.Pool.Pos, "the cloud gives that route")
		}
	}
	pods := &n.Pool.Pods
	for _, stack := range p.Network.Stacks {
		for _, b := range stack.Blocks {
			if p.Network.Link == cluster.Bridge {
				add(b.Prefix, podLink, netip.Addr{}, pods.Link.Pos, "it is on the pods' bridge")
			}
		}
	}
	for _, pod := range n.Pods {
		for _, a := range pod.Addresses {
			if p.Network.Link == cluster.Routed {
				add(prefixes.Single(a), podLink, netip.Addr{}, pods.Link.Pos, "it is a pod on this node")
			}
		}
	}
	for _, r := range n.Pool.LocalRanges.Items {
		add(r.V, otherBridge, netip.Addr{}, r.Pos, fmt.Sprintf("%s is a local bridge's range", r.V))
	}
	return k
}

// lookup follows the rules to a table, and the table to its longest match.
func (n *node) lookup(p packet, mark uint32) *plan.Route {
	for _, rule := range n.rules {
		if rule.Family != cluster.FamilyOf(p.dst) || mark&rule.Mask != rule.Mark || rule.From.IsValid() && !rule.From.Contains(p.src) {
			continue
		}
		if r := n.longest(rule.Table, p.dst); r != nil {
			return r
		}
	}
	return n.longest(plan.MainTable, p.dst)
}

func (n *node) longest(table int, dst netip.Addr) *plan.Route {
	var best *plan.Route
	for _, routes := range [][]plan.Route{n.routes, n.plan.Routes} {
		for i := range routes {
			if r := &routes[i]; r.Table == table && r.To.Contains(dst) && (best == nil || r.To.Bits() > best.To.Bits()) {
				best = r
			}
		}
	}
	return best
}

func (n *node) nic(name string) *fleet.NIC {
	return n.NICs[slices.IndexFunc(n.NICs, func(nic *fleet.NIC) bool { return nic.Name == name })]
}

// block returns the node's block that holds a pod's address.
func (n *node) block(a netip.Addr) (plan.Block, bool) {
	if stack := n.plan.Network.Stack(cluster.FamilyOf(a)); stack != nil {
		for _, b := range stack.Blocks {
			if b.Prefix.Contains(a) {
				return b, true
			}
		}
	}
	return plan.Block{}, false
}

// sourceFor is the node's own address on a route, which is what masquerade takes too.
func (n *node) sourceFor(r *plan.Route, dst netip.Addr) netip.Addr {
	f := cluster.FamilyOf(dst)
	switch r.Link {
	case plan.TunnelLink:
		return r.Source
	case podLink, otherBridge, "":
		if b, ok := n.block(dst); ok && !b.Gateway.IsLinkLocalUnicast() {
			return b.Gateway
		}
		return n.NICs[0].Addr(f)
	default:
		return n.nic(r.Link).Addr(f)
	}
}

// steer gives the connection its way out, as [plan.Steering] describes, and
// returns the packet's mark. The packet came in on link, or from a pod.
func (n *node) steer(t *translation, p packet, link string) uint32 {
	s := n.plan.Steering
	if s == nil {
		return 0
	}
	for _, lane := range s.Lanes {
		if t.mark == 0 && lane.Link == link && (s.RepliesFollow || t.in.dst != t.out.dst) {
			t.mark = lane.Mark
		}
	}
	if link != podLink {
		return 0
	}
	if t.mark == 0 && prefixes.Contain(s.ViaPrimary, p.dst) {
		t.mark = s.Lanes[0].Mark
	}
	for _, lane := range s.Lanes {
		if t.mark == 0 && prefixes.Contain(lane.Sources, p.src) {
			t.mark = lane.Mark
		}
	}
	if _, local := n.block(p.dst); local {
		return 0
	}
	return t.mark
}
