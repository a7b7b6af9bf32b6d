package terraform

import (
	"maps"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// A way is a destination behind a peer, or a gateway endpoint.
type way struct {
	via   *show.Resource
	label string
	to    netip.Prefix
}

// A summary is what a subnet's table, or any of its possible tables, does.
type summary struct {
	defaults [2]cluster.Value[route] // by family; unset if there is none
	nat64    cluster.Value[bool]
	// ways are Unknown where only some of the possible tables have them.
	ways map[way]cluster.Source
	at   cluster.Pos
}

var nat64Range = netip.MustParsePrefix("64:ff9b::/96")

func unknownSummary(at cluster.Pos) *summary {
	return &summary{defaults: [2]cluster.Value[route]{field.Unknown[route](at), field.Unknown[route](at)}, nat64: field.Unknown[bool](at), at: at}
}

// routesOf follows a subnet to its table, which is the VPC's main one unless it has an association.
func (n *awsNetwork) routesOf(subnet *show.Resource) *summary {
	choice, own := n.associated[subnet]
	switch {
	case own:
	case n.hidden != cluster.Pos{}:
		choice.at = n.hidden
	case subnet.Managed():
		choice = n.associated[n.home(subnet)]
	}
	if len(choice.tables) == 0 {
		return unknownSummary(choice.at.Or(subnet.Pos()))
	}
	key := keyOf(choice.tables)
	if n.summaries[key] == nil {
		s := n.summarize(choice.tables[0])
		for _, other := range choice.tables[1:] {
			s.agree(n.summarize(other), choice.at)
		}
		n.summaries[key] = s
	}
	return n.summaries[key]
}

func (n *awsNetwork) summarize(resource *show.Resource) *summary {
	t := n.table(resource)
	resource = n.canonical(resource)
	s := &summary{ways: map[way]cluster.Source{}, at: resource.Pos()}
	// Without a route of its own, a destination has none only if nothing might add one.
	var anything [2]cluster.Pos
	for i := range anything {
		if anything[i] = t.doubts[netip.Prefix{}].Or(n.anyTable.doubts[netip.Prefix{}]); resource.Outside {
			anything[i] = resource.Pos()
		}
	}
	for _, r := range t.routes {
		family := cluster.Pick(cluster.FamilyOf(r.to.V.Addr()), 0, 1)
		switch {
		case !r.to.IsSet():
			anything = [2]cluster.Pos{r.at, r.at}
			if r.hop != hopUnknown {
				n.assume("The destination of the route at %s is not known; it is left out.", r.at)
			}
		case r.to.V.Bits() == 0:
			s.defaults[family] = cluster.At(r, r.at)
		case r.to.V == nat64Range && r.hop == hopNAT:
			s.nat64 = cluster.At(true, r.at)
		case r.hop == hopPeer:
			s.ways[way{r.via, r.label, r.to.V}] = r.to.Source
		default:
			anything[family] = r.at
			n.assume("The route to %s at %s is not modelled: only default routes and those to peers are.", r.to.V, r.to.Pos)
		}
	}
	n.blind = n.blind.Or(anything[0])
	for _, e := range t.endpoints {
		s.ways[way{via: e.V}] = e.Source
	}
	doubt := func(to netip.Prefix, family int) cluster.Pos {
		return t.doubts[to].Or(n.anyTable.doubts[to]).Or(anything[family])
	}
	for i, f := range cluster.Families() {
		if at := doubt(f.Everything(), i); !s.defaults[i].IsSet() && at != (cluster.Pos{}) {
			s.defaults[i] = field.Unknown[route](at)
		}
	}
	if at := doubt(nat64Range, 1); !s.nat64.IsSet() && at != (cluster.Pos{}) {
		s.nat64 = field.Unknown[bool](at)
	}
	return s
}

// agree keeps what holds whichever of the two tables is used.
func (s *summary) agree(other *summary, at cluster.Pos) {
	for i, d := range s.defaults {
		if o := other.defaults[i]; d.IsSet() != o.IsSet() || d.Unknown != o.Unknown || d.V.hop != o.V.hop {
			s.defaults[i] = field.Unknown[route](at)
		} else if d.V.via != o.V.via {
			s.defaults[i].V.via = nil
		}
	}
	if s.nat64.V != other.nat64.V || other.nat64.Unknown {
		s.nat64 = field.Unknown[bool](at)
	}
	either := maps.Clone(s.ways)
	maps.Copy(either, other.ways)
	for w := range either {
		if !s.ways[w].Known() || !other.ways[w].Known() {
			s.ways[w] = cluster.UnknownAt(at)
		}
	}
}

func (n *awsNetwork) wayOut(s *summary, f cluster.Family) cluster.Value[cluster.Egress] {
	d := s.defaults[cluster.Pick(f, 0, 1)]
	switch {
	case !d.IsSet():
		return egressAt(cluster.NoEgress, s.at)
	case d.Unknown:
	case d.V.hop == hopInternet:
		return egressAt(cluster.InternetGateway, d.Pos)
	case d.V.hop == hopEgressOnly && f == cluster.IPv6:
		return egressAt(cluster.EgressOnly, d.Pos)
	case d.V.hop == hopNAT && f == cluster.IPv4:
		return n.throughNAT(d.V)
	case d.V.hop == hopPeer:
		n.assume("The default route at %s leads to another network, and the plan does not say whether that lets traffic out.", d.Pos)
	}
	return unknownEgress(d.Pos)
}

// throughNAT looks at the gateway itself, which reaches the internet only as its own subnet does.
func (n *awsNetwork) throughNAT(r route) cluster.Value[cluster.Egress] {
	if kind := r.via.Get("connectivity_type"); kind.Is("private") {
		return unknownEgress(kind.Pos())
	}
	id := r.via.Get("subnet_id")
	onward := field.Unknown[route](r.at)
	if subnet := id.Link(awsSubnet).One(); subnet != nil {
		onward = n.routesOf(subnet).defaults[0]
	}
	switch {
	case onward.V.hop == hopInternet:
	case !onward.IsSet(), onward.V.hop == hopNAT && onward.V.via == r.via:
		n.assume("%s stands in a subnet without a route to an internet gateway, so the subnets behind it have no way out.", r.via)
		return egressAt(cluster.NoEgress, id.Pos())
	default:
		n.assume("A NAT gateway whose own way out the plan does not show is taken to reach the internet.")
	}
	return egressAt(cluster.NATGateway, r.at)
}
