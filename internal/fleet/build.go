package fleet

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// PodsPerNode is the least that shows every flow: a pod and its neighbor, on two ENIs.
const PodsPerNode = 2

const (
	firstHostPort    = 18000
	firstServicePort = 20000
)

type builder struct {
	*Fleet
	generations map[string]*Generation
	podsPerNode int
	pods        int
	named       map[*cluster.Pool]int
	kinds       kinds
	subnetCuts  cutList
	spans       map[string][]part
	links       map[netip.Prefix]*link
	blocks      allocator
}

// A link is a range from which interfaces get their addresses.
type link struct {
	allocator
	usable []netip.Prefix
	parts  []part
}

// A shortage is a range that has no room for one more node.
type shortage struct{ cluster.Problem }

// New places stand-ins for the cluster's nodes, each with that many pods.
func New(c *cluster.Cluster, podsPerNode int) (*Fleet, error) { return build(c, podsPerNode, nil) }

func build(c *cluster.Cluster, podsPerNode int, generations map[string]*Generation) (*Fleet, error) {
	b := builder{
		Fleet: &Fleet{Cluster: c}, generations: generations, podsPerNode: max(podsPerNode, PodsPerNode),
		named: map[*cluster.Pool]int{}, kinds: newKinds(c), subnetCuts: newCutList(subnetRanges(c)),
		spans: map[string][]part{}, links: map[netip.Prefix]*link{},
	}
	b.cuts = specCuts(c)
	b.placeInternet()

	total := 0
	for i := range c.Nodes {
		total += c.Nodes[i].Count.V
	}
	for i := range c.Nodes {
		pool := &c.Nodes[i]
		subnets := pool.Subnets.Values()
		for j, name := range subnets {
			share := (pool.Count.V + len(subnets) - 1 - j) / len(subnets)
			if total == 0 || total == 1 && share == 1 {
				share = 2 // an empty cluster is there to be filled, and even a lone node meets its replacement
			}
			if err := b.class(pool, c.Subnet(name), share); err != nil {
				return nil, err
			}
		}
	}
	b.placeServices()
	lists := [][]netip.Prefix{b.cuts.sorted}
	for _, n := range b.Nodes {
		lists = append(lists, n.Blocks)
	}
	b.blockCuts, b.pairings = newCutList(lists...), map[[2]string][][2]*Node{}
	return b.Fleet, nil
}

// class places the stand-ins for a pool's share of nodes in one subnet.
func (b *builder) class(pool *cluster.Pool, subnet *cluster.Subnet, share int) error {
	if share == 0 {
		return nil
	}
	want := min(share, 2)
	ranges := subnet.CIDRs.Values()
	if pool.Pods.Addresses.V == cluster.AWSENI {
		ranges = append(ranges, b.Cluster.PodSubnet(pool, subnet).CIDRs.Values()...)
	}
	for _, r := range ranges {
		want = max(want, len(b.link(r).parts))
	}
	spans := map[cluster.Family][]part{}
	if pool.Pods.Addresses.V.HasBlocks() {
		for _, f := range pool.Pods.Families.Values() {
			if b.Cluster.UsesInterfaceRange(pool, f) {
				continue
			}
			key := fmt.Sprint(f.Ranges(pool.Pods.CIDRs.Values()), pool.Pods.BlockSize.Of(f).V, b.generations[pool.Name.V])
			if b.spans[key] == nil {
				b.spans[key] = b.cuts.split(b.span(pool, f))
			}
			spans[f] = b.spans[key]
			want = max(want, len(spans[f]))
		}
	}
	for variant := range want {
		b.named[pool]++
		n := &Node{Name: fmt.Sprintf("%s-%d", pool.Name.V, b.named[pool]), Pool: pool, Subnet: subnet, Generation: b.generations[pool.Name.V], alone: share == 1}
		short := b.placeNode(n, variant, spans)
		if short != nil {
			if variant < share {
				b.Shortages = append(b.Shortages, short.Problem)
			}
			return nil
		}
		var err error
		if n.NodeIPs, err = plan.ChooseNodeIPs(pool, n.links()); err != nil {
			return err
		}
		n.kind = b.kinds.of(n)
		b.Nodes = append(b.Nodes, n)
	}
	return nil
}

func (b *builder) link(r netip.Prefix) *link {
	if l := b.links[r]; l != nil {
		return l
	}
	// The clouds keep a subnet's first four addresses and its last.
	reserved := []netip.Prefix{netip.PrefixFrom(r.Addr(), r.Addr().BitLen()-2), prefixes.Single(netipx.PrefixLastIP(r))}
	if !b.Cluster.Network.Provider.V.IsCloud() {
		reserved[0] = netip.PrefixFrom(r.Addr(), r.Addr().BitLen()-1)
	}
	for _, p := range b.Cluster.Network.ControlPlane.CIDRs.Values() {
		if p.Bits() > r.Bits() {
			reserved = append(reserved, p)
		}
	}
	l := &link{usable: prefixes.Subtract([]netip.Prefix{r}, reserved)}
	l.parts = b.cuts.split(l.usable)
	b.links[r] = l
	return l
}

// available is where a pool's blocks may lie: its ranges, less the Services'.
func (b *builder) available(pool *cluster.Pool, f cluster.Family) []netip.Prefix {
	var out []netip.Prefix
	for _, r := range f.Ranges(pool.Pods.CIDRs.Values()) {
		out = append(out, prefixes.Subtract([]netip.Prefix{r}, b.Cluster.Services.CIDRs.Values())...)
	}
	return out
}

// span is where the pool's blocks will lie. Any node may get any of the first
// blocks; a fleet of unstated size may grow into all that nothing else uses.
func (b *builder) span(pool *cluster.Pool, f cluster.Family) []netip.Prefix {
	c, available := b.Cluster, b.available(pool, f)
	nodes, mayGrow := 0, false
	for i := range c.Nodes {
		other := &c.Nodes[i]
		// One generation takes the other's place, so their counts don't add up.
		if b.generations[other.Name.V] == b.generations[pool.Name.V] && len(prefixes.Intersect(other.Pods.CIDRs.Values(), available)) > 0 {
			nodes += other.Count.V
			mayGrow = mayGrow || other.Count.Origin != cluster.Written
		}
	}
	span := firstBlocks(available, pool.Pods.BlockSize.Of(f).V, uint64(max(nodes, 2)))
	if mayGrow {
		var used []netip.Prefix
		for _, r := range slices.Concat(subnetRanges(c), occupied(c)) {
			used = append(used, netip.PrefixFrom(r.Addr(), min(r.Bits(), pool.Pods.BlockSize.Of(f).V)).Masked())
		}
		span = prefixes.Union(span, prefixes.Subtract(available, used))
	}
	return span
}
