package terraform

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/awsvpc"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A use says which subnets have a way.
type use struct {
	at      cluster.Pos
	subnets cluster.List[string]
}

func (u *use) doubt(at cluster.Pos) {
	if !u.subnets.Unknown {
		u.subnets = cluster.List[string]{Source: cluster.UnknownAt(at)}
	}
}

type uses map[way]*use

func (all uses) of(w way, at cluster.Pos) *use {
	if all[w] == nil {
		all[w] = &use{at: at, subnets: cluster.List[string]{Source: cluster.Source{Pos: at, Origin: cluster.Written}}}
	}
	return all[w]
}

// describeWays writes out the peers and endpoints, each with the subnets that have a route to it.
func (n *awsNetwork) describeWays() {
	all := uses{}
	var untold cluster.Pos // a subnet whose table is not known
	for i, subnet := range n.subnets {
		s := n.routesOf(subnet)
		if s.ways == nil {
			untold = untold.Or(s.at)
		}
		for w, source := range s.ways {
			if u := all.of(w, source.Pos); source.Unknown {
				u.doubt(source.Pos)
			} else if !u.subnets.Unknown {
				field.Add(&u.subnets, cluster.At(n.out.Network.Subnets[i].Name.V, source.Pos))
			}
		}
	}
	for _, t := range n.All(awsTable) {
		// A table whose VPC is hidden may be ours only if a subnet's table is.
		if vpc := n.home(t); vpc != nil && vpc != n.vpc || vpc == nil && untold == (cluster.Pos{}) {
			continue
		}
		for w, source := range n.summarize(t).ways {
			if all[w] == nil && untold != (cluster.Pos{}) {
				all.of(w, source.Pos).doubt(untold)
			}
			all.of(w, source.Pos)
		}
	}
	for _, s := range n.strays {
		if s.to.IsSet() && s.to.V.Bits() > 0 && (s.tables.Open || slices.ContainsFunc(s.tables.Resources, n.mayBeOurs)) {
			all.of(way{s.via, s.label, s.to.V}, s.to.Pos).doubt(s.at)
		}
	}
	n.describeEndpoints(all, untold)
	n.addUnroutedPeerings(all, untold)
	n.describePeers(all)
}

// farVPC returns the other end of a peering connection that has one end in our VPC.
func (n *awsNetwork) farVPC(peering *show.Resource) *show.Resource {
	ends := []*show.Resource{peering.Get("vpc_id").Link(awsVPC).One(), peering.Get("peer_vpc_id").Link(awsVPC).One()}
	if i := slices.Index(ends, n.vpc); i >= 0 && n.vpc != nil {
		return ends[1-i]
	}
	return nil
}

// addUnroutedPeerings lists a peered VPC to which nothing routes, so that the checker can say so.
func (n *awsNetwork) addUnroutedPeerings(all uses, untold cluster.Pos) {
	routed := map[*show.Resource]bool{}
	for w := range all {
		if w.label == "peering" {
			routed[w.via] = true
		}
	}
	for _, peering := range n.All(awsPeering) {
		if routed[peering] || routed[nil] {
			continue
		}
		for _, p := range n.ranges[n.farVPC(peering)].Items {
			u := all.of(way{peering, "peering", p.V}, peering.Pos())
			if at := untold.Or(n.anyTable.doubts[netip.Prefix{}]).Or(n.blind); at != (cluster.Pos{}) {
				u.doubt(at)
			}
		}
	}
}

func comparePos(a, b cluster.Pos) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

// describePeers makes a peer of each target. Where its ranges are routed from different subnets, it makes one for each set of those.
func (n *awsNetwork) describePeers(all uses) {
	own := n.out.Network.CIDRs.Values()
	ways := slices.SortedFunc(maps.Keys(all), func(a, b way) int { return cmp.Or(comparePos(all[a].at, all[b].at), a.to.Compare(b.to)) })
	ways = slices.DeleteFunc(ways, func(w way) bool { // a route into our VPC is a far table's
		return !w.to.IsValid() || slices.ContainsFunc(own, func(p netip.Prefix) bool { return prefixes.Covers(p, w.to) })
	})
	var targets []*show.Resource
	seen := map[*show.Resource]bool{nil: true}
	for _, w := range ways {
		if !seen[w.via] {
			seen[w.via], targets = true, append(targets, w.via)
		}
	}
	names, back := uniqueNames(targets, "tags.Name"), n.routesBack()

	named := make([]awsvpc.Way, len(ways))
	for i, w := range ways {
		named[i] = awsvpc.Way{Target: cmp.Or(names[w.via].V, w.label), Anonymous: w.via == nil, To: w.to, At: all[w].at, Subnets: all[w].subnets, RoutesBack: back[w.via]}
	}
	n.out.Network.Peers = awsvpc.Peers(named, own)
}

