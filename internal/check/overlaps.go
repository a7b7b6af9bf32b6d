package check

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A use is what a range is for. Where two overlap, the earlier use is the one to move.
type use uint8

const (
	forBridge use = iota
	forLocalPods
	forBlocks
	forAliases
	forServices
	forInterface
	forPeer
	forControlPlane
	forSubnet
	forNetwork
)

// A claim is one range put to one use.
type claim struct {
	cluster.Value[netip.Prefix]
	use  use
	what string
	// list is where the range's list was written, which is what a walk blames.
	list cluster.Pos
	// pool is set for a range that exists only on that pool's nodes, and peer for a peer's.
	pool *cluster.Pool
	peer *cluster.Peer
}

func (s *survey) claims() []claim {
	c := s.Cluster
	var all []claim
	type written struct {
		cluster.Value[netip.Prefix]
		use use
	}
	seen := map[written]int{}
	add := func(ranges cluster.List[netip.Prefix], like claim) {
		for _, r := range stated(ranges) {
			if i, again := seen[written{r, like.use}]; again {
				all[i].pool = nil // several pools share it
			} else if r.V.Bits() > 0 { // a default route is meant to yield
				like.Value, like.list = r, ranges.Pos
				seen[written{r, like.use}], all = len(all), append(all, like)
			}
		}
	}
	for _, pool := range s.pools {
		add(pool.LocalRanges, claim{use: forBridge, what: "the local bridge", pool: pool})
		switch pods := &pool.Pods; pods.Addresses.V {
		case cluster.NodeLocal:
			add(pods.CIDRs, claim{use: forLocalPods, what: "the pod range", pool: pool})
		case cluster.NodeBlocks:
			add(pods.CIDRs, claim{use: forBlocks, what: "the pod range"})
		case cluster.GCPAlias:
			aliases := pods.CIDRs
			aliases.Items = slices.DeleteFunc(slices.Clone(aliases.Items), func(r cluster.Value[netip.Prefix]) bool {
				return c.UsesInterfaceRange(pool, cluster.FamilyOf(r.V.Addr())) // the subnets' own
			})
			add(aliases, claim{use: forAliases, what: "the alias range"})
		case cluster.AWSENI: // the subnets' own
		}
		for _, nic := range pool.Interfaces {
			if nic.CIDR.IsSet() {
				add(cluster.ListOf(nic.CIDR.Source, nic.CIDR.V), claim{use: forInterface, what: fmt.Sprintf("interface %q", nic.Name.V), pool: pool})
			}
		}
	}
	if c.Orchestrator.V == cluster.Kubernetes {
		add(c.Services.CIDRs, claim{use: forServices, what: "the service range"})
	}
	for i := range c.Network.Peers {
		peer := &c.Network.Peers[i]
		add(peer.CIDRs, claim{use: forPeer, what: fmt.Sprintf("peer %q", peer.Name.V), peer: peer})
	}
	add(c.Network.ControlPlane.CIDRs, claim{use: forControlPlane, what: "the control plane"})
	for i := range c.Network.Subnets {
		subnet := &c.Network.Subnets[i]
		add(subnet.CIDRs, claim{use: forSubnet, what: fmt.Sprintf("subnet %q", subnet.Name.V)})
	}
	add(c.Network.CIDRs, claim{use: forNetwork, what: "the network"})
	return all
}

// shadows reports whether the overlap of a with b, whose use is no earlier, can take a route from either.
func (a *claim) shadows(b *claim) bool {
	switch {
	case a.pool != nil && b.pool != nil && a.pool != b.pool:
		return false
	case b.use == forNetwork: // its spare room is there to be used, but its route beats a peer's that is no narrower
		return a.use == forPeer && b.Origin == cluster.Written && b.V.Bits() >= a.V.Bits()
	case a.use == forPeer && b.use == forPeer:
		routed := a.peer.Subnets.Values()
		return a.peer != b.peer && a.V.Bits() >= b.V.Bits() &&
			slices.ContainsFunc(b.peer.Subnets.Items, func(name cluster.Value[string]) bool { return slices.Contains(routed, name.V) })
	case a.use == b.use, a.use == forControlPlane, a.use == forPeer && b.use == forControlPlane:
		return false
	case a.use == forBlocks || a.use == forAliases:
		return b.use != forServices // blocks skip it, and for aliases it is an error
	default:
		return true
	}
}

// overlaps warns of each range that overlaps another, unless a broken flow has shown it.
func (s *survey) overlaps(erring map[cause]bool, closed map[cluster.Party]bool) {
	claims := s.claims()
	var index [forNetwork + 1]rangeIndex[*claim]
	for i := range claims {
		index[claims[i].use].add(claims[i].V, &claims[i])
	}
	settled := func(c *claim) bool {
		return erring[cause{ID(reach.ShadowedRoute), c.Pos}] || erring[cause{ID(reach.ShadowedRoute), c.list}] ||
			c.peer != nil && closed[cluster.Party{Kind: cluster.PeerParty, Name: c.peer.Name.V}]
	}
	for i := range claims {
		a := &claims[i]
		first := a.use + 1
		if a.use == forPeer {
			first = forPeer
		}
		for u := first; u <= forNetwork && !settled(a); u++ {
			others := index[u].overlapping(a.V)
			if j := slices.IndexFunc(others, func(b *claim) bool { return a.shadows(b) && !settled(b) }); j >= 0 {
				found := s.report(RangeOverlap, Warning, a.Pos, "traffic for some addresses may go to the wrong place: %s (%s) overlaps %s (%s)", a.what, a.V, others[j].what, others[j].V)
				for _, c := range []*claim{a, others[j]} {
					if c.peer != nil {
						s.explain(found, PeerUnusable, c.peer.Pos)
					}
				}
				break
			}
		}
	}
}
