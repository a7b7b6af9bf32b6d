package fix

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A site is the cluster that was checked, and how its files were written.
type site struct {
	*cluster.Cluster
	answers map[fleet.Flow]*reach.Answer
	// kops is the API version of the kOps manifest among the files, if there is one.
	kops string
	// poolsOverride is set if any pool has pod settings of its own.
	poolsOverride bool
}

func newSite(read input.Reading, result *check.Result) (*site, error) {
	d, err := read.Description()
	if err != nil {
		return nil, err
	}
	c, err := cluster.Resolve(d)
	if err != nil {
		return nil, err
	}
	s := &site{Cluster: c, answers: map[fleet.Flow]*reach.Answer{}, kops: read.KopsVersion}
	s.poolsOverride = slices.ContainsFunc(d.Nodes, func(p cluster.Pool) bool { return p.Pods.Pos != cluster.Pos{} })
	for i := range result.Flows {
		s.answers[result.Flows[i].Flow] = &result.Flows[i]
	}
	return s, nil
}

// A scope is what some findings of one id touch, and so what a patch for them may change.
type scope struct {
	*site
	findings []*check.Finding
	flows    []fleet.Flow
	// trips are the connections that the findings are about.
	trips []*reach.Trip
	// pools and subnets are those of the connections' nodes, and peers those at their other ends.
	pools    []*cluster.Pool
	subnets  []*cluster.Subnet
	peers    []*cluster.Peer
	families []cluster.Family
	// places has the findings' positions.
	places map[cluster.Pos]bool
}

func (s *site) scope(findings []*check.Finding) *scope {
	sc := &scope{site: s, findings: findings, places: map[cluster.Pos]bool{}}
	seen := map[fleet.Flow]bool{}
	for _, f := range findings {
		sc.places[f.Position] = true
		for _, flow := range f.Flows {
			if !seen[flow] {
				seen[flow], sc.flows = true, append(sc.flows, flow)
			}
		}
	}
	pools, subnets, peers := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, flow := range sc.flows {
		if !slices.Contains(sc.families, flow.Family) {
			sc.families = append(sc.families, flow.Family)
		}
		for _, t := range sc.blamed(s.answers[flow]) {
			sc.trips = append(sc.trips, t)
			for _, end := range []fleet.Host{t.From, t.To} {
				if end.Node != nil {
					pools[poolOf(end)], subnets[end.Node.Subnet.Name.V] = true, true
				} else if end.Kind == cluster.PeerParty {
					peers[end.Name] = true
				}
			}
		}
	}
	sc.pools = where(s.Nodes, func(p *cluster.Pool) bool { return pools[p.Name.V] })
	sc.subnets = where(s.Network.Subnets, func(n *cluster.Subnet) bool { return subnets[n.Name.V] })
	sc.peers = where(s.Network.Peers, func(p *cluster.Peer) bool { return peers[p.Name.V] })
	return sc
}

// blamed returns the connections of a flow that were decided at one of the findings' positions.
func (s *scope) blamed(a *reach.Answer) []*reach.Trip {
	if a == nil {
		return nil
	}
	id := s.findings[0].ID
	return where(a.Trips, func(t *reach.Trip) bool {
		return s.places[t.Pos] && (check.ID(t.Cause) == id || id == check.UnexpectedSource && t.Cause == "")
	})
}

// anyAt reports whether a finding stands at one of the list's items.
func anyAt[T any](s *scope, list cluster.List[T]) bool {
	return slices.ContainsFunc(list.Items, func(item cluster.Value[T]) bool { return s.places[item.Pos] })
}

// podRanges returns the ranges that the scope's pods take their addresses from.
func (s *scope) podRanges() []netip.Prefix {
	var ranges []netip.Prefix
	for _, pool := range s.pools {
		ranges = append(ranges, pool.Pods.CIDRs.Values()...)
		if pool.Pods.Addresses.V == cluster.AWSENI {
			for _, name := range pool.Subnets.Items {
				ranges = append(ranges, s.PodSubnet(pool, s.Subnet(name.V)).CIDRs.Values()...)
			}
		}
	}
	return s.inFamilies(ranges)
}

// inFamilies returns the ranges of the scope's families, each once.
func (s *scope) inFamilies(ranges []netip.Prefix) []netip.Prefix {
	var out []netip.Prefix
	for _, f := range s.families {
		out = extend(out, f.Ranges(ranges))
	}
	return out
}

// extend returns the list as it was written, followed by the ranges that it lacks.
func extend(list, more []netip.Prefix) []netip.Prefix {
	out := slices.Clone(list)
	for _, r := range more {
		if !slices.ContainsFunc(out, func(have netip.Prefix) bool { return prefixes.Covers(have, r) }) {
			out = append(out, r)
		}
	}
	return out
}

// where points at the items that match.
func where[T any](items []T, match func(*T) bool) []*T {
	var out []*T
	for i := range items {
		if match(&items[i]) {
			out = append(out, &items[i])
		}
	}
	return out
}

func only[T any](items []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !match(item) })
}

// inPools says which pools a step is for, unless it is for all.
func (s *site) inPools(pools []*cluster.Pool) string {
	if len(pools) == len(s.Nodes) {
		return ""
	}
	return " in " + naming("pool", pools, func(p *cluster.Pool) string { return p.Name.V })
}

func subnetNames(subnets []*cluster.Subnet) string {
	return naming("subnet", subnets, func(s *cluster.Subnet) string { return s.Name.V })
}

func peerNames(peers []*cluster.Peer) string {
	return naming("peer", peers, func(p *cluster.Peer) string { return p.Name.V })
}

// naming gives `pool "a"` or `pools "a", "b"`.
func naming[T any](noun string, items []T, name func(T) string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = fmt.Sprintf("%q", name(item))
	}
	if len(items) > 1 {
		noun += "s"
	}
	return noun + " " + abridge(quoted)
}

// abridge keeps a summary to a line; the patch has the whole list.
func abridge[T any](items []T) string { return spelling.Abridge(items, 4) }
