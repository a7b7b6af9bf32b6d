package terraform

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// The types that make up a network and a cluster on GCP.
const (
	gcpNetwork  = "google_compute_network"
	gcpSubnet   = "google_compute_subnetwork"
	gcpRouter   = "google_compute_router"
	gcpNAT      = "google_compute_router_nat"
	gcpRoute    = "google_compute_route"
	gcpPeering  = "google_compute_network_peering"
	gcpTunnel   = "google_compute_vpn_tunnel"
	gkeCluster  = "google_container_cluster"
	gkeNodePool = "google_container_node_pool"
)

var gcpTypes = []string{gcpNetwork, gcpSubnet, gcpRouter, gcpNAT, gcpRoute, gcpPeering, gcpTunnel, gkeCluster, gkeNodePool}

// A gcpReader describes one VPC network.
type gcpReader struct {
	*reader
	networks, subnetworks *directory
	network               *show.Resource // nil if it cannot be told
	subnets               []*show.Resource
	// region is that of the cluster, and so of its subnetwork.
	region string
	// nats are the gateways that are or may be in the network.
	nats []cloudNAT
}

type cloudNAT struct {
	*show.Resource
	// certain is set if its router is seen to be in the network.
	certain bool
	listed  map[*show.Resource]show.Attr
	// hidden is an entry of its list whose subnetwork cannot be told.
	hidden cluster.Pos
	region string
}

func newGCP(r *reader) *gcpReader {
	return &gcpReader{reader: r, networks: r.directoryOf(gcpNetwork), subnetworks: r.directoryOf(gcpSubnet)}
}

func (g *gcpReader) networkOf(r *show.Resource) *show.Resource {
	return g.networks.find(r.Get("network"), r)
}

// describe writes the network out. A cluster's subnetwork comes first, and is in it whatever the plan shows.
func (g *gcpReader) describe(network, used *show.Resource) {
	all := g.All(gcpSubnet)
	if g.network = network; network == nil && used == nil && len(all) > 0 {
		g.network = g.networkOf(all[0])
	}
	n := &g.out.Network
	if n.Pos = g.Pos; g.network != nil {
		n.Pos = g.network.Pos()
	}
	n.Provider, n.MTU = cluster.At(cluster.GCP, n.Pos), g.network.Get("mtu").Int(576, 65535)
	if used != nil {
		g.subnets = []*show.Resource{used}
	}
	alone := used == nil && len(g.All(gcpNetwork)) <= 1
	for _, s := range all {
		// The others are for load balancers' proxies and the like, and hold no machines.
		purpose := s.Get("purpose")
		forMachines := !purpose.Given() || purpose.Is("PRIVATE") || purpose.Is("PRIVATE_RFC_1918")
		if home := g.networkOf(s); s != used && forMachines && (home != nil && home == g.network || home == nil && alone) {
			g.subnets = append(g.subnets, s)
		}
	}
	g.readNATs()
	out, names := g.defaultRoute(), uniqueNames(g.subnets, "name")
	var private cluster.List[string]
	for _, s := range g.subnets {
		subnet := g.subnet(s, names[s], out)
		n.Subnets = append(n.Subnets, subnet)
		for _, p := range rangesOf(s) {
			field.Add(&n.CIDRs, p)
		}
		if access := s.Get("private_ip_google_access"); access.Is("true") && (used == nil || s == used || private.IsSet()) {
			field.Add(&private, cluster.At(subnet.Name.V, access.Pos()))
		}
	}
	if private.IsSet() {
		n.Endpoints = []cluster.Endpoint{{Pos: private.Pos, Name: cluster.At("googleapis", private.Pos), Subnets: private}}
	}
	g.readPeers()
	if slices.ContainsFunc(n.Subnets, func(s cluster.Subnet) bool { return !s.Range(cluster.IPv4).IsValid() }) {
		n.CIDRs = cluster.List[netip.Prefix]{}
	}
}

// rangesOf lists a subnetwork's primary and secondary ranges.
func rangesOf(s *show.Resource) []cluster.Value[netip.Prefix] {
	var list cluster.List[netip.Prefix]
	field.AddNew(&list, s.Get("ip_cidr_range").Prefix())
	for _, r := range s.Get("secondary_ip_range").Items() {
		field.AddNew(&list, r.Get("ip_cidr_range").Prefix())
	}
	return list.Items
}

func secondaryRange(s *show.Resource, name show.Attr) cluster.Value[netip.Prefix] {
	for _, r := range s.Get("secondary_ip_range").Items() {
		if name.Given() && r.Get("range_name").Unguarded() == name.Unguarded() {
			return r.Get("ip_cidr_range").Prefix()
		}
	}
	return cluster.Value[netip.Prefix]{}
}

