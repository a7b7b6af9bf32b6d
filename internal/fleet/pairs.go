package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// kinds numbers nodes so that those with equal numbers treat other nodes alike.
// What concerns only the world outside, such as a subnet's way out, makes no kind.
type kinds struct {
	numbers map[string]int
	pools   map[*cluster.Pool]string
	// lists holds the ranges by which some node may treat one node or pod unlike another.
	lists prefixes.Table[int]
}

func newKinds(c *cluster.Cluster) kinds {
	k := kinds{numbers: map[string]int{}, pools: map[*cluster.Pool]string{}}
	inside, numbers := newCutList(clusterRanges(c)), map[string]int{}
	number := func(ranges []netip.Prefix) int {
		ranges = slices.DeleteFunc(ranges, func(p netip.Prefix) bool { return len(inside.overlapping([]netip.Prefix{p})) == 0 })
		key := prefixes.Join(ranges)
		if _, seen := numbers[key]; !seen {
			numbers[key] = len(numbers)
			for _, p := range ranges {
				k.lists.Add(p, numbers[key])
			}
		}
		return numbers[key]
	}
	for _, ranges := range [][]netip.Prefix{c.Network.CIDRs.Values(), c.Services.CIDRs.Values(), occupied(c), subnetRanges(c)} {
		number(ranges)
	}
	for _, r := range policyLists(c) {
		number([]netip.Prefix{r})
	}
	named := map[string]bool{}
	for _, e := range c.Expect {
		named[e.From.V.Pool], named[e.To.V.Pool] = true, true
	}
	for i := range c.Nodes {
		pool := &c.Nodes[i]
		pods, m := &pool.Pods, &pool.Pods.Masquerade
		var key strings.Builder
		fmt.Fprintln(&key, pods.Dataplane.V, pods.Addresses.V, pods.Families.Values(), pods.Routing.IPv4.V, pods.Routing.IPv6.V,
			pods.Tunnel.V, pods.Link.V, pods.IPv4Egress.V, m.IPv4.V, m.IPv4.Unknown, m.IPv6.V, m.IPv6.Unknown,
			pool.SourceDestCheck.V, pool.SourceDestCheck.Unknown, pool.NodeIP.V, pool.PodSubnets.IsSet(), pods.EnforcesPolicy())
		for _, l := range []cluster.List[netip.Prefix]{pods.CIDRs, m.Spared, m.Except, m.Always, pool.LocalRanges} {
			fmt.Fprintln(&key, number(l.Values()))
		}
		for _, nic := range pool.Interfaces {
			fmt.Fprintln(&key, nic.Name.V, nic.Subnet.V, nic.CIDR.V, nic.DefaultRoute.V)
		}
		if named[pool.Name.V] { // an expectation may hold for this pool alone
			key.WriteString(pool.Name.V)
		}
		k.pools[pool] = key.String()
	}
	return k
}

func (k *kinds) of(n *Node) int {
	key := []byte(k.pools[n.Pool])
	if n.Generation != nil {
		key = fmt.Appendf(key, "%p %d", n.Generation, n.Pool.Pods.MTU.V)
	}
	describe := func(a netip.Addr) {
		var in []int
		for _, list := range k.lists.Around(a) {
			in = append(in, list)
		}
		slices.Sort(in)
		key = fmt.Append(key, a.Is4(), slices.Compact(in))
	}
	for _, nic := range n.NICs {
		key = fmt.Append(key, nic.Name, nic.Subnet == n.Subnet)
		for _, a := range nic.Addresses {
			describe(a.Addr())
		}
	}
	for _, p := range n.Pods {
		for _, a := range p.Addresses {
			describe(a)
		}
	}
	if _, seen := k.numbers[string(key)]; !seen {
		k.numbers[string(key)] = len(k.numbers)
	}
	return k.numbers[string(key)]
}

// pairs has each class send to, and hear from, each kind of node: once within
// its subnet and once across. So every pool's and subnet's lines are met, and
// the pairs grow with the classes, not with their square.
func (f *Fleet) pairs(fromPool, toPool string) [][2]*Node {
	key := [2]string{fromPool, toPool}
	if pairs, done := f.pairings[key]; done {
		return pairs
	}
	type meeting struct {
		pool       *cluster.Pool
		subnet     *cluster.Subnet
		own, other int
		sameSubnet bool
		sends      bool
	}
	meetingOf := func(n, other *Node, sends bool) meeting {
		return meeting{n.Pool, n.Subnet, n.kind, other.kind, n.Subnet == other.Subnet, sends}
	}
	var pairs [][2]*Node
	met := map[meeting]bool{}
	meet := func(a, b *Node, unless meeting) {
		if never := a == b || a.alone && a.Pool == b.Pool && a.Subnet == b.Subnet; !never && !met[unless] {
			met[meetingOf(a, b, true)], met[meetingOf(b, a, false)] = true, true
			pairs = append(pairs, [2]*Node{a, b})
		}
	}
	senders, receivers := f.nodesOf(fromPool), f.nodesOf(toPool)
	partners := partnersAmong(receivers)
	for _, a := range senders {
		for _, b := range partners(a) {
			meet(a, b, meetingOf(a, b, true))
		}
	}
	partners = partnersAmong(senders)
	for _, b := range receivers {
		for _, a := range partners(b) {
			meet(a, b, meetingOf(b, a, false))
		}
	}
	f.pairings[key] = pairs
	return pairs
}

// partnersAmong returns a function that gives enough of the nodes for any node
// to find each kind among them, in its own subnet and in another.
func partnersAmong(nodes []*Node) func(*Node) []*Node {
	var anywhere []*Node
	bySubnet := map[*cluster.Subnet][]*Node{}
	for _, n := range nodes {
		alike := func(list []*Node) []*Node {
			return slices.DeleteFunc(slices.Clone(list), func(other *Node) bool { return other.kind != n.kind })
		}
		if have := alike(anywhere); len(have) == 0 || len(have) == 1 && have[0].Subnet != n.Subnet {
			anywhere = append(anywhere, n)
		}
		// A second one serves the first, unless they are alternatives for a pool's only node.
		if have := alike(bySubnet[n.Subnet]); len(have) == 0 || len(have) == 1 && (!n.alone || have[0].Pool != n.Pool) {
			bySubnet[n.Subnet] = append(bySubnet[n.Subnet], n)
		}
	}
	return func(n *Node) []*Node { return slices.Concat(bySubnet[n.Subnet], anywhere) }
}
