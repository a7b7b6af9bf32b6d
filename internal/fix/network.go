package fix

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// outbound reports whether any of the flows is for an IPv4 way out to carry.
func (s *scope) outbound() bool {
	return slices.ContainsFunc(s.flows, func(f fleet.Flow) bool {
		kinds := []cluster.PartyKind{cluster.InternetParty, cluster.CloudParty, cluster.AddressParty}
		return f.Family == cluster.IPv4 && slices.Contains(kinds, f.To.Kind)
	})
}

// exits returns the subnets by whose routes the scope's pods leave. With ENIs, those may be the pods' own.
func (s *scope) exits() []*cluster.Subnet {
	used := map[string]bool{}
	for _, subnet := range s.subnets {
		used[subnet.Name.V] = true
	}
	for _, pool := range s.pools {
		for _, name := range pool.Subnets.Values() {
			if used[name] && pool.Pods.Addresses.V == cluster.AWSENI && !pool.Pods.Masquerade.IPv4.V {
				used[s.PodSubnet(pool, s.Subnet(name)).Name.V] = true
			}
		}
	}
	return where(s.Network.Subnets, func(n *cluster.Subnet) bool { return used[n.Name.V] })
}

func hasNAT(s *cluster.Subnet) bool { return s.Egress.V.Kind == cluster.NATGateway }

// useNAT moves the pools to subnets that have a NAT gateway or, failing that, gives theirs one.
func useNAT(s *scope) []*proposal {
	if !s.outbound() {
		return nil
	}
	p := s.propose()
	subnets := only(s.exits(), func(n *cluster.Subnet) bool { return !hasNAT(n) && n.Egress.Known() })
	if blamed := only(subnets, func(n *cluster.Subnet) bool { return s.places[n.Egress.Pos] }); len(blamed) > 0 {
		subnets = blamed
	}
	for _, subnet := range subnets {
		p.network().named("subnets", subnet.Name.V).set("egress", cluster.NATGateway)
	}
	p.say("route %s through a NAT gateway", subnetNames(subnets))
	p.inKops("make it type: Private under %s, with a Utility subnet in its zone", p.kopsSubnets())
	return append(moveToNAT(s), p.alone()...)
}

func moveToNAT(s *scope) []*proposal {
	inZone := map[string]*cluster.Subnet{}
	for _, subnet := range slices.Backward(where(s.Network.Subnets, hasNAT)) {
		inZone[subnet.Zone.V] = subnet
	}
	p, complete := s.propose(), true
	var targets []*cluster.Subnet
	p.editPools(s.pools, func(pool *cluster.Pool, settings *mapping) {
		var names []string
		for _, name := range pool.Subnets.Values() {
			to := s.Subnet(name)
			if !hasNAT(to) {
				to = inZone[to.Zone.V]
			}
			if to == nil {
				complete = false
				return
			}
			if !slices.Contains(names, to.Name.V) {
				names = append(names, to.Name.V)
			}
			if !slices.Contains(targets, to) {
				targets = append(targets, to)
			}
		}
		if !slices.Equal(names, pool.Subnets.Values()) {
			settings.set("subnets", names)
		}
	})
	if !complete {
		return nil
	}
	p.say("move the nodes%s to %s, behind a NAT gateway", s.inPools(s.pools), subnetNames(targets))
	p.inKops("change spec.subnets in the InstanceGroup")
	return p.alone()
}

// hideBehindNAT is for a flow that should come from the NAT gateway, and comes from a node's public IP.
func hideBehindNAT(s *scope) []*proposal {
	if !slices.ContainsFunc(s.trips, func(t *reach.Trip) bool { return t.SeenAs == cluster.AsPublicIP }) {
		return nil
	}
	if slices.ContainsFunc(s.subnets, func(n *cluster.Subnet) bool { return !hasNAT(n) }) {
		return useNAT(s)
	}
	p := s.propose()
	p.setPublicIP(s.pools, false)
	p.say("take the public IPs off the nodes%s, so that they use the NAT gateway", s.inPools(s.pools))
	return p.alone()
}

func publicIPs(s *scope) []*proposal {
	pools := only(s.pools, func(pool *cluster.Pool) bool { return pool.PublicIP.IsSet() && !pool.PublicIP.V })
	if len(pools) == 0 {
		return nil
	}
	p := s.propose()
	p.setPublicIP(pools, true)
	p.say("give the nodes%s public IPs", s.inPools(pools))
	s.switchMasquerade(p, true)
	return s.withAgentEquipped(p)
}

func (p *proposal) setPublicIP(pools []*cluster.Pool, has bool) {
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) { settings.set("publicIP", has) })
	p.inKops("set spec.%s: %t in the InstanceGroup", p.kopsName("associatePublicIp", "associatePublicIP"), has)
}

func servePods(s *scope) []*proposal {
	p, subnets, ranges := s.propose(), only(s.exits(), hasNAT), s.sources()
	for _, subnet := range subnets {
		p.network().named("subnets", subnet.Name.V).set("natSources", extend(subnet.NATSources.Values(), ranges))
	}
	p.say("have the NAT of %s serve %s", subnetNames(subnets), abridge(ranges))
	return s.withBlocksRouted(p)
}

