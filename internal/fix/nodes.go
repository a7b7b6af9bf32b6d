package fix

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

func hairpinOn(s *scope) []*proposal {
	p := s.propose()
	p.editPools(s.pools, func(_ *cluster.Pool, settings *mapping) { settings.at("pods").set("hairpin", true) })
	p.say("turn hairpin on%s", s.inPools(s.pools))
	return p.alone()
}

// tunnel changes every pool with blocks, since a tunnel needs both its ends.
func tunnel(s *scope) []*proposal {
	pools := where(s.Nodes, func(pool *cluster.Pool) bool { return pool.Pods.Addresses.V == cluster.NodeBlocks })
	untunnelled := func(pool *cluster.Pool) bool {
		return slices.ContainsFunc(s.families, func(f cluster.Family) bool { return pool.Pods.Routing.Of(f).V != cluster.Tunnelled })
	}
	tunnelless := func(pool *cluster.Pool) bool { return pool.Pods.Dataplane.V.Profile().NoTunnel }
	if !slices.ContainsFunc(pools, untunnelled) || slices.ContainsFunc(pools, tunnelless) {
		return nil
	}
	p := s.propose()
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		for _, f := range s.families {
			settings.at("pods").at("routing").set(string(f), cluster.Tunnelled)
		}
		overrule(pool, settings, "routing-mode", "tunnel")
	})
	p.say("tunnel all traffic between pods")
	p.kopsTunnel(&pools[0].Pods)
	return p.alone()
}

func ipv4Egress(s *scope) []*proposal {
	pools := where(s.Nodes, func(pool *cluster.Pool) bool { return !pool.Pods.Has(cluster.IPv4) && !pool.Pods.IPv4Egress.V })
	p := s.propose()
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		settings.at("pods").set("ipv4Egress", true)
		overrule(pool, settings, "ENABLE_V4_EGRESS", true)
	})
	p.say("let IPv6 pods%s reach IPv4 as their node", s.inPools(pools))
	p.kopsLacks("that")
	return p.alone()
}

func discoverDNS(s *scope) []*proposal {
	p := s.propose()
	p.editPools(s.pools, func(pool *cluster.Pool, settings *mapping) {
		if len(pool.ClusterDNS.Items) > 0 {
			settings.set("clusterDNS", []netip.Addr{})
		}
	})
	p.say("leave clusterDNS out%s, so that the address is discovered", s.inPools(s.pools))
	p.inKops("remove spec.kubelet.clusterDNS")
	return p.alone()
}

func tellDNS(s *scope) []*proposal {
	p := s.propose()
	var told []netip.Addr
	p.editPools(s.pools, func(pool *cluster.Pool, settings *mapping) {
		usable := only(s.Services.DNS.Values(), func(a netip.Addr) bool { return pool.Pods.Has(cluster.FamilyOf(a)) })
		if len(usable) > 0 {
			told = usable
			settings.set("clusterDNS", usable)
		}
	})
	p.say("tell the kubelet%s that the cluster's DNS is at %s", s.inPools(s.pools), abridge(told))
	p.inKops("set spec.kubelet.clusterDNS")
	return p.alone()
}

func pinNodeIP(s *scope) []*proposal {
	pools := where(s.Nodes, func(pool *cluster.Pool) bool {
		blamed := s.places[pool.NodeIP.Pos] || slices.ContainsFunc(pool.Interfaces, func(nic cluster.Interface) bool { return s.places[nic.Pos] })
		return blamed && pool.NodeIP.V != cluster.NodeIP{}
	})
	p := s.propose()
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) { settings.set("nodeIP", cluster.NodeIP{}) })
	p.say("pin the node IP to the primary address%s", s.inPools(pools))
	p.inKops("set spec.networking.cni.usesSecondaryIP: true, which kOps 1.32 and later refuse beside another provider")
	return p.alone()
}
