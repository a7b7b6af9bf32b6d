package kops

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// The types of subnet.
const (
	public    = "Public"
	private   = "Private"
	utility   = "Utility"
	dualStack = "DualStack"
)

// nthOfVPC matches "/64#N", a part of the IPv6 block that AWS has yet to assign.
var nthOfVPC = regexp.MustCompile(`^/\d{1,3}#[0-9a-fA-F]+$`)

// A subnet is what kOps knows of one beyond the model.
type subnet struct {
	field
	name, zone string
	kind       cluster.Value[string]
	egress     cluster.Value[string]
	// unmanaged is the key by which kOps leaves the subnet's routes alone, if there is one.
	unmanaged cluster.Source
}

func (s subnet) isPrivate() bool { return s.kind.V == private || s.kind.V == dualStack }

func (m *manifest) readSubnets() {
	list := m.networking("subnets")
	if len(list.items()) == 0 {
		m.problems.Addf(list.pos, "v1alpha2 has them under spec, v1alpha3 under spec.networking", "the Cluster has no %s", list.path)
	}
	named := map[string]cluster.Pos{}
	for _, f := range list.items() {
		out := cluster.Subnet{Pos: f.pos, Name: f.get("name").word(), Zone: f.get("zone").word()}
		if f.node.Kind != document.Mapping || !claimName(named, f.get("name"), "subnet") {
			continue
		}
		s := subnet{field: f, name: out.Name.V, zone: out.Zone.V, egress: f.get("egress").word(), unmanaged: f.get("id").word().Source}
		s.kind = f.get("type").choice(public, private, utility, dualStack)
		if !f.get("type").given() {
			m.problems.Addf(f.pos, "set type to Public, Private, Utility or DualStack", "subnet %q has no type", s.name)
		}
		if strings.EqualFold(s.egress.V, "External") {
			s.unmanaged = s.egress.Source
		}
		hasIPv4, hasIPv6 := m.number(s, &out)
		m.route(s, &out, hasIPv4, hasIPv6)
		m.subnets = append(m.subnets, s)
		m.out.Network.Subnets = append(m.out.Network.Subnets, out)
	}
	m.readAdditionalRoutes()
	if proxy := m.networking("egressProxy"); proxy.given() {
		m.assume("The egress proxy at %s is not modelled: flows are judged as if they went directly.", proxy.pos)
	}
}

// claimName reports whether the name is given, and new.
func claimName(named map[string]cluster.Pos, f field, what string) bool {
	name := f.word()
	first, seen := named[name.V]
	switch {
	case !f.given():
		f.problems.Addf(f.pos, "", "the %s has no name", what)
	case seen:
		f.problems.Addf(f.pos, "rename one, or leave it out", "%s %q is given twice, first at %s", what, name.V, first)
	case name.IsSet():
		named[name.V] = name.Pos
		return true
	}
	return false
}

// number gives the subnet its ranges, and reports the families that it has.
func (m *manifest) number(s subnet, out *cluster.Subnet) (hasIPv4, hasIPv6 bool) {
	cidr, cidr6 := s.get("cidr"), s.get("ipv6CIDR")
	var range6 cluster.Value[netip.Prefix]
	if !nthOfVPC.MatchString(cidr6.word().V) {
		range6 = cidr6.prefix()
	}
	out.CIDRs = listOf(cidr.prefix(), range6)

	// An existing subnet's ranges are looked up, and a new one's IPv4 range is carved from the network's.
	hasIPv6 = cidr6.given() || m.ipv6() && (s.get("id").given() || !m.on(cluster.AWS))
	hasIPv4 = cidr.given() || !m.ipv6() || !hasIPv6 || s.kind.V != private
	var unnumbered []cluster.Value[cluster.Family]
	if hasIPv4 && !cidr.given() {
		unnumbered = append(unnumbered, cluster.DefaultAt(cluster.IPv4, cidr.pos))
	}
	if hasIPv6 && !range6.IsSet() {
		unnumbered = append(unnumbered, cluster.DefaultAt(cluster.IPv6, cidr6.pos))
	}
	out.Unnumbered = listOf(unnumbered...)
	return hasIPv4, hasIPv6
}

// route gives the subnet the default routes that kOps creates for it.
func (m *manifest) route(s subnet, out *cluster.Subnet, hasIPv4, hasIPv6 bool) {
	if s.unmanaged.IsSet() || !m.out.Network.Provider.V.IsCloud() {
		out.Egress = unknown[cluster.Egress](s.unmanaged.Pos.Or(s.kind.Pos))
		out.Egress6 = out.Egress
		return
	}
	byType := func(kind cluster.EgressKind) cluster.Value[cluster.Egress] {
		return following(s.kind.Source, cluster.Egress{Kind: kind})
	}
	out.Egress, out.Egress6 = byType(cluster.InternetGateway), byType(cluster.InternetGateway)
	if s.isPrivate() {
		out.Egress, out.Egress6 = byType(cluster.NATGateway), byType(cluster.NoEgress)
		switch {
		case hasPrefix(s.egress.V, "nat-", "eipalloc-"):
			out.Egress.Source = s.egress.Source
		case hasPrefix(s.egress.V, "tgw-", "i-"):
			out.Egress = unknown[cluster.Egress](s.egress.Pos)
		case s.egress.IsSet():
			egress := s.get("egress")
			egress.fail(egress.node.Mismatch("External, or an ID that starts with nat-, eipalloc-, i- or tgw-"))
		}
		if m.ipv6() && m.on(cluster.AWS) {
			out.Egress6 = byType(cluster.EgressOnly)
		} else if m.ipv6() {
			out.Egress6 = unknown[cluster.Egress](s.kind.Pos)
		}
	}
	if !hasIPv4 {
		out.Egress = byType(cluster.NoEgress)
	}
	if !hasIPv6 {
		out.Egress6 = byType(cluster.NoEgress)
	}
	if m.ipv6() && m.on(cluster.AWS) && hasIPv6 {
		out.NAT64 = cluster.DefaultAt(s.kind.V != utility, s.kind.Pos)
		out.DNS64 = cluster.DefaultAt(!hasIPv4, s.pos)
	}
}

func hasPrefix(text string, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(strings.ToLower(text), start) })
}

// readAdditionalRoutes makes a peer of each target that leads to another network.
func (m *manifest) readAdditionalRoutes() {
	peers := &m.out.Network.Peers
	for _, s := range m.subnets {
		for _, route := range s.get("additionalRoutes").items() {
			cidr, target := route.get("cidr").prefix(), route.get("target").word()
			if !cidr.IsSet() || !hasPrefix(target.V, "pcx-", "tgw-") {
				m.assume("The additional route at %s is not modelled: only those to a peering connection or transit gateway are.", route.pos)
				continue
			}
			i := slices.IndexFunc(*peers, func(p cluster.Peer) bool { return p.Name.V == target.V })
			if i < 0 {
				i, *peers = len(*peers), append(*peers, cluster.Peer{Pos: route.pos, Name: target})
			}
			peer := &(*peers)[i]
			addNew(&peer.CIDRs, cidr)
			// The private subnets of a zone share one route table.
			for _, other := range m.subnets {
				if other.name == s.name || other.zone == s.zone && other.isPrivate() && !other.unmanaged.IsSet() {
					addNew(&peer.Subnets, cluster.At(other.name, route.pos))
				}
			}
		}
	}
}

func addNew[T comparable](list *cluster.List[T], v cluster.Value[T]) {
	if !slices.Contains(list.Values(), v.V) {
		*list = listOf(append(list.Items, v)...)
	}
}
