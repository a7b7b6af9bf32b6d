package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// NetworkName is the name of the network that a node's plan holds.
const NetworkName = "plumbline"

type planner struct {
	cluster *cluster.Cluster
	pool    *cluster.Pool
	pods    *cluster.Pods
	profile cluster.Profile
	facts   Facts
	node    *Node
}

// For plans the node that the facts describe. If the pods' addresses are
// unknown, the plan holds no stack.
func For(c *cluster.Cluster, facts Facts) (*Node, error) {
	pool, err := c.Pool(facts.Pool)
	if err != nil {
		return nil, err
	}
	if len(facts.Links) == 0 {
		return nil, errors.New("the node has no network interface to plan for")
	}
	pods := &pool.Pods
	p := planner{cluster: c, pool: pool, pods: pods, profile: pods.Dataplane.V.Profile(), facts: facts}
	p.node = &Node{Network: Network{
		Name: NetworkName, Addresses: pods.Addresses.V, Link: pods.Link.V, Hairpin: pods.Hairpin.V,
		MTU: p.linkMTU(&facts.Links[0]), JobHairpin: pods.JobHairpin.V, OpenFirewall: pods.OpenFirewall.V,
	}}
	p.node.Network.Policy = pods.NetworkPolicy.V && !p.profile.NoPolicy && len(cluster.PolicyRefusals(c, pods)) == 0
	if !pods.Addresses.Known() {
		return p.node, nil
	}
	if err := p.stacks(); err != nil {
		return nil, err
	}
	switch pods.Addresses.V {
	case cluster.NodeBlocks:
		err = p.routeMembers()
	case cluster.AWSENI:
		err = p.steerENIs()
	case cluster.NodeLocal, cluster.GCPAlias: // the node's own routes are enough
	}
	if err != nil {
		return nil, err
	}
	p.node.Network.MTU = cmp.Or(pods.MTU.V, p.node.Network.MTU)
	return p.node, nil
}

// Standalone plans a network that a CNI configuration describes by itself. An
// error about the settings is a [cluster.Problems].
func Standalone(name string, pods cluster.Pods, linkMTU int) (*Node, error) {
	pods.Addresses = cluster.DefaultAt(cluster.NodeLocal, cluster.Pos{})
	c, err := cluster.Resolve(cluster.Description{Pods: pods})
	if err != nil {
		return nil, err
	}
	node, err := For(c, Facts{Links: []Link{{MTU: linkMTU}}})
	if err != nil {
		return nil, err
	}
	node.Network.Name = name
	return node, nil
}

// linkMTU is the link's own MTU, or less if the spec says that the fabric carries less.
func (p *planner) linkMTU(link *Link) int {
	mtu := p.cluster.Network.MTU
	for _, name := range p.pool.Subnets.Items {
		s := p.cluster.Subnet(name.V)
		if slices.ContainsFunc(link.Addresses, func(a netip.Prefix) bool { return prefixes.Contain(s.CIDRs.Values(), a.Addr()) }) {
			mtu = s.MTU
		}
	}
	if mtu.Origin == cluster.Written {
		return min(mtu.V, link.MTU)
	}
	return link.MTU
}

func (p *planner) stacks() error {
	network := &p.node.Network
	for _, f := range p.pods.Families.Values() {
		blocks, err := p.blocks(f)
		if err != nil {
			return err
		}
		stack := Stack{Family: f, Blocks: blocks, Ranges: f.Ranges(p.pods.CIDRs.Values()), Pinned: p.pinned(f)}
		stack.NAT = p.decisions(&stack)
		network.Stacks = append(network.Stacks, stack)
		for _, b := range blocks {
			// Or else a packet for a free address would bounce between node and fabric.
			if network.Link == cluster.Routed && p.pods.Addresses.V.HasBlocks() {
				p.node.Routes = append(p.node.Routes, Route{Table: MainTable, To: b.Prefix,
					Why: Reason{"it lies in this node's own block", p.pods.CIDRs.Source}})
			}
		}
	}
	if p.pods.HasIPv4Egress() {
		hidden := EgressRange()
		network.Stacks = append(network.Stacks, Stack{
			Family: cluster.IPv4, Blocks: []Block{BlockOf(hidden)}, EgressOnly: true,
			NAT: []Decision{
				{[]netip.Prefix{hidden}, Leave, Reason{"the destination is a pod on this node", p.pods.IPv4Egress.Source}},
				{[]netip.Prefix{cluster.IPv4.Everything()}, Masquerade, Reason{"ipv4Egress lends pods the node's IPv4 address", p.pods.IPv4Egress.Source}},
			},
		})
	}
	return nil
}

