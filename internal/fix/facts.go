package fix

import (
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// The strategies here change nothing in the network. They state what the files
// leave open, and a trial cannot show that it is true, so each says as much.

func (p *proposal) state(format string, args ...any) []*proposal {
	p.steps, p.manifest = nil, nil
	p.say("state that "+format+", if that is so", args...)
	return p.alone()
}

func stateNAT(s *scope) []*proposal {
	return s.stateEgress(cluster.NATGateway, cluster.EgressOnly)
}

func stateGateway(s *scope) []*proposal {
	return s.stateEgress(cluster.InternetGateway, cluster.InternetGateway)
}

func (s *scope) stateEgress(ipv4, ipv6 cluster.EgressKind) []*proposal {
	p := s.propose()
	var ways []string
	subnets := where(s.Network.Subnets, func(n *cluster.Subnet) bool { return s.places[n.Egress.Pos] || s.places[n.Egress6.Pos] })
	for _, f := range s.families {
		for _, subnet := range subnets {
			if subnet.WayOut(f).Unknown {
				p.network().named("subnets", subnet.Name.V).set(cluster.Pick(f, "egress", "egress6"), cluster.Pick(f, ipv4, ipv6))
			}
		}
		ways = append(ways, string(cluster.Pick(f, ipv4, ipv6))+" for "+f.Title())
	}
	return p.state("the way out of %s is %s", subnetNames(subnets), strings.Join(ways, " and "))
}

func stateNATSources(s *scope) []*proposal {
	p, ranges := s.propose(), extend(s.inFamilies(s.Network.CIDRs.Values()), s.sources())
	subnets := where(s.Network.Subnets, func(n *cluster.Subnet) bool { return s.places[n.NATSources.Pos] })
	for _, subnet := range subnets {
		p.network().named("subnets", subnet.Name.V).set("natSources", ranges)
	}
	return p.state("the NAT of %s serves %s", subnetNames(subnets), abridge(ranges))
}

func stateRoutesBack(s *scope) []*proposal {
	p, ranges := s.propose(), s.sources()
	return p.state("%s can route %s", peerNames(p.routesBack(s, ranges)), abridge(ranges))
}

func stateFamilies(s *scope) []*proposal {
	p := s.propose()
	pools := where(s.Nodes, func(pool *cluster.Pool) bool {
		return s.places[pool.Pods.Families.Pos] && len(pool.Pods.Families.Items) > 1
	})
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) {
		settings.at("pods").set("families", []string{"ipv4", "ipv6"})
	})
	return p.state("pods%s have both families", s.inPools(pools))
}

func stateRoutes(s *scope) []*proposal {
	p := s.propose()
	if s.routeBlocks(p) {
		return p.state("the fabric routes each node's pod block and checks no addresses")
	}
	p.liftSourceCheck(s.pools)
	return p.state("the fabric carries packets with addresses that it didn't assign")
}