// sources returns the ranges from which the scope's connections leave their nodes, or at which they enter.
func (s *scope) sources() []netip.Prefix {
	var ranges []netip.Prefix
	pods, seen := false, map[*fleet.Node]bool{}
	for _, t := range s.trips {
		end := t.From
		if end.Node == nil {
			end = t.To
		}
		switch {
		case end.Node == nil:
		case end.Pod != nil && (t.From.Node == nil || !masquerades(&end.Node.Pool.Pods, t.Dial.Addr())):
			pods = true
		case !seen[end.Node]:
			seen[end.Node], ranges = true, append(ranges, end.Node.Subnet.CIDRs.Values()...)
		}
	}
	if pods {
		ranges = append(ranges, s.podRanges()...)
	}
	return s.inFamilies(ranges)
}

func routeBack(s *scope) []*proposal {
	p, ranges := s.propose(), s.sources()
	p.say("have %s route %s", peerNames(p.routesBack(s, ranges)), abridge(ranges))
	return s.withBlocksRouted(p)
}

// withBlocksRouted adds a variant for when the way back to pods' addresses would end at the fabric.
func (s *scope) withBlocksRouted(p *proposal) []*proposal {
	routed := p.fork()
	if len(p.alone()) == 0 || !s.routeBlocks(routed) {
		return p.alone()
	}
	return []*proposal{p, routed}
}

// routesBack adds the ranges to the peers that the findings blame, and returns those.
func (p *proposal) routesBack(s *scope, ranges []netip.Prefix) []*cluster.Peer {
	peers := where(s.Network.Peers, func(peer *cluster.Peer) bool { return s.places[peer.RoutesBack.Pos] })
	for _, peer := range peers {
		p.network().named("peers", peer.Name.V).set("routesBack", extend(peer.RoutesBack.Values(), ranges))
	}
	return peers
}

func routeToPeers(s *scope) []*proposal {
	p, exits := s.propose(), s.exits()
	for _, peer := range s.peers {
		names := peer.Subnets.Values()
		for _, subnet := range exits {
			if !slices.Contains(names, subnet.Name.V) {
				names = append(names, subnet.Name.V)
			}
		}
		if len(names) > len(peer.Subnets.Items) {
			p.network().named("peers", peer.Name.V).set("subnets", names)
		}
	}
	p.say("give %s a route to %s", subnetNames(exits), peerNames(s.peers))
	p.inKops("add it to the subnet's additionalRoutes under %s", p.kopsSubnets())
	return p.alone()
}

func addNAT64(s *scope) []*proposal {
	p, subnets := s.propose(), s.withDNS64()
	// The route is needed where the pods' packets start, which may be a subnet of their own.
	for _, pool := range where(s.Nodes, func(pool *cluster.Pool) bool { return len(pool.PodSubnets.Items) > 0 }) {
		for _, name := range pool.Subnets.Values() {
			if ofPods := s.PodSubnet(pool, s.Subnet(name)); ofPods != nil && s.places[s.Subnet(name).DNS64.Pos] && !slices.Contains(subnets, ofPods) {
				subnets = append(subnets, ofPods)
			}
		}
	}
	for _, subnet := range subnets {
		p.network().named("subnets", subnet.Name.V).set("nat64", true)
	}
	p.say("route %s to a NAT64 gateway in %s", fleet.NAT64Range(), subnetNames(subnets))
	return p.alone()
}

func dropDNS64(s *scope) []*proposal {
	p, subnets := s.propose(), s.withDNS64()
	for _, subnet := range subnets {
		p.network().named("subnets", subnet.Name.V).set("dns64", false)
	}
	p.say("turn DNS64 off in %s, if pods need no IPv4-only names", subnetNames(subnets))
	return p.alone()
}

func (s *scope) withDNS64() []*cluster.Subnet {
	return where(s.Network.Subnets, func(n *cluster.Subnet) bool { return n.DNS64.V && s.places[n.DNS64.Pos] })
}

func routePods(s *scope) []*proposal {
	p := s.propose()
	s.routeBlocks(p)
	return p.alone()
}

// routeBlocks routes the nodes' blocks in the fabric, and reports whether that is a change.
func (s *scope) routeBlocks(p *proposal) bool {
	families := only(s.families, func(f cluster.Family) bool { return !s.Network.RoutesPods.Of(f).V })
	pools := where(s.Nodes, func(pool *cluster.Pool) bool { return pool.Pods.Addresses.V == cluster.NodeBlocks })
	if len(families) == 0 || len(pools) == 0 {
		return false
	}
	for _, f := range families {
		p.network().at("routesPods").set(string(f), true)
	}
	p.say("route each node's pod block in the fabric")
	p.liftSourceCheck(pools)
	return true
}

func liftSourceCheck(s *scope) []*proposal {
	// The far end's check drops what the near end's would, so all pools change together.
	p := s.propose()
	p.liftSourceCheck(where(s.Nodes, func(pool *cluster.Pool) bool { return pool.Pods.Addresses.V.Cloud() == "" }))
	return p.alone()
}

func (p *proposal) liftSourceCheck(pools []*cluster.Pool) {
	pools = only(pools, func(pool *cluster.Pool) bool { return pool.SourceDestCheck.V || pool.SourceDestCheck.Unknown })
	if len(pools) == 0 {
		return
	}
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) { settings.set("sourceDestCheck", false) })
	p.say("turn the source/destination check off%s", p.inPools(pools))
	p.kopsSourceCheck(&pools[0].Pods)
}
