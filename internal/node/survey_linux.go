package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A survey gathers what a request, the node and its cloud say, on the way to a plan.
type survey struct {
	Request
	out     *Outcome
	cluster *cluster.Cluster
	pool    *cluster.Pool
	links   []discover.Link
	// self is this node's entry among the members, or zero.
	self   plan.Member
	others []plan.Member
	// pinned is the node IP and families are the cluster's, if the kubelet's settings were looked for.
	pinned   []netip.Addr
	families []cluster.Family
}

// locate finds the node among the members, and its pool. It contacts nothing.
func (s *survey) locate() (err error) {
	if s.links, err = discover.Links(); err != nil {
		return err
	}
	for _, m := range s.Members {
		switch {
		case !slices.ContainsFunc(m.Addresses, s.holds):
			s.others = append(s.others, m)
		case s.self.Name != "":
			return fmt.Errorf("members %q and %q both have an address of this node\n\tlist each address under one member only", s.self.Name, m.Name)
		default:
			s.self = m
		}
	}
	s.pool, err = s.cluster.Pool(cmp.Or(s.Pool, s.self.Pool))
	return err
}

func (s *survey) holds(a netip.Addr) bool { return slices.Contains(s.addresses(), a) }

func (s *survey) addresses() []netip.Addr {
	var addrs []netip.Addr
	for _, link := range s.links {
		for _, p := range link.Addresses {
			addrs = append(addrs, p.Addr())
		}
	}
	return addrs
}

func (s *survey) plan(ctx context.Context) (*plan.Node, error) {
	addresses := s.pool.Pods.Addresses
	switch {
	case !addresses.Known():
		return nil, cluster.Problem{Pos: addresses.Pos, Message: "the pods' addresses are unknown", Remedy: "set pods.addresses and pods.cidrs"}
	case !s.StandIn && slices.ContainsFunc(s.pool.Pods.CIDRs.Items, func(p cluster.Value[netip.Prefix]) bool { return p.Origin == cluster.Assumed }):
		return nil, cluster.Problem{Pos: s.pool.Pods.CIDRs.Pos, Message: "the pods' ranges are unknown, and a node cannot be set up on a stand-in", Remedy: "give pods.cidrs in a spec"}
	case len(s.Blocks) > 0 && !addresses.V.HasBlocks():
		return nil, fmt.Errorf("--pod-cidr has no use with %s addresses\n\tleave it out, or set pods.addresses to node-blocks", addresses.V)
	case addresses.V == cluster.AWSENI:
		if err := s.askEC2(ctx); err != nil {
			return nil, err
		}
	}
	facts := plan.Facts{Pool: s.pool.Name.V, Members: s.others, MarkMask: s.MarkMask, Allocating: s.Instance != nil}
	var err error
	if facts.Links, err = discover.PrimaryFirst(s.links, s.hints()); err != nil {
		return nil, err
	}
	if facts.NodeIPs, err = plan.ChooseNodeIPs(s.pool, facts.Links); err != nil {
		return nil, err
	}
	if facts.Blocks, err = s.blocks(ctx); err != nil {
		return nil, err
	}
	want, err := plan.For(s.cluster, facts)
	if err != nil {
		return nil, err
	}
	s.noteUnrouted(want)
	s.notePolicy(want)
	return want, s.fit(facts, want)
}

func (s *survey) hints() discover.Hints {
	hints := discover.HintsFor(s.cluster, s.pool)
	// The tunnel must start at the address that the kubelet reports.
	if len(s.pinned) > 0 {
		hints.Subnets = prefixes.Singles(s.pinned)
	}
	return hints
}