func (g *gcpReader) subnet(s *show.Resource, name cluster.Value[string], out cluster.Value[cluster.Egress]) cluster.Subnet {
	subnet := cluster.Subnet{Pos: s.Pos(), Name: name, Egress: out, Egress6: cluster.DefaultAt(cluster.Egress{Kind: cluster.NoEgress}, s.Pos())}
	if s.Outside {
		subnet.Name.V = name.V[strings.LastIndexByte(strings.TrimRight(name.V, "/"), '/')+1:]
	}
	primary := s.Get("ip_cidr_range")
	number(&subnet, cluster.IPv4, primary.Prefix(), primary.Pos())
	if stack := s.Get("stack_type"); stack.Is("IPV4_IPV6") {
		// Pods' addresses are parts of this range, which the model keeps apart from the nodes', so both get stand-ins.
		number(&subnet, cluster.IPv6, cluster.Value[netip.Prefix]{}, stack.Pos())
		if access := s.Get("ipv6_access_type"); access.Is("EXTERNAL") {
			subnet.Egress6 = egressAt(cluster.InternetGateway, access.Pos())
		} else if !access.Is("INTERNAL") {
			subnet.Egress6 = unknownEgress(access.Pos())
		}
	}
	if out.V.Kind == cluster.InternetGateway {
		g.applyNAT(s, &subnet)
	}
	return subnet
}

// defaultRoute finds where the network sends what it has no other route for. Cloud NAT works only on the way to the internet gateway.
func (g *gcpReader) defaultRoute() cluster.Value[cluster.Egress] {
	const standard = 1000
	at := g.out.Network.Pos
	best, priority := cluster.DefaultAt(cluster.Egress{Kind: cluster.InternetGateway}, at), standard
	if deleted := g.network.Get("delete_default_routes_on_create"); deleted.Is("true") {
		best, priority = egressAt(cluster.NoEgress, deleted.Pos()), 1<<16
	}
	for _, r := range g.All(gcpRoute) {
		to, home := r.Get("dest_range"), g.networkOf(r)
		if home != nil && home != g.network || !to.Untold() && to.Prefix().V != cluster.IPv4.Everything() {
			continue
		}
		gateway := r.Get("next_hop_gateway")
		way, own := egressAt(cluster.InternetGateway, gateway.Pos()), field.OrDefault(r.Get("priority").Int(0, 65535), standard, at).V
		if !gateway.Given() || (home == nil || to.Untold() || r.Get("tags").Given()) && best.V.Kind != cluster.InternetGateway {
			way = unknownEgress(to.Pos())
		}
		if own < priority || own == priority && way.Unknown {
			best, priority = way, own
		}
	}
	return best
}

func (g *gcpReader) readNATs() {
	routers := g.directoryOf(gcpRouter)
	for _, r := range g.All(gcpNAT) {
		router := routers.find(r.Get("router"), r)
		home := g.networkOf(router)
		if home != nil && g.network != nil && home != g.network || r.Get("type").Is("PRIVATE") {
			continue
		}
		nat := cloudNAT{Resource: r, certain: home != nil && home == g.network, listed: map[*show.Resource]show.Attr{}, region: placeOf(r).region}
		if nat.region == "" {
			nat.region = placeOf(router).region
		}
		list := r.Get("subnetwork")
		if list.Untold() {
			nat.hidden = list.Pos()
		}
		for _, entry := range list.Items() {
			if s := g.subnetworks.find(entry.Get("name"), r); s != nil {
				nat.listed[s] = entry
			} else {
				nat.hidden = entry.Pos()
			}
		}
		g.nats = append(g.nats, nat)
	}
}

