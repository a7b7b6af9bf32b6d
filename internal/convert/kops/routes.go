package kops

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func (m *manifest) readAdditionalRoutes() {
	for _, s := range m.subnets {
		for _, route := range s.Get("additionalRoutes").Items() {
			switch {
			case !route.Get("cidr").Given() || !route.Get("target").Given():
				m.problems.Addf(route.Pos, "write it like {cidr: 10.1.0.0/16, target: pcx-0123}", "%s needs a cidr and a target", route.Path)
			case s.unmanaged.IsSet() || !m.on(cluster.AWS) && m.cloud.IsSet():
				m.ignore(route.Pos, "kOps adds routes only to the tables that it makes on AWS, and subnet %q has none", s.name)
			default:
				m.additionalRoute(s, route)
			}
		}
	}
}

// additionalRoute makes a peer of a target that leads to another network, and a way out of a default route.
func (m *manifest) additionalRoute(s subnet, route field.Field) {
	cidr, target := route.Get("cidr").Prefix(), route.Get("target").Word()
	if !cidr.IsSet() || !target.IsSet() {
		return
	}
	if !hasPrefix(target.V, "pcx-", "tgw-", "i-", "nat-", "igw-", "eigw-") {
		f := route.Get("target")
		f.Fail(f.Node.Mismatch("an ID that starts with pcx-, tgw-, i-, nat-, igw- or eigw-"))
		return
	}
	family := cluster.FamilyOf(cidr.V.Addr())
	for i, other := range m.subnets {
		// The private subnets of a zone share one route table.
		if other.name != s.name && (other.zone != s.zone || !other.isPrivate() || other.unmanaged.IsSet()) {
			continue
		}
		switch out := &m.out.Network.Subnets[i]; {
		case cidr.V.Bits() == 0:
			*cluster.Pick(family, &out.Egress, &out.Egress6) = wayOut(target, family)
		case cidr.V == prefixes.Must("64:ff9b::/96")[0]:
			out.NAT64 = cluster.At(true, route.Pos)
		case hasPrefix(target.V, "pcx-", "tgw-", "i-"):
			peer := m.peer(target, route.Pos)
			field.AddNew(&peer.CIDRs, cidr)
			field.AddNew(&peer.Subnets, cluster.At(other.name, route.Pos))
		default:
			m.assume("The additional route at %s is not modelled: %s is taken to go the subnet's usual way out.", route.Pos, cidr.V)
		}
	}
}

func wayOut(target cluster.Value[string], f cluster.Family) cluster.Value[cluster.Egress] {
	switch {
	case hasPrefix(target.V, "igw-"):
		return field.Following(target.Source, cluster.Egress{Kind: cluster.InternetGateway})
	case hasPrefix(target.V, cluster.Pick(f, "nat-", "eigw-")):
		return field.Following(target.Source, cluster.Egress{Kind: cluster.Pick(f, cluster.NATGateway, cluster.EgressOnly)})
	default:
		return field.Unknown[cluster.Egress](target.Pos)
	}
}

func (m *manifest) peer(name cluster.Value[string], pos cluster.Pos) *cluster.Peer {
	peers := &m.out.Network.Peers
	i := slices.IndexFunc(*peers, func(p cluster.Peer) bool { return p.Name.V == name.V })
	if i < 0 {
		i, *peers = len(*peers), append(*peers, cluster.Peer{Pos: pos, Name: name})
	}
	return &(*peers)[i]
}