// askEC2 fills in the links' ENIs, and resolves the description again with what it left open.
func (s *survey) askEC2(ctx context.Context) error {
	instance, err := s.instance(ctx)
	if err != nil {
		return err
	}
	if s.links, err = instance.Attach(s.links); err != nil {
		return err
	}
	if len(s.pool.PodSubnets.Items) > 0 {
		instance.ENIs = instance.ENIs[1:] // the primary one hosts no pods
	}
	if len(instance.Families()) == 0 {
		return errBare
	}
	d, pods := cluster.Merge(s.Description), &s.pool.Pods
	discovered := cluster.Source{Pos: pods.Addresses.Pos, Origin: cluster.Discovered}
	if !d.Network.CIDRs.Known() && len(instance.VPC) > 0 {
		d.Network.CIDRs = cluster.ListOf(discovered, instance.VPC...)
	}
	if pods.Families.Origin == cluster.Default && len(s.cluster.Services.CIDRs.Items) == 0 {
		families := cluster.ListOf(discovered, instance.Families()...)
		if len(s.families) > 0 && len(families.Items) > 1 {
			families = cluster.ListOf(discovered, s.families...)
		}
		d = withFamilies(d, s.pool.Name, families)
	}
	if s.cluster, err = cluster.Resolve(d); err != nil {
		return err
	}
	s.pool, err = s.cluster.Pool(s.pool.Name.V)
	return err
}

// withFamilies gives the families to a pool's pods, and to the subnets whose ranges nobody wrote.
func withFamilies(d cluster.Description, pool cluster.Value[string], families cluster.List[cluster.Family]) cluster.Description {
	var patch cluster.Description
	if !slices.ContainsFunc(d.Nodes, func(p cluster.Pool) bool { return p.Name.IsSet() }) {
		pool = cluster.Value[string]{}
	}
	patch.Nodes = []cluster.Pool{{Name: pool, Pods: cluster.Pods{Families: families}}}
	for _, subnet := range d.Network.Subnets {
		if len(subnet.CIDRs.Items) == 0 {
			patch.Network.Subnets = append(patch.Network.Subnets, cluster.Subnet{
				Name: subnet.Name, Unnumbered: cluster.ListOf(families.Source, cluster.Families()...),
			})
		}
	}
	return cluster.Merge(d, patch)
}

func (s *survey) blocks(ctx context.Context) ([]netip.Prefix, error) {
	addresses := s.pool.Pods.Addresses.V
	switch {
	case len(s.Blocks) > 0 || !addresses.HasBlocks():
		return s.Blocks, nil
	case addresses == cluster.GCPAlias:
		return discover.AliasRanges(ctx)
	case len(s.self.PodCIDRs) > 0:
		return s.self.PodCIDRs, nil
	case s.self.Name != "":
		return nil, fmt.Errorf("member %q, which is this node, has no podCIDRs\n\tadd them to its entry, or give them with --pod-cidr", s.self.Name)
	case s.Members != nil:
		return nil, fmt.Errorf("no member has an address of this node %v, so its block is unknown\n\t"+
			"add the node to the list of members, or give its block with --pod-cidr", s.addresses())
	case len(s.Description.Nodes) > 0 || len(s.Description.Network.Subnets) > 0:
		return nil, errors.New("this node's block of pods.cidrs is unknown\n\t" +
			"give it with --pod-cidr, or list the nodes and their podCIDRs with --members; " +
			"for the same range on every node, set pods.addresses to node-local")
	default:
		return s.loneBlocks()
	}
}

// loneBlocks serves a description that knows of no other node.
func (s *survey) loneBlocks() ([]netip.Prefix, error) {
	pods := &s.pool.Pods
	var blocks []netip.Prefix
	for _, f := range pods.Families.Values() {
		size := pods.BlockSize.Of(f).V
		first, ok := prefixes.Free(f.Ranges(pods.CIDRs.Values()), s.cluster.Services.CIDRs.Values(), size)
		if !ok {
			return nil, cluster.Problem{
				Pos: pods.CIDRs.Pos, Message: fmt.Sprintf("pods.cidrs has no room for a node's block, a /%d", size),
				Remedy: fmt.Sprintf("widen it, or raise pods.blockSize.%s", f),
			}
		}
		blocks = append(blocks, first)
	}
	s.out.note("this is a lone node, on the first block (%s); in a cluster, give each node its own with --members or --pod-cidr",
		prefixes.Join(blocks))
	return blocks, nil
}
