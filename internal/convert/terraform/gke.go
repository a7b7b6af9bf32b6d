package terraform

import (
	"math/bits"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

type gkeReader struct {
	*gcpReader
	cluster, subnet *show.Resource
	subnetName      cluster.Value[string]
	// podRange is the cluster's own, and unset if the plan does not tell.
	podRange cluster.Value[netip.Prefix]
}

func (r *reader) readGKE(c *show.Resource) {
	g := &gkeReader{gcpReader: newGCP(r), cluster: c}
	g.region = placeOf(c).region
	g.subnet = g.subnetworks.find(c.Get("subnetwork"), c)
	network := g.networkOf(c)
	if own := g.networkOf(g.subnet); own != nil && (network == nil || network.Outside) {
		network = own
	}
	g.describe(network, g.subnet)
	if g.subnet != nil {
		g.subnetName = cluster.At(r.out.Network.Subnets[0].Name.V, c.Get("subnetwork").Pos())
	} else {
		g.subnetName = g.standInSubnet(c.Get("subnetwork").Pos(), cluster.IPv4)
		r.out.Network.CIDRs = cluster.List[netip.Prefix]{}
		r.assume("The plan does not show the cluster's subnetwork.")
	}
	g.readRanges()
	g.readPools()
	if own := c.Get("private_cluster_config.master_ipv4_cidr_block").Prefix(); own.IsSet() {
		r.out.Network.ControlPlane = cluster.ControlPlane{Pos: own.Pos, CIDRs: field.ListOf(own)}
	} else {
		r.standInControlPlane(g.home(), c.Get("private_cluster_config").Pos())
	}
	g.readMasquerade()
}

func (g *gkeReader) home() *cluster.Subnet {
	subnets := g.out.Network.Subnets
	return &subnets[slices.IndexFunc(subnets, func(s cluster.Subnet) bool { return s.Name.V == g.subnetName.V })]
}

func firstSet[T any](values ...cluster.Value[T]) cluster.Value[T] {
	if i := slices.IndexFunc(values, cluster.Value[T].IsSet); i >= 0 {
		return values[i]
	}
	return cluster.Value[T]{}
}

func (g *gkeReader) routesBased() bool { return g.cluster.Get("networking_mode").Is("ROUTES") }

func (g *gkeReader) autopilot() bool { return g.cluster.Get("enable_autopilot").Is("true") }

func (g *gkeReader) dataplaneV2() bool {
	return g.autopilot() || g.cluster.Get("datapath_provider").Is("ADVANCED_DATAPATH")
}

func (g *gkeReader) readRanges() {
	c, pods := g.cluster, &g.out.Pods
	policy := c.Get("ip_allocation_policy")
	pods.Pos, pods.Dataplane = c.Pos(), cluster.At(cluster.GKE, c.Pos())
	if pods.NetworkPolicy = c.Get("network_policy.enabled").Bool(); g.dataplaneV2() {
		pods.NetworkPolicy = cluster.At(true, c.Get("datapath_provider").Pos())
	}
	if mode := c.Get("networking_mode"); g.routesBased() {
		pods.Addresses, pods.Routing = cluster.At(cluster.NodeBlocks, mode.Pos()), cluster.Both(cluster.At(cluster.Direct, mode.Pos()))
		g.out.Network.RoutesPods.IPv4 = cluster.At(true, mode.Pos())
	}
	g.podRange = firstSet(secondaryRange(g.subnet, policy.Get("cluster_secondary_range_name")),
		policy.Get("cluster_ipv4_cidr_block").Prefix(), c.Get("cluster_ipv4_cidr").Prefix())
	g.out.Services.CIDRs = field.ListOf(firstSet(secondaryRange(g.subnet, policy.Get("services_secondary_range_name")),
		policy.Get("services_ipv4_cidr_block").Prefix(), c.Get("services_ipv4_cidr").Prefix()))

	pods.Families = cluster.ListOf(cluster.Source{Pos: policy.Pos(), Origin: cluster.Default}, cluster.IPv4)
	if stack := policy.Get("stack_type"); stack.Is("IPV4_IPV6") {
		pods.Families = cluster.ListOf(stack.Source(), cluster.Families()...)
		if home := g.home(); !has(home, cluster.IPv6) {
			number(home, cluster.IPv6, cluster.Value[netip.Prefix]{}, stack.Pos())
			home.Egress6 = unknownEgress(stack.Pos())
		}
	}
	ranges := []cluster.Value[netip.Prefix]{g.podRange}
	for _, name := range policy.Get("additional_pod_ranges_config.pod_range_names").Items() {
		ranges = append(ranges, secondaryRange(g.subnet, name))
	}
	if pods.CIDRs = g.podRanges(policy.Pos(), ranges...); pods.CIDRs.Unknown {
		// It lies beneath the other files, so that one which has the range wins wherever it stands.
		g.fallback.Pods.CIDRs, pods.CIDRs = pods.CIDRs, cluster.List[netip.Prefix]{}
	}
}

// podRanges makes a list for pods.cidrs of the ranges, which is unknown if the first is, and counts them among the network's.
func (g *gkeReader) podRanges(at cluster.Pos, ranges ...cluster.Value[netip.Prefix]) cluster.List[netip.Prefix] {
	var list cluster.List[netip.Prefix]
	network := &g.out.Network.CIDRs
	if !ranges[0].IsSet() {
		*network, list.Source = list, cluster.UnknownAt(at)
		return list
	}
	for _, p := range ranges {
		if field.AddNew(&list, p); network.IsSet() && !g.routesBased() {
			field.AddNew(network, p)
		}
	}
	if families := g.out.Pods.Families; len(families.Items) > 1 {
		standIn := netip.MustParsePrefix("2001:db8:fe00::/48")
		if g.subnet.Get("ipv6_access_type").Is("INTERNAL") {
			standIn = netip.MustParsePrefix("fd20:0:fe00::/48")
		}
		field.Add(&list, cluster.Value[netip.Prefix]{V: standIn, Source: cluster.Source{Pos: families.Pos, Origin: cluster.Assumed}})
		g.assume("GKE picks the pods' IPv6 range; %s stands in for it.", standIn)
	}
	return list
}

// A nodePool is a resource, or a block of the cluster with the same attributes.
type nodePool struct {
	get  func(string) show.Attr
	name cluster.Value[string]
	at   cluster.Pos
}

func (g *gkeReader) nodePools() []nodePool {
	c, clusters := g.cluster, g.directoryOf(gkeCluster)
	separate := g.ours(c, g.All(gkeNodePool), func(p *show.Resource) *show.Resource { return clusters.find(p.Get("cluster"), p) })
	names := uniqueNames(separate, "name", "name_prefix")
	var pools []nodePool
	// A cluster also lists its separate pools, as they were before the plan.
	taken := map[string]bool{}
	for _, p := range separate {
		pools, taken[names[p].V] = append(pools, nodePool{p.Get, names[p], p.Pos()}), true
	}
	for _, old := range g.Former(gkeNodePool) {
		if clusters.find(old.Get("cluster"), old) == c {
			taken[old.Get("name").Unguarded()] = true
		}
	}
	removed := c.Get("remove_default_node_pool").Is("true")
	inline := c.Get("node_pool").Items()
	for _, p := range inline {
		name := field.OrDefault(p.Get("name").Word(), "node-pool", p.Pos())
		if !g.autopilot() && !taken[name.V] && (!removed || name.V != "default-pool") {
			pools, taken[name.V] = append(pools, nodePool{p.Get, name, p.Pos()}), true
		}
	}
	if len(inline) == 0 && !removed && !g.autopilot() && !taken["default-pool"] && c.Get("initial_node_count").Int(1, 1_000_000).IsSet() {
		pools = append(pools, nodePool{c.Get, cluster.DefaultAt("default-pool", c.Pos()), c.Pos()})
	}
	return pools
}

func (g *gkeReader) readPools() {
	for _, p := range g.nodePools() {
		pool := g.pool(p.get)
		pool.Pos, pool.Name, pool.Count = p.at, p.name, g.count(p.get)
		g.out.Nodes = append(g.out.Nodes, pool)
	}
	// This serves a cluster without pools, and the pools that a spec adds.
	every := g.pool((*show.Resource)(nil).Get)
	every.Pos = g.cluster.Pos()
	g.fallback.Nodes = []cluster.Pool{every}
}

func (g *gkeReader) pool(get func(string) show.Attr) cluster.Pool {
	c := g.cluster
	p := cluster.Pool{Subnets: field.ListOf(g.subnetName)}
	private := c.Get("private_cluster_config.enable_private_nodes")
	if own := get("network_config.enable_private_nodes"); own.Given() || own.Unknown() && own.Configured() {
		private = own
	}
	if p.PublicIP = cluster.At(!private.Is("true"), private.Pos()); private.Unknown() && private.Configured() {
		p.PublicIP.V = false
		g.assume("Whether the nodes are private is not known until apply; they are judged without a public IP.")
	}
	if g.routesBased() {
		p.SourceDestCheck = cluster.At(false, c.Get("networking_mode").Pos())
	}
	if !g.autopilot() {
		if p.MaxPods = firstSet(get("max_pods_per_node").Int(2, 1024), c.Get("default_max_pods_per_node").Int(2, 1024)); p.MaxPods.IsSet() {
			p.Pods.BlockSize.IPv4 = field.Following(p.MaxPods.Source, blockSizeFor(p.MaxPods.V))
		}
	}
	name, block := get("network_config.pod_range"), get("network_config.pod_ipv4_cidr_block")
	own := firstSet(secondaryRange(g.subnet, name), block.Prefix())
	isClusters := name.Given() && name.Is(c.Get("ip_allocation_policy.cluster_secondary_range_name").Unguarded())
	if own.IsSet() && !slices.ContainsFunc(field.ListOf(g.podRange).Values(), func(r netip.Prefix) bool { return prefixes.Covers(r, own.V) }) ||
		!own.IsSet() && !isClusters && (name.Given() || name.Unknown() && name.Configured()) {
		p.Pods.CIDRs = g.podRanges(name.Pos(), own)
	}
	return p
}

// blockSizeFor is the smallest block with twice as many addresses as a node takes pods, which is what GKE gives it.
func blockSizeFor(maxPods int) int { return 32 - bits.Len(uint(2*maxPods-1)) }

// count is the most nodes that a pool will have. All but one of GKE's numbers are per zone.
func (g *gkeReader) count(get func(string) show.Attr) cluster.Value[int] {
	const most = 100_000
	if total := get("autoscaling.total_max_node_count").Int(1, most); total.IsSet() {
		return total
	}
	perZone := get("autoscaling.max_node_count").Int(1, most)
	if !get("autoscaling").Given() {
		perZone = firstSet(get("node_count").Int(0, most), get("initial_node_count").Int(0, most))
	}
	own, location, further := get("node_locations"), g.cluster.Get("location"), g.cluster.Get("node_locations")
	zones := len(own.Items())
	switch {
	case zones > 0:
	case own.Untold() || further.Untold() || !location.Given():
		return cluster.Value[int]{}
	case isZone(location.Unguarded()):
		zones = 1 + len(further.Items())
	case further.Given():
		zones = len(further.Items())
	default:
		zones = 3
	}
	perZone.V = min(perZone.V*zones, 1_000_000)
	return perZone
}
