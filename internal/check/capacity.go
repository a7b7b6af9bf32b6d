package check

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// hostNetworkPods is how many of a node's pods are taken to need no address.
const hostNetworkPods = 2

// podsOf is how many addresses a full node of the pool needs for its pods.
func podsOf(pool *cluster.Pool) int { return max(pool.MaxPods.V-hostNetworkPods, 0) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// addresses counts those of a range, up to more than any fleet needs.
func addresses(r netip.Prefix) int64 { return int64(min(prefixes.Count(r, r.Addr().BitLen()), 1<<50)) }

// maxPods holds the kubelet's limit against the addresses that one node can have.
func (s *survey) maxPods(pool *cluster.Pool) {
	if pool.MaxPods.Origin != cluster.Written {
		return
	}
	for _, f := range pool.Pods.Families.Values() {
		if held, by, known := nodeHolds(pool, f); known && int64(podsOf(pool)) > held {
			i := s.report(MaxPodsTooHigh, Error, pool.MaxPods.Pos,
				"pods are scheduled that get no address: maxPods is %d, and a node of pool %q fits %d (%d in %s, and %d on the host network)",
				pool.MaxPods.V, pool.Name.V, held+hostNetworkPods, held, by, hostNetworkPods)
			if pool.Pods.Addresses.V == cluster.AWSENI {
				s.explain(i, RangeExhausted, pool.ENIs.Count.Pos)
			}
		}
	}
}

// nodeHolds counts the pod addresses of the family that one node can have, and says what holds them.
func nodeHolds(pool *cluster.Pool, f cluster.Family) (held int64, by string, known bool) {
	pods := &pool.Pods
	ranges := f.Ranges(pods.CIDRs.Values())
	unusable := int64(cluster.Pick(f, 3, 2)) // the base, the gateway and IPv4's broadcast address
	switch {
	case pods.Addresses.V == cluster.AWSENI:
		capacity, known := pool.ENICapacity()
		enis, _ := pool.PodENIs()
		slots := "addresses"
		if pool.PrefixDelegation.V && f == cluster.IPv6 && capacity > 0 {
			return 0, "", false // one /80 holds any number
		} else if pool.HasPrefixes() {
			slots = "/28 prefixes"
		}
		by = fmt.Sprintf("%d ENIs with %d %s each", enis, pool.ENIs.Addresses.V-1, slots)
		if len(pool.PodSubnets.Items) > 0 {
			by += ", as with podSubnets the primary ENI holds none"
		}
		return int64(capacity), by, known
	case len(ranges) == 0 || !pods.Addresses.Known():
		return 0, "", false
	case pods.Addresses.V == cluster.NodeLocal, pods.Addresses.V == cluster.NodeBlocks && pods.Dataplane.V.Profile().SeveralBlocks:
		for _, r := range ranges {
			held += addresses(r) - unusable
		}
		return held, prefixes.Join(ranges), len(stated(pods.CIDRs)) == len(pods.CIDRs.Items)
	default:
		size := pods.BlockSize.Of(f).V
		return addresses(netip.PrefixFrom(ranges[0].Addr(), size)) - unusable, fmt.Sprintf("its /%d block", size), true
	}
}

// A load is the addresses that the pools take from a subnet's range.
type load struct {
	// least lets every node start and run one pod; full lets it run maxPods.
	least, full int64
}

// subnets holds each subnet's ranges against the nodes and the ENI pods that stand in it.
func (s *survey) subnets() {
	c := s.Cluster
	loads := map[netip.Prefix]load{}
	take := func(r netip.Prefix, nodes, least, full int) {
		l, n := loads[r], int64(nodes)
		loads[r] = load{l.least + n*int64(least), l.full + n*int64(full)}
	}
	for _, pool := range s.pools {
		count, names := statedCount(pool), pool.Subnets.Items
		if count == 0 {
			continue
		}
		for j, name := range names {
			subnet, share := c.Subnet(name.V), (count+len(names)-1-j)/len(names)
			for _, r := range subnet.CIDRs.Items {
				take(r.V, share, 1, 1)
			}
			if pool.Pods.Addresses.V != cluster.AWSENI {
				continue
			}
			for _, r := range c.PodSubnet(pool, subnet).CIDRs.Items {
				f := cluster.FamilyOf(r.V.Addr())
				take(r.V, share, eniAddresses(pool, f, min(1, podsOf(pool))), eniAddresses(pool, f, podsOf(pool)))
			}
		}
		for _, nic := range pool.Interfaces {
			if subnet := c.Subnet(nic.Subnet.V); subnet != nil {
				for _, r := range subnet.CIDRs.Items {
					take(r.V, count, 1, 1)
				}
			}
		}
	}
	for i := range c.Network.Subnets {
		subnet := &c.Network.Subnets[i]
		for _, r := range stated(subnet.CIDRs) {
			s.judgeLoad(subnet, r, loads[r.V])
		}
	}
}

func (s *survey) judgeLoad(subnet *cluster.Subnet, r cluster.Value[netip.Prefix], l load) {
	// AWS keeps a subnet's first four addresses and its last, GCP two at each end, a site its router's too.
	reserved := map[cluster.Provider]int64{cluster.AWS: 5, cluster.GCP: 4, cluster.Metal: 3, cluster.OtherProvider: 3}[s.Cluster.Network.Provider.V]
	switch have := addresses(r.V) - reserved; {
	case l.least > have:
		i := s.report(SubnetTooSmall, Error, r.Pos, "some nodes cannot start, or can run no pod: %s of subnet %q has %d usable addresses, and the pools need at least %d",
			r.V, subnet.Name.V, have, l.least)
		s.explain(i, RangeExhausted, r.Pos)
	case l.full > have:
		s.report(AddressesMayRunOut, Warning, r.Pos, "pods may get no address before the nodes are full: %s of subnet %q has %d usable addresses, and at maxPods the pools need %d",
			r.V, subnet.Name.V, have, l.full)
	}
}

// eniAddresses is what a node takes from its pods' subnet to run that many pods, further ENIs' own addresses included.
func eniAddresses(pool *cluster.Pool, f cluster.Family, pods int) int {
	if capacity, known := pool.ENICapacity(); known {
		pods = min(pods, capacity)
	}
	if pods == 0 {
		return 0
	}
	slots, taken := pods, pods
	if pool.HasPrefixes() {
		slots = ceilDiv(pods, 16)
		taken = slots * 16
	}
	if !pool.Pods.Has(f) {
		taken = 0
	}
	enis := 1
	if perENI := pool.ENIs.Addresses.V - 1; perENI > 0 && pool.Pods.Has(cluster.IPv4) {
		enis = ceilDiv(slots, perENI)
	}
	if len(pool.PodSubnets.Items) == 0 {
		enis-- // the primary is counted as the node
	}
	return taken + enis
}

// shortages reports the stand-in nodes that found no room, where arithmetic has not said why.
// Stand-ins can outnumber the real nodes, so their shortage alone proves nothing of the cluster.
func (s *survey) shortages() {
	placed := map[*cluster.Pool]int{}
	for _, n := range s.Nodes {
		placed[n.Pool]++
	}
	unchecked := slices.ContainsFunc(s.pools, func(p *cluster.Pool) bool {
		// With fewer than two in all, no flow between nodes is walked.
		return placed[p] < min(p.Count.V, len(p.Subnets.Items)) || len(s.Nodes) < min(p.Count.V, 2)
	})
	for _, pool := range s.pools {
		if capacity, known := pool.ENICapacity(); pool.Pods.Addresses.V == cluster.AWSENI && known && capacity == 0 {
			s.hopeless[pool.ENIs.Count.Pos] = true
		}
	}
	for _, short := range s.Shortages {
		i, explained := s.explains[cause{RangeExhausted, short.Pos}]
		switch {
		case explained:
		case s.hopeless[short.Pos]:
			i = s.report(RangeExhausted, Error, short.Pos, "no pod can start: %s", short.Message)
			s.found[i].Remedy = short.Remedy
		case unchecked:
			i = s.report(RangeExhausted, Warning, short.Pos, "some nodes may find no room, and their flows are not checked: %s", short.Message)
			s.found[i].Remedy = short.Remedy
		default:
			continue
		}
		s.explain(i, ID(reach.NoSuchFlow), s.Cluster.Nodes[0].Pos)
	}
}