// routesBack returns, for each peering connection whose far VPC the plan manages in full view, what that routes through it.
func (n *awsNetwork) routesBack() map[*show.Resource]cluster.List[netip.Prefix] {
	back := map[*show.Resource]cluster.List[netip.Prefix]{}
	if slices.ContainsFunc(n.strays, func(s stray) bool { return s.label == "peering" }) {
		return back
	}
	tablesOf := map[*show.Resource][]*table{}
	for _, t := range slices.Concat(n.All(awsVPC), n.All(awsTable)) {
		vpc := t
		if t.Type != awsVPC {
			vpc = n.home(t)
		}
		tablesOf[vpc] = append(tablesOf[vpc], n.table(t))
	}
	inOurs := map[*table]bool{}
	for _, subnet := range n.subnets {
		for _, t := range n.associated[subnet].tables {
			inOurs[n.table(t)] = true
		}
	}
	for _, peering := range n.All(awsPeering) {
		far := n.farVPC(peering)
		if !far.Managed() {
			continue
		}
		list, certain := cluster.List[netip.Prefix]{Source: cluster.Source{Pos: peering.Pos(), Origin: cluster.Written}}, true
		for i, t := range slices.Concat(tablesOf[far], tablesOf[nil]) {
			certain = certain && t.doubts[netip.Prefix{}] == cluster.Pos{}
			for _, r := range t.routes {
				switch {
				case r.label != "peering" || r.via != nil && r.via != peering || inOurs[t]:
				case r.via == nil || !r.to.IsSet() || i >= len(tablesOf[far]):
					certain = false
				default:
					if len(list.Items) == 0 {
						list.Source = r.to.Source
					}
					field.AddNew(&list, r.to)
				}
			}
		}
		if certain {
			back[peering] = list
		}
	}
	return back
}

// readEndpointRoutes puts each gateway endpoint into its tables.
func (n *awsNetwork) readEndpointRoutes() {
	n.strayEndpoints = map[*show.Resource]cluster.Pos{}
	removed := map[[2]*show.Resource]bool{}
	for _, old := range n.Former(awsEndpointRoute) {
		removed[[2]*show.Resource{old.Get("vpc_endpoint_id").Link(awsEndpoint).One(), tablesAt(old.Get("route_table_id")).One()}] = true
	}
	attach := func(endpoint *show.Resource, id show.Attr, observed bool) {
		link := tablesAt(id)
		if !link.Exact() {
			n.strayEndpoints[endpoint] = id.Pos()
			return
		}
		for _, t := range link.Resources {
			if !observed || !removed[[2]*show.Resource{endpoint, t}] {
				n.table(t).endpoints = append(n.table(t).endpoints, cluster.At(endpoint, id.Pos()))
			}
		}
	}
	for _, e := range n.All(awsEndpoint) {
		if ids := e.Get("route_table_ids"); isGateway(e) && (ids.Given() || ids.Untold()) {
			attach(e, ids, !ids.Configured())
		}
	}
	for _, a := range n.All(awsEndpointRoute) {
		attach(a.Get("vpc_endpoint_id").Link(awsEndpoint).One(), a.Get("route_table_id"), false)
	}
}

func isGateway(endpoint *show.Resource) bool {
	kind := endpoint.Get("vpc_endpoint_type")
	return kind.Is("Gateway") || !kind.Given() && !kind.Untold()
}

func (n *awsNetwork) describeEndpoints(all uses, untold cluster.Pos) {
	endpoints, index := &n.out.Network.Endpoints, map[string]int{}
	alone := len(n.All(awsVPC)) <= 1
	for _, e := range n.All(awsEndpoint) {
		u, gateway := all[way{via: e}], isGateway(e)
		if !n.mayBeOurs(e) || !gateway && !e.Get("vpc_endpoint_type").Is("Interface") {
			continue
		}
		name := awsvpc.ServiceName(e.Get("service_name").Word())
		out := cluster.Endpoint{Pos: e.Pos(), Name: name, Type: cluster.At(cluster.InterfaceEndpoint, e.Get("vpc_endpoint_type").Pos())}
		for _, s := range e.Get("subnet_ids").Link(awsSubnet).Resources {
			if i, ours := n.index[s]; ours {
				field.Add(&out.Subnets, cluster.At(n.out.Network.Subnets[i].Name.V, e.Get("subnet_ids").Pos()))
			}
		}
		switch dns := e.Get("private_dns_enabled"); {
		case !name.IsSet(), n.home(e) == nil && !alone && u == nil && len(out.Subnets.Items) == 0:
			n.assume("The plan does not show the service or the VPC of %s; it is left out.", e)
			continue
		case gateway:
			out.Type.V = cluster.GatewayEndpoint
			doubt := n.strayEndpoints[e].Or(n.strayEndpoints[nil])
			if u == nil {
				u, doubt = uses{}.of(way{}, e.Get("route_table_ids").Pos()), doubt.Or(untold)
			}
			if doubt != (cluster.Pos{}) {
				u.doubt(doubt)
			}
			out.Subnets = u.subnets
		case dns.Is("false"):
			n.assume("%s has no private DNS; clients are taken to use its own name.", e)
		}
		// A service can have one of each type. With private DNS, its name leads to the interface.
		if i, twice := index[name.V]; !twice {
			index[name.V], *endpoints = len(*endpoints), append(*endpoints, out)
		} else if have := &(*endpoints)[i]; gateway && have.Type.V == cluster.GatewayEndpoint && !out.Subnets.Unknown && !have.Subnets.Unknown {
			have.Subnets.Items = slices.Concat(have.Subnets.Items, out.Subnets.Items)
		} else if gateway == (have.Type.V == cluster.GatewayEndpoint) && out.Subnets.Unknown || !gateway && e.Get("private_dns_enabled").Is("true") {
			*have = out
		}
	}
}
