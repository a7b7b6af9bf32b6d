package livevpc

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func (s *settlement) settlePeers() {
	var stated []netip.Prefix
	for i := range s.Network.Peers {
		s.settlePeer(&s.Network.Peers[i])
		stated = append(stated, s.Network.Peers[i].CIDRs.Values()...)
	}
	for _, p := range s.vpc.network.Peers {
		notes := s.vpc.notes[p.Name.V]
		var ranges []cluster.Value[netip.Prefix]
		for _, r := range p.CIDRs.Items {
			ranges = append(ranges, cluster.ListOf(r.Source, prefixes.Subtract([]netip.Prefix{r.V}, stated)...).Items...)
		}
		p.CIDRs, p.Subnets = field.ListOf(ranges...), s.namesOf(p.Subnets)
		if len(ranges) == 0 || !s.whole && !p.Subnets.Unknown && len(p.Subnets.Items) == 0 {
			continue
		}
		for slices.ContainsFunc(s.Network.Peers, func(have cluster.Peer) bool { return have.Name.V == p.Name.V }) {
			p.Name.V += "-" + ranges[0].V.String()
		}
		s.Network.Peers = append(s.Network.Peers, p)
		s.note(notes...)
	}
}

// settlePeer goes by a peer's ranges, or by its name if it has none.
func (s *settlement) settlePeer(have *cluster.Peer) {
	var same []cluster.Peer
	for _, p := range s.vpc.network.Peers {
		if len(have.CIDRs.Items) == 0 && p.Name.V == have.Name.V {
			have.CIDRs = p.CIDRs
		}
	}
	ranges := have.CIDRs.Values()
	routed := cluster.List[string]{Source: written(s.vpc.Pos)}
	for _, p := range s.vpc.network.Peers {
		if slices.ContainsFunc(p.CIDRs.Values(), func(r netip.Prefix) bool { return prefixes.Overlap(ranges, r) }) {
			if same = append(same, p); !routed.Unknown {
				routed = cluster.List[string]{Source: p.Subnets.Source, Items: slices.Concat(routed.Items, p.Subnets.Items)}
			}
		}
	}
	if len(same) == 1 && same[0].RoutesBack.IsSet() {
		if back := same[0].RoutesBack; !have.RoutesBack.Known() {
			have.RoutesBack = back
		} else if lacking := prefixes.Subtract(have.RoutesBack.Values(), back.Values()); back.Known() && len(lacking) > 0 {
			s.differs(have.RoutesBack.Pos, "peer %q routes %s back here, but not through %s", have.Name.V, prefixes.Join(lacking), back.Pos)
		}
	}
	if len(ranges) == 0 || routed.Unknown {
		return
	}
	// A default route whose end is unknown may lead to the peer as well.
	s.settleSenders(&have.Subnets, routed, have.Pos, "peer "+have.Name.V, func(live *subnet) bool {
		return slices.ContainsFunc(cluster.FamiliesOf(ranges), func(f cluster.Family) bool { return live.WayOut(f).Unknown })
	})
}

// settleSenders settles the subnets that have a route to something, given the ids of those that do and a test for those that may.
func (s *settlement) settleSenders(have *cluster.List[string], routed cluster.List[string], at cluster.Pos, to string, may func(*subnet) bool) {
	sure := s.namesOf(routed)
	possible, lacking, allFound := cluster.List[string]{Source: sure.Source}, []string{}, true
	for _, n := range s.Network.Subnets {
		live := s.live[n.Name.V]
		allFound = allFound && live != nil
		if live == nil || slices.Contains(sure.Values(), n.Name.V) || may(live) {
			possible.Items = append(possible.Items, field.Following(sure.Source, n.Name.V))
		} else if !have.IsSet() || slices.Contains(have.Values(), n.Name.V) {
			lacking = append(lacking, n.Name.V)
		}
	}
	switch {
	case have.Unknown && allFound:
		*have = sure
	case len(lacking) == 0:
	case !have.IsSet() && len(possible.Items) > 0:
		*have = possible
	default:
		s.differs(have.Pos.Or(at), "%s is routed from %s here, but not in %s", to, strings.Join(lacking, ", "), s.vpc.id)
	}
}

func (s *settlement) settleEndpoints() {
	stated := len(s.Network.Endpoints)
	found := make([]bool, stated)
	for _, live := range s.vpc.network.Endpoints {
		gateway := live.Type.V == cluster.GatewayEndpoint
		i := slices.IndexFunc(s.Network.Endpoints[:stated], func(have cluster.Endpoint) bool { return strings.EqualFold(have.Name.V, live.Name.V) })
		if i >= 0 {
			have := &s.Network.Endpoints[i]
			found[i] = true
			if fill(s, &have.Type, live.Type, "the type of endpoint "+have.Name.V); gateway && have.Type.V == live.Type.V {
				s.settleSenders(&have.Subnets, live.Subnets, have.Pos, "endpoint "+have.Name.V, func(n *subnet) bool { return n.table == "" })
			}
			continue
		}
		switch live.Subnets = s.namesOf(live.Subnets); {
		case len(live.Subnets.Items) > 0:
		case !gateway: // the whole VPC reaches it, wherever it is
			live.Subnets = cluster.List[string]{}
		case !s.whole:
			continue
		}
		s.Network.Endpoints = append(s.Network.Endpoints, live)
		s.note(s.vpc.notes[live.Name.V]...)
	}
	for i, have := range s.Network.Endpoints[:stated] {
		if !found[i] {
			s.differs(have.Pos, "there is an endpoint for %s here, but none is available in %s", have.Name.V, s.vpc.id)
		}
	}
}
