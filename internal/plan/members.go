package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Routing tables and rule priorities. The rules stand after the local table's and before main's.
const (
	nodesTable    = 4200 // other nodes' addresses, through the tunnel
	firstENITable = 4201 // plus the device number

	markPriority   = 4201
	sourcePriority = 4202
)

// routeMembers leads each other node's blocks through the tunnel, to that node, or to the fabric.
func (p *planner) routeMembers() error {
	if err := p.checkMembers(); err != nil {
		return err
	}
	if p.pods.Tunnels() {
		if err := p.tunnel(); err != nil {
			return err
		}
	}
	for _, m := range p.facts.Members {
		for _, stack := range p.node.Network.Stacks {
			if !stack.EgressOnly {
				p.routeMember(m, &stack)
			}
		}
		if t := p.node.Tunnel; t != nil {
			t.admit(m)
		}
	}
	return nil
}

// admit lets a member that was just routed send through the tunnel. It may, even
// if this node reaches it directly: its pool's routing can differ.
func (t *Tunnel) admit(m Member) {
	for _, a := range m.Addresses {
		isRemote := len(t.Remotes) > 0 && t.Remotes[len(t.Remotes)-1].Underlay == a
		if a.Is4() == t.Local.Is4() && !isRemote {
			t.Senders = append(t.Senders, a)
		}
	}
}

// Known lists every address from which the tunnel accepts packets, each once.
func (t *Tunnel) Known() []netip.Addr {
	known := slices.Clone(t.Senders)
	for _, r := range t.Remotes {
		known = append(known, r.Underlay)
	}
	slices.SortFunc(known, netip.Addr.Compare)
	return slices.Compact(known)
}

// checkMembers refuses blocks whose routes would take over what is not theirs.
func (p *planner) checkMembers() error {
	var ranges []netip.Prefix
	for i := range p.cluster.Nodes {
		ranges = append(ranges, p.cluster.Nodes[i].Pods.CIDRs.Values()...)
	}
	type claim struct {
		block netip.Prefix
		owner string
	}
	var claims []claim
	for _, b := range p.facts.Blocks {
		claims = append(claims, claim{b, "this node"})
	}
	for _, m := range p.facts.Members {
		for _, b := range m.PodCIDRs {
			if !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return prefixes.Covers(r, b) }) {
				return fmt.Errorf("the block %s of member %q lies outside pods.cidrs: correct the list of members, or add its range", b, m.Name)
			}
			claims = append(claims, claim{b, fmt.Sprintf("member %q", m.Name)})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return a.block.Addr().Compare(b.block.Addr()) })
	for i := 1; i < len(claims); i++ {
		if a, b := claims[i-1], claims[i]; a.block.Overlaps(b.block) {
			return fmt.Errorf("%s of %s overlaps %s of %s: give each node a block of its own", a.block, a.owner, b.block, b.owner)
		}
	}
	return nil
}

func (p *planner) tunnel() error {
	// The pods' primary family carries the tunnel, unless only the other reaches every node.
	primary := p.pods.Families.Items[0].V
	var local netip.Addr
	for _, f := range []cluster.Family{primary, cluster.Pick(primary, cluster.IPv6, cluster.IPv4)} {
		own := f.Addr(p.facts.NodeIPs)
		reachesAll := !slices.ContainsFunc(p.facts.Members, func(m Member) bool {
			return len(m.Addresses) > 0 && !f.Addr(m.Addresses).IsValid()
		})
		if own.IsValid() && (reachesAll || !local.IsValid()) {
			local = own
			if reachesAll {
				break
			}
		}
	}
	if !local.IsValid() {
		return fmt.Errorf("the node has no address for its tunnel: give %s one, or set nodeIP", p.facts.Links[0].Name)
	}
	kind := p.pods.Tunnel.V
	link := &p.facts.Links[0]
	if l := p.linkTo(local); l != nil {
		link = l
	}
	t := &Tunnel{
		// Unlike encapsulations don't understand each other, and neither do unlike VNIs.
		Kind: kind, VNI: 4200 + slices.Index(cluster.Tunnels(), kind), Port: p.profile.VXLANPort,
		Local: local, MTU: p.linkMTU(link) - kind.Overhead(cluster.FamilyOf(local)),
	}
	for _, stack := range p.node.Network.Stacks {
		if stack.EgressOnly {
			continue
		}
		t.Addresses = append(t.Addresses, stack.Blocks[0].Gateway)
		for _, b := range stack.Blocks {
			if p.profile.NodesViaTunnel {
				p.node.Rules = append(p.node.Rules, Rule{Family: stack.Family, Priority: sourcePriority, From: b.Prefix, Table: nodesTable})
			}
		}
	}
	p.node.Tunnel, p.node.Network.MTU = t, t.MTU
	// A pod that isn't masqueraded reaches another node by the fabric, and is answered through the tunnel.
	p.node.Asymmetric = []string{link.Name}
	return nil
}