func (p *planner) blocks(f cluster.Family) ([]Block, error) {
	var blocks []Block
	ranges := f.Ranges(p.pods.CIDRs.Values())
	switch p.pods.Addresses.V {
	case cluster.AWSENI:
		gateway := netip.MustParseAddr(cluster.Pick(f, "169.254.1.1", "fe80::1"))
		for i := range p.facts.Links {
			for _, held := range f.Ranges(p.podAddresses(&p.facts.Links[i])) {
				blocks = append(blocks, Block{held, gateway})
			}
		}
		if len(blocks) == 0 && !p.facts.Allocating {
			return nil, fmt.Errorf("no ENI of this node has an %s address for pods: run `plumbline agent`, or assign secondary addresses or prefixes to one", f.Title())
		}
	case cluster.NodeLocal:
		for _, r := range ranges {
			blocks = append(blocks, BlockOf(r))
		}
	case cluster.NodeBlocks, cluster.GCPAlias:
		for _, b := range f.Ranges(p.facts.Blocks) {
			inside := slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return prefixes.Covers(r, b) })
			switch {
			case inside && b.Bits() <= b.Addr().BitLen()-2:
				blocks = append(blocks, BlockOf(b))
			case p.pods.Addresses.V == cluster.NodeBlocks: // an instance may have other aliases besides
				return nil, fmt.Errorf("this node's block %s must lie in pods.cidrs (%s) and hold at least four addresses", b, prefixes.Join(ranges))
			}
		}
		if len(blocks) == 0 && p.pods.Addresses.V == cluster.GCPAlias {
			return nil, fmt.Errorf("this node has no %s block within pods.cidrs (%s): its interface has %s\n\tgive it an alias range there, or correct pods.cidrs",
				f.Title(), prefixes.Join(ranges), cmp.Or(prefixes.Join(f.Ranges(p.facts.Blocks)), "none"))
		}
		if len(blocks) == 0 {
			return nil, fmt.Errorf("this node has no %s block within pods.cidrs (%s)", f.Title(), prefixes.Join(ranges))
		}
	}
	return blocks, nil
}

// EgressRange holds the hidden IPv4 addresses of IPv6-only pods, as with the VPC CNI.
func EgressRange() netip.Prefix { return netip.MustParsePrefix("169.254.172.0/22") }

// BlockOf returns the block whose gateway is the range's first address after the base.
func BlockOf(p netip.Prefix) Block { return Block{Prefix: p, Gateway: p.Addr().Next()} }

// Usable returns the first and the last address that a pod may get.
func (b Block) Usable() (first, last netip.Addr) {
	first, last = b.Prefix.Addr(), netipx.PrefixLastIP(b.Prefix)
	if !b.Prefix.Contains(b.Gateway) {
		return first, last
	}
	if last.Is4() {
		last = last.Prev() // the broadcast address
	}
	return b.Gateway.Next(), last
}

// ChooseNodeIPs picks the node's address in each family as the pool's nodeIP says.
// The links have the primary first.
func ChooseNodeIPs(pool *cluster.Pool, links []Link) ([]netip.Addr, error) {
	want := pool.NodeIP.V
	i := slices.IndexFunc(links, func(l Link) bool {
		switch {
		case want.Unpinned:
			return l.DefaultRoute
		case want.Interface != "":
			return l.Name == want.Interface
		case want.Range.IsValid():
			return slices.ContainsFunc(l.Addresses, func(a netip.Prefix) bool { return want.Range.Contains(a.Addr()) })
		default:
			return true
		}
	})
	if i < 0 || len(links[i].Addresses) == 0 {
		var have []string
		for _, l := range links {
			have = append(have, fmt.Sprintf("%s %v", l.Name, l.Addresses))
		}
		return nil, cluster.Problems{{
			Pos:     pool.NodeIP.Pos,
			Message: fmt.Sprintf("nodeIP %q matches no address of a node in pool %q", want, pool.Name.V),
			Remedy:  fmt.Sprintf("name one of its interfaces: %v", have),
		}}
	}
	var out []netip.Addr
	for _, f := range cluster.Families() {
		a := links[i].Addr(f)
		for _, other := range f.Ranges(links[i].Addresses) {
			if want.Range.Contains(other.Addr()) && !want.Range.Contains(a) {
				a = other.Addr()
			}
		}
		if a.IsValid() {
			out = append(out, a)
		}
	}
	return out, nil
}