// applyNAT gathers the sources that the gateways of the subnetwork's region serve. Several can share its ranges.
func (g *gcpReader) applyNAT(s *show.Resource, subnet *cluster.Subnet) {
	var sources cluster.List[netip.Prefix]
	var doubt, served cluster.Pos
	for _, nat := range g.nats {
		mode := nat.Get("source_subnetwork_ip_ranges_to_nat")
		entry, listed := nat.listed[s]
		if !listed && !(place{region: nat.region}).mayBe(place{region: g.regionOf(s)}) {
			continue
		}
		kinds, at := []string{strings.TrimPrefix(mode.Unguarded(), "ALL_SUBNETWORKS_")}, mode.Pos()
		switch {
		case mode.Is("LIST_OF_SUBNETWORKS") && listed:
			kinds, at = nil, entry.Get("source_ip_ranges_to_nat").Pos()
			for _, kind := range entry.Get("source_ip_ranges_to_nat").Items() {
				kinds = append(kinds, kind.Unguarded())
			}
		case mode.Is("LIST_OF_SUBNETWORKS"):
			doubt = doubt.Or(nat.hidden)
			continue
		case !nat.certain || !mode.Given():
			doubt = doubt.Or(mode.Pos())
			continue
		}
		served = served.Or(at)
		if slices.Contains(kinds, "ALL_IP_RANGES") { // the model's default, which also covers ranges that GKE adds
			subnet.Egress = egressAt(cluster.NATGateway, at)
			return
		}
		take := func(p cluster.Value[netip.Prefix]) {
			if field.AddNew(&sources, moved(p, at)); !p.IsSet() {
				doubt = doubt.Or(at)
			}
		}
		if slices.Contains(kinds, "PRIMARY_IP_RANGE") || slices.Contains(kinds, "ALL_PRIMARY_IP_RANGES") {
			take(s.Get("ip_cidr_range").Prefix())
		}
		names := entry.Get("secondary_ip_range_names")
		if len(kinds) == 0 || names.Untold() {
			doubt = doubt.Or(at)
		}
		if slices.Contains(kinds, "LIST_OF_SECONDARY_IP_RANGES") {
			for _, name := range names.Items() {
				take(secondaryRange(s, name))
			}
		}
	}
	switch none := (cluster.Pos{}); {
	case served != none && (doubt != none || !sources.IsSet()):
		subnet.Egress, subnet.NATSources.Source = egressAt(cluster.NATGateway, served), cluster.UnknownAt(doubt.Or(served))
	case served != none:
		subnet.Egress, subnet.NATSources = egressAt(cluster.NATGateway, served), sources
	case doubt != none:
		subnet.Egress = unknownEgress(doubt)
	case !g.network.Managed(): // its NAT would be where it is
		subnet.Egress = unknownEgress(s.Pos())
	}
}

func (g *gcpReader) regionOf(s *show.Resource) string {
	if region := placeOf(s).region; region != "" || len(g.subnets) == 0 || s != g.subnets[0] {
		return region
	}
	return g.region
}

// readPeers makes a peer of each peered network whose ranges are in the files, and of the routes through each VPN tunnel.
func (g *gcpReader) readPeers() {
	if g.network == nil {
		return
	}
	ranges := map[*show.Resource]cluster.List[netip.Prefix]{}
	note := func(peer *show.Resource, cidrs ...cluster.Value[netip.Prefix]) {
		list := ranges[peer]
		for _, p := range cidrs {
			field.AddNew(&list, p)
		}
		ranges[peer] = list
	}
	var peers []*show.Resource
	for _, peering := range g.All(gcpPeering) {
		if g.networkOf(peering) != g.network {
			continue
		}
		far := g.networks.find(peering.Get("peer_network"), peering)
		for _, s := range g.All(gcpSubnet) {
			if far != nil && g.networkOf(s) == far {
				note(peering, rangesOf(s)...)
			}
		}
		if peers = append(peers, peering); !ranges[peering].IsSet() {
			g.assume("The ranges behind %s are not in the plan; add them as a peer.", peering)
		}
	}
	tunnels := g.directoryOf(gcpTunnel)
	for _, r := range g.All(gcpRoute) {
		to, hop := r.Get("dest_range").Prefix(), r.Get("next_hop_vpn_tunnel")
		if g.networkOf(r) != g.network || !to.IsSet() || to.V.Bits() == 0 {
			continue
		}
		if !hop.Given() && !hop.Untold() || r.Get("tags").Given() {
			g.assume("The route to %s at %s is not modelled: only default routes and those through a VPN tunnel are.", to.V, to.Pos)
			continue
		}
		peer := tunnels.find(hop, r)
		if peer == nil || peer.Outside {
			peer = r
		}
		if _, seen := ranges[peer]; !seen {
			peers = append(peers, peer)
		}
		note(peer, to)
	}
	names, seen := uniqueNames(peers, "name"), map[netip.Prefix]bool{}
	for _, peer := range peers {
		cidrs := ranges[peer]
		// A second tunnel to the same ranges leads to the same network.
		if cidrs.Items = slices.DeleteFunc(cidrs.Items, func(p cluster.Value[netip.Prefix]) bool { return seen[p.V] }); len(cidrs.Items) == 0 {
			continue
		}
		for _, p := range cidrs.Items {
			seen[p.V] = true
		}
		out := cluster.Peer{Pos: peer.Pos(), Name: names[peer], CIDRs: cidrs}
		if peer.Type == gcpPeering { // which exchanges the routes of all subnetworks
			out.RoutesBack = cluster.ListOf(cluster.Source{Pos: peer.Pos(), Origin: cluster.Written}, cluster.IPv4.Everything())
		}
		g.out.Network.Peers = append(g.out.Network.Peers, out)
	}
}
