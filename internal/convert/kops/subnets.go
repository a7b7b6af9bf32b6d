package kops

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// The types of subnet.
const (
	public    = "Public"
	private   = "Private"
	utility   = "Utility"
	dualStack = "DualStack"
)

// external is the egress of a subnet whose routes kOps leaves alone.
const external = "External"

// nthOfVPC matches "/64#N", a part of the IPv6 block that AWS has yet to assign.
var nthOfVPC = regexp.MustCompile(`^/\d{1,3}#[0-9a-fA-F]+$`)

// A subnet is what kOps knows of one beyond the model.
type subnet struct {
	field.Field
	name, zone string
	kind       cluster.Value[string]
	egress     cluster.Value[string]
	// unmanaged is the key by which kOps leaves the subnet's routes alone, if there is one.
	unmanaged cluster.Source
}

func (s subnet) isPrivate() bool { return s.kind.V == private || s.kind.V == dualStack }

func (m *manifest) readSubnets() {
	list := m.networking("subnets")
	if len(list.Items()) == 0 && !m.mayOmit(list) {
		m.problems.Addf(list.Pos, "v1alpha2 has them under spec, v1alpha3 under spec.networking", "the Cluster has no %s", list.Path)
	}
	named := map[string]cluster.Pos{}
	for _, f := range list.Items() {
		out := cluster.Subnet{Pos: f.Pos, Name: f.Get("name").Word(), Zone: f.Get("zone").Word(), ID: f.Get("id").Word()}
		if f.Node.Kind != document.Mapping || !m.claimName(named, f.Get("name"), "subnet") {
			continue
		}
		s := subnet{Field: f, name: out.Name.V, zone: out.Zone.V, egress: f.Get("egress").Word(), unmanaged: out.ID.Source}
		s.kind = f.Get("type").Choice(public, private, utility, dualStack)
		if !f.Get("type").Given() {
			m.problems.Addf(f.Pos, "set type to Public, Private, Utility or DualStack", "subnet %q has no type", s.name)
		}
		if strings.EqualFold(s.egress.V, external) {
			s.unmanaged = s.egress.Source
		}
		hasIPv4, hasIPv6 := m.number(s, &out)
		m.route(s, &out, hasIPv4, hasIPv6)
		m.subnets = append(m.subnets, s)
		m.out.Network.Subnets = append(m.out.Network.Subnets, out)
	}
	m.readAdditionalRoutes()
	m.lowerUnknowns()
	if proxy := m.networking("egressProxy"); proxy.Given() {
		m.assume("The egress proxy at %s is not modelled: flows are judged as if they went directly.", proxy.Pos)
	}
}

// claimName reports whether the name is given, and new.
func (m *manifest) claimName(named map[string]cluster.Pos, f field.Field, what string) bool {
	name := f.Word()
	first, seen := named[name.V]
	switch {
	case !f.Given():
		m.problems.Addf(f.Pos, "", "the %s has no name", what)
	case seen:
		m.problems.Addf(f.Pos, "rename one, or leave it out", "%s %q is given twice, first at %s", what, name.V, first)
	case name.IsSet():
		named[name.V] = name.Pos
		return true
	}
	return false
}

// number gives the subnet its ranges, and reports the families that it has.
func (m *manifest) number(s subnet, out *cluster.Subnet) (hasIPv4, hasIPv6 bool) {
	cidr, cidr6 := s.Get("cidr"), s.Get("ipv6CIDR")
	var range6 cluster.Value[netip.Prefix]
	if !nthOfVPC.MatchString(cidr6.Word().V) {
		range6 = cidr6.Prefix()
	}
	out.CIDRs = field.ListOf(cidr.Prefix(), range6)

	// An existing subnet's ranges are looked up, and a new one's IPv4 range is carved from the network's.
	hasIPv6 = cidr6.Given() || m.ipv6() && (s.Get("id").Given() || !m.on(cluster.AWS))
	hasIPv4 = cidr.Given() || !m.ipv6() || !hasIPv6 || s.kind.V != private
	var unnumbered []cluster.Value[cluster.Family]
	if hasIPv4 && !cidr.Given() {
		unnumbered = append(unnumbered, cluster.DefaultAt(cluster.IPv4, cidr.Pos))
	}
	if hasIPv6 && !range6.IsSet() {
		unnumbered = append(unnumbered, cluster.DefaultAt(cluster.IPv6, cidr6.Pos))
	}
	out.Unnumbered = field.ListOf(unnumbered...)
	return hasIPv4, hasIPv6
}

// route gives the subnet the default routes that kOps creates for it.
func (m *manifest) route(s subnet, out *cluster.Subnet, hasIPv4, hasIPv6 bool) {
	if s.unmanaged.IsSet() || !m.out.Network.Provider.V.IsCloud() {
		out.Egress = field.Unknown[cluster.Egress](s.unmanaged.Pos.Or(s.kind.Pos))
		out.Egress6 = out.Egress
		return
	}
	byType := func(kind cluster.EgressKind) cluster.Value[cluster.Egress] {
		return field.Following(s.kind.Source, cluster.Egress{Kind: kind})
	}
	out.Egress, out.Egress6 = byType(cluster.InternetGateway), byType(cluster.InternetGateway)
	if s.isPrivate() {
		out.Egress, out.Egress6 = byType(cluster.NATGateway), byType(cluster.NoEgress)
		switch {
		case hasPrefix(s.egress.V, "nat-", "eipalloc-"):
			out.Egress.Source = s.egress.Source
		case hasPrefix(s.egress.V, "tgw-", "i-"):
			out.Egress = field.Unknown[cluster.Egress](s.egress.Pos)
		case s.egress.IsSet():
			egress := s.Get("egress")
			egress.Fail(egress.Node.Mismatch("External, or an ID that starts with nat-, eipalloc-, i- or tgw-"))
		}
		if m.ipv6() && m.on(cluster.AWS) {
			out.Egress6 = byType(cluster.EgressOnly)
		} else if m.ipv6() {
			out.Egress6 = field.Unknown[cluster.Egress](s.kind.Pos)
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
		out.DNS64 = cluster.DefaultAt(!hasIPv4, s.Pos)
		if hasPrefix(s.egress.V, "tgw-", "i-") {
			m.assume("What lies beyond the egress at %s is taken to do NAT64.", s.egress.Pos)
		}
	}
}

func hasPrefix(text string, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(strings.ToLower(text), start) })
}

// lowerUnknowns puts the routes that the manifest cannot tell beneath the other files, which may know them.
func (m *manifest) lowerUnknowns() {
	for i := range m.out.Network.Subnets {
		s := &m.out.Network.Subnets[i]
		beneath := cluster.Subnet{Pos: s.Pos, Name: s.Name}
		if s.Egress.Unknown {
			beneath.Egress, s.Egress = s.Egress, beneath.Egress
		}
		if s.Egress6.Unknown {
			beneath.Egress6, s.Egress6 = s.Egress6, beneath.Egress6
		}
		m.fallback.Network.Subnets = append(m.fallback.Network.Subnets, beneath)
	}
}