// linkTo returns the link whose subnet holds the address, or nil.
func (p *planner) linkTo(a netip.Addr) *Link {
	for i := range p.facts.Links {
		if prefixes.Contain(p.facts.Links[i].Addresses, a) {
			return &p.facts.Links[i]
		}
	}
	return nil
}

// sharesSubnet reports whether the member stands in this node's subnet. The
// spec is asked too, as a cloud may give a node its address without a prefix.
func (p *planner) sharesSubnet(m Member) bool {
	return slices.ContainsFunc(m.Addresses, func(a netip.Addr) bool {
		return p.linkTo(a) != nil || slices.ContainsFunc(p.pool.Subnets.Items, func(name cluster.Value[string]) bool {
			ranges := p.cluster.Subnet(name.V).CIDRs
			own := cluster.FamilyOf(a).Addr(p.facts.NodeIPs)
			return ranges.Origin != cluster.Assumed && prefixes.Contain(ranges.Values(), a) && prefixes.Contain(ranges.Values(), own)
		})
	})
}

func (p *planner) routeMember(m Member, stack *Stack) {
	f := stack.Family
	routing, blocks, address := p.pods.Routing.Of(f), f.Ranges(m.PodCIDRs), f.Addr(m.Addresses)
	if len(blocks) == 0 || routing.Unknown {
		return
	}
	route := Route{Table: MainTable, Why: Reason{"routing is " + string(routing.V), routing.Source}}
	link := p.linkTo(address)
	switch {
	case routing.V == cluster.Tunnelled, routing.V == cluster.CrossSubnet && !p.sharesSubnet(m):
		t := p.node.Tunnel
		underlay := cluster.FamilyOf(t.Local).Addr(m.Addresses)
		if !underlay.IsValid() {
			return
		}
		route.Link, route.Via, route.Source = TunnelLink, BlockOf(blocks[0]).Gateway, stack.Blocks[0].Gateway
		if n := len(t.Remotes); n == 0 || t.Remotes[n-1].Underlay != underlay {
			t.Remotes = append(t.Remotes, Remote{Name: m.Name, Underlay: underlay})
		}
		remote := &t.Remotes[len(t.Remotes)-1]
		remote.NextHops = append(remote.NextHops, route.Via)
		if p.profile.NodesViaTunnel && address.IsValid() {
			toNode := route
			toNode.Table, toNode.To = nodesTable, prefixes.Single(address)
			toNode.Why.Text = fmt.Sprintf("%s reaches nodes through its tunnel", p.pods.Dataplane.V)
			p.node.Routes = append(p.node.Routes, toNode)
		}
	case link != nil && p.cluster.Network.Provider.V.SharesLink():
		route.Link, route.Via = link.Name, address
	default:
		return // the default route leads to the fabric, which must know the block
	}
	for _, b := range blocks {
		route.To = b
		p.node.Routes = append(p.node.Routes, route)
	}
}
