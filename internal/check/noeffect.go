package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A fieldTally finds the written fields that mean nothing wherever they apply.
// One that several pools inherit needs to matter to only one of them.
type fieldTally struct {
	idle    []idleField
	matters map[cluster.Pos]bool
}

type idleField struct {
	pos       cluster.Pos
	name, why string
}

func (t *fieldTally) note(name string, src cluster.Source, idle bool, why string) {
	switch {
	case src.Origin != cluster.Written:
	case idle:
		t.idle = append(t.idle, idleField{src.Pos, name, why})
	default:
		t.matters[src.Pos] = true
	}
}

// noEffect reports the fields that mean nothing for the provider, the orchestrator or the dataplane.
func (s *survey) noEffect() {
	c, t := s.Cluster, fieldTally{matters: map[cluster.Pos]bool{}}
	for i := range c.Nodes {
		t.pool(c, &c.Nodes[i])
		t.pods(c, &c.Nodes[i].Pods)
	}
	for i := range c.Network.Subnets {
		subnet := &c.Network.Subnets[i]
		t.note("natSources", subnet.NATSources.Source, subnet.Egress.Known() && subnet.Egress.V.Kind != cluster.NATGateway, "the subnet's egress is not nat-gateway")
		const noIPv6 = "the subnet has no IPv6 range"
		lacks := !subnet.Range(cluster.IPv6).IsValid()
		t.note("egress6", subnet.Egress6.Source, lacks && subnet.Egress6.Known() && subnet.Egress6.V.Kind != cluster.NoEgress, noIPv6)
		t.note("nat64", subnet.NAT64.Source, lacks && subnet.NAT64.V, noIPv6)
	}
	nomad := c.Orchestrator.V == cluster.Nomad
	t.note("services.cidrs", c.Services.CIDRs.Source, nomad, "Nomad has no Services")
	t.note("services.dns", c.Services.DNS.Source, nomad, "Nomad has no cluster DNS")
	t.note("services.nodeLocalDNS", c.Services.NodeLocalDNS.Source, nomad, "Nomad has no cluster DNS")
	for _, f := range t.idle {
		if !t.matters[f.pos] {
			s.report(NoEffect, Warning, f.pos, "%s has no effect: %s", f.name, f.why)
		}
	}
}

// lacks reports whether the pods are known to get their addresses some other way, and says so.
func lacks(pods *cluster.Pods, sources ...cluster.AddressSource) (bool, string) {
	return pods.Addresses.Known() && !slices.Contains(sources, pods.Addresses.V), "the pods' addresses are " + string(pods.Addresses.V)
}

func (t *fieldTally) pool(c *cluster.Cluster, pool *cluster.Pool) {
	provider := c.Network.Provider.V
	elsewhere := "it is about AWS, and the provider is " + string(provider)
	t.note("instanceType", pool.InstanceType.Source, provider != cluster.AWS, elsewhere)
	t.note("metadataHopLimit", pool.MetadataHopLimit.Source, provider != cluster.AWS, elsewhere)
	t.note("clusterDNS", pool.ClusterDNS.Source, c.Orchestrator.V == cluster.Nomad, "Nomad has no kubelet")

	noENIs, why := lacks(&pool.Pods, cluster.AWSENI)
	if pool.ENIs.Count.Origin == cluster.Written {
		t.note("enis", pool.ENIs.Count.Source, noENIs, why)
	} else {
		t.note("enis", pool.ENIs.Addresses.Source, noENIs, why)
	}
	t.note("podSubnets", pool.PodSubnets.Source, noENIs && len(pool.PodSubnets.Items) > 0, why)
	allocation := &pool.Allocation
	for _, key := range []cluster.Value[string]{
		{V: "warm", Source: allocation.Warm.Source}, {V: "minimum", Source: allocation.Minimum.Source},
		{V: "cooldownSeconds", Source: allocation.CooldownSeconds.Source}, {V: "shrinkSeconds", Source: allocation.ShrinkSeconds.Source},
		{V: "securityGroups", Source: allocation.SecurityGroups.Source},
	} {
		t.note("allocation."+key.V, key.Source, noENIs || !allocation.Enabled.V, "the agent allocates only with aws-eni addresses and allocation on")
	}
	if prefixes := pool.PrefixDelegation; noENIs {
		t.note("prefixDelegation", prefixes.Source, prefixes.V, why)
	} else {
		t.note("prefixDelegation", prefixes.Source, prefixes.V && !pool.Pods.Has(cluster.IPv6) && !pool.HasPrefixes(), "EC2 gives prefixes only to Nitro instances")
	}
}

func (t *fieldTally) pods(c *cluster.Cluster, pods *cluster.Pods) {
	dataplane := pods.Dataplane.V
	for _, key := range slices.Sorted(maps.Keys(pods.Options)) {
		// This also vouches for the fields that an option has set, which stand at its place.
		t.note(fmt.Sprintf("option %q", key), pods.Options[key].Source, !pods.TakesOption(key), "Plumbline reads no such option of "+string(dataplane))
	}
	noRanges, why := lacks(pods, cluster.NodeBlocks, cluster.NodeLocal, cluster.GCPAlias)
	t.note("pods.cidrs", c.Pods.CIDRs.Source, noRanges && len(c.Pods.CIDRs.Items) > 0, why)
	noBlocks, _ := lacks(pods, cluster.NodeBlocks, cluster.GCPAlias)
	unrouted, _ := lacks(pods, cluster.NodeBlocks)
	for _, f := range cluster.Families() {
		routesPods, routing := c.Network.RoutesPods.Of(f), pods.Routing.Of(f)
		t.note("routesPods", routesPods.Source, unrouted && routesPods.V, why)
		// The cloud routes its own addresses directly, so saying that is no mistake.
		t.note("routing", routing.Source, unrouted && (routing.V != cluster.Direct || pods.Addresses.V.Cloud() == ""), why)

		absent := fmt.Sprintf("the pods have no %s address", f.Title())
		if size := pods.BlockSize.Of(f); noBlocks {
			t.note("blockSize", size.Source, true, why)
		} else {
			t.note("blockSize."+string(f), size.Source, !pods.Has(f), absent)
		}
		if on := pods.Masquerade.Of(f); on.Source != pods.Masquerade.All.Source {
			t.note("masquerade."+string(f), on.Source, on.V && !pods.Has(f) && (f == cluster.IPv6 || !pods.HasIPv4Egress()), absent)
		}
	}
	if !unrouted {
		why = "the routing is direct"
	}
	unknown := pods.Routing.IPv4.Unknown || pods.Routing.IPv6.Unknown || !pods.Addresses.Known()
	t.note("tunnel", pods.Tunnel.Source, unrouted || !unknown && !pods.Tunnels(), why)
	t.note("ipv4Egress", pods.IPv4Egress.Source, pods.IPv4Egress.V && pods.Has(cluster.IPv4), "the pods have IPv4 addresses of their own")
	t.note("networkPolicy", pods.NetworkPolicy.Source, pods.NetworkPolicy.V && dataplane.Profile().NoPolicy, string(dataplane)+" enforces no NetworkPolicy by itself")
	for _, other := range pods.Alongside.Items {
		t.note("alongside", other.Source, other.V == cluster.Companion(dataplane) && dataplane != cluster.OtherDataplane, string(dataplane)+" is the dataplane itself")
	}
}
