package check

import (
	"math"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A supply is the pod ranges of one family, and the pools that draw their blocks from them.
type supply struct {
	family cluster.Family
	list   cluster.List[netip.Prefix]
	ranges []netip.Prefix
	// free is the ranges less the Services', in the order in which blocks are given out.
	free  []netip.Prefix
	pools []*cluster.Pool
}

func (s *survey) supplies() []*supply {
	services := cluster.List[netip.Prefix]{Items: stated(s.Cluster.Services.CIDRs)}.Values()
	var all []*supply
	byRanges := map[string]*supply{}
	for _, pool := range s.pools {
		pods := &pool.Pods
		if !pods.Addresses.V.HasBlocks() || len(stated(pods.CIDRs)) < len(pods.CIDRs.Items) {
			continue
		}
		for _, f := range pods.Families.Values() {
			if s.Cluster.UsesInterfaceRange(pool, f) {
				continue // each node brings its own
			}
			ranges := f.Ranges(pods.CIDRs.Values())
			key := prefixes.Join(ranges)
			if byRanges[key] == nil {
				u := &supply{family: f, list: pods.CIDRs, ranges: ranges}
				for _, r := range ranges {
					u.free = append(u.free, prefixes.Subtract([]netip.Prefix{r}, services)...)
				}
				byRanges[key], all = u, append(all, u)
			}
			byRanges[key].pools = append(byRanges[key].pools, pool)
		}
	}
	return all
}

// item returns the supply's range that overlaps p, as it was written.
func (u *supply) item(p netip.Prefix) cluster.Value[netip.Prefix] {
	return u.list.Items[slices.IndexFunc(u.list.Items, func(r cluster.Value[netip.Prefix]) bool { return r.V.Overlaps(p) })]
}

func (u *supply) sizeOf(pool *cluster.Pool) int { return pool.Pods.BlockSize.Of(u.family).V }

// sizes lists the prefix lengths of the pools' blocks, the widest first.
func (u *supply) sizes() []int {
	var sizes []int
	for _, pool := range u.pools {
		sizes = append(sizes, u.sizeOf(pool))
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// Blocks are counted in floats, as an IPv6 range can hold more than any integer.

func (u *supply) holds(size int) (blocks float64) {
	for _, r := range u.free {
		if r.Bits() <= size {
			blocks += math.Ldexp(1, size-r.Bits())
		}
	}
	return blocks
}

// needs counts, in blocks of one size, what the pools with blocks at least that wide take.
func (u *supply) needs(size int, blocksOf func(*cluster.Pool) int) (blocks float64) {
	for _, pool := range u.pools {
		if own := u.sizeOf(pool); own <= size {
			blocks += math.Ldexp(float64(blocksOf(pool)), size-own)
		}
	}
	return blocks
}

// statedCount is the pool's count if capacity is to be judged by it, and else zero.
func statedCount(pool *cluster.Pool) int {
	if pool.Count.Origin != cluster.Written {
		return 0
	}
	return pool.Count.V
}

// blocks judges each supply of blocks against the nodes that draw from it, and the subnets that it covers.
func (s *survey) blocks() {
	supplies := s.supplies()
	var byRange rangeIndex[*supply]
	for _, u := range supplies {
		byRange.add(u.ranges[0], u)
	}
	var subnets rangeIndex[*cluster.Subnet]
	for i := range s.Cluster.Network.Subnets {
		if subnet := &s.Cluster.Network.Subnets[i]; s.nodeSubnets[subnet] {
			for _, r := range stated(subnet.CIDRs) {
				subnets.add(r.V, subnet)
			}
		}
	}
	for _, u := range supplies {
		// Pools whose own ranges lie within these draw from them too.
		shared := *u
		shared.pools = slices.Clone(u.pools)
		for _, r := range u.ranges {
			for _, other := range byRange.overlapping(r) {
				if other != u && prefixes.Covers(r, other.ranges[0]) && len(prefixes.Subtract(other.ranges, u.ranges)) == 0 {
					shared.pools = append(shared.pools, other.pools...)
				}
			}
		}
		if !s.aliasesOverServices(u) {
			s.enoughBlocks(&shared)
		}
		s.blocksOverSubnets(u, &subnets)
	}
	for _, pool := range s.pools {
		if pods := &pool.Pods; pods.Addresses.V == cluster.NodeLocal {
			for _, r := range stated(pods.CIDRs) {
				if hit := subnets.overlapping(r.V); len(hit) > 0 && pods.Has(cluster.FamilyOf(r.V.Addr())) {
					s.podsOverSubnet(r, pods.CIDRs, hit[0], "every node's range")
				}
			}
		}
	}
	s.entangle(&subnets)
}

func (s *survey) enoughBlocks(u *supply) {
	pos, less := u.item(u.ranges[0]).Pos, ""
	if !slices.Equal(u.free, u.ranges) {
		less = ", less the service range,"
	}
	if u.holds(slices.Max(u.sizes())) == 0 {
		s.hopeless[u.list.Pos] = true
	}
	for _, size := range u.sizes() {
		if need, have := u.needs(size, statedCount), u.holds(size); need > have {
			i := s.report(TooFewBlocks, Error, pos, "some nodes get no pod block, and can run no pod: %s%s has room for %.0f of the /%d blocks, and the pools need %.0f",
				prefixes.Join(u.ranges), less, have, size, need)
			for _, pool := range u.pools {
				s.explain(i, RangeExhausted, pool.Pods.CIDRs.Pos)
			}
			return
		}
	}
	whenFull := func(pool *cluster.Pool) int {
		if !pool.Pods.Dataplane.V.Profile().SeveralBlocks {
			return statedCount(pool)
		}
		perBlock := 1 << min(u.ranges[0].Addr().BitLen()-u.sizeOf(pool), 30)
		return statedCount(pool) * max(1, ceilDiv(podsOf(pool), perBlock))
	}
	for _, size := range u.sizes() {
		if need, have := u.needs(size, whenFull), u.holds(size); need > have {
			s.report(AddressesMayRunOut, Warning, pos, "pods may get no address before the nodes are full: %s%s has room for %.0f of the /%d blocks, and at maxPods the pools need %.0f",
				prefixes.Join(u.ranges), less, have, size, need)
			return
		}
	}
}

func (s *survey) aliasesOverServices(u *supply) bool {
	if !slices.ContainsFunc(u.pools, func(p *cluster.Pool) bool { return p.Pods.Addresses.V == cluster.GCPAlias }) {
		return false
	}
	for _, services := range stated(s.Cluster.Services.CIDRs) {
		if prefixes.Overlap(u.ranges, services.V) {
			r := u.item(services.V)
			i := s.report(AliasOverlapsServices, Error, r.Pos,
				"pods and Services get the same addresses: the cloud gives out alias ranges from all of %s, which overlaps the service range %s", r.V, services.V)
			s.explain(i, RangeExhausted, u.list.Pos)
			return true
		}
	}
	return false
}

// blocksOverSubnets follows the blocks from the bottom, as far as the pools' nodes take them.
func (s *survey) blocksOverSubnets(u *supply, subnets *rangeIndex[*cluster.Subnet]) {
	size := slices.Max(u.sizes())
	left := u.needs(size, func(p *cluster.Pool) int { return p.Count.V })
	for _, r := range u.free {
		if r.Bits() > size || left <= 0 {
			continue
		}
		for _, subnet := range subnets.overlapping(r) {
			own := subnet.Range(u.family)
			first, _ := prefixes.Nth(r, size, 0)
			last, ok := prefixes.Nth(r, size, uint64(min(left, float64(prefixes.Count(r, size))))-1)
			if own.Overlaps(first) || ok && (own.Overlaps(last) || own.Addr().Less(last.Addr())) {
				s.podsOverSubnet(u.item(r), u.list, subnet, "the nodes' blocks of")
				break
			}
		}
		left -= math.Ldexp(1, size-r.Bits())
	}
}

func (s *survey) podsOverSubnet(r cluster.Value[netip.Prefix], list cluster.List[netip.Prefix], subnet *cluster.Subnet, what string) {
	i := s.report(PodsOverlapNodes, Error, r.Pos, "pods take the addresses of nodes and their router, and cut them off: subnet %q (%s) overlaps %s %s",
		subnet.Name.V, subnet.Range(cluster.FamilyOf(r.V.Addr())), what, r.V)
	// A walk that loses its way blames the pod ranges, or the network as a whole.
	s.explain(i, ID(reach.ShadowedRoute), r.Pos, list.Pos, s.Cluster.Network.Pos)
	s.covering.add(r.V, cause{ID(reach.ShadowedRoute), r.Pos})
}

// entangle finds the stand-in nodes that an overlap of pods and nodes touches:
// those whose block covers a node subnet, and those whose address such a block covers.
func (s *survey) entangle(subnets *rangeIndex[*cluster.Subnet]) {
	var clashing rangeIndex[cause]
	for _, n := range s.Nodes {
		blocks := n.Blocks
		if n.Pool.Pods.Addresses.V == cluster.NodeLocal {
			blocks = n.Pool.Pods.CIDRs.Values()
		}
		for _, b := range blocks {
			if causes := s.covering.overlapping(b); len(causes) > 0 && len(subnets.overlapping(b)) > 0 {
				s.entangled[n] = causes[0]
				clashing.add(b, causes[0])
			}
		}
	}
	for _, n := range s.Nodes {
		for _, a := range n.NICs[0].Addresses {
			if causes := clashing.overlapping(prefixes.Single(a.Addr())); len(causes) > 0 {
				s.entangled[n] = causes[0]
			}
		}
	}
}

// blame returns the cause of a connection's loss. Where pods and nodes share addresses,
// a packet goes astray in many ways, and all of them are the overlap's fault.
func (s *survey) blame(t reach.Trip) cause {
	astray := []reach.Cause{reach.AsymmetricPath, reach.NoPodRoute, reach.NoReturnRoute, reach.NodeLocalAddresses, reach.ShadowedRoute, reach.SourceDestCheck}
	for _, n := range []*fleet.Node{t.From.Node, t.To.Node} {
		if overlap, ok := s.entangled[n]; ok && slices.Contains(astray, t.Cause) {
			return overlap
		}
	}
	return cause{ID(t.Cause), t.Pos}
}
