package kops

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// kOps's defaults.
var (
	defaultNetworks = map[string]netip.Prefix{
		"aws":   netip.MustParsePrefix("172.20.0.0/16"),
		"azure": netip.MustParsePrefix("10.0.0.0/16"),
	}
	defaultNonMasquerade = netip.MustParsePrefix("100.64.0.0/10")
	defaultServices      = map[cluster.Family]netip.Prefix{
		cluster.IPv4: netip.MustParsePrefix("100.64.0.0/13"),
		cluster.IPv6: netip.MustParsePrefix("fd00:5e4f:ce::/108"),
	}
	aliasSpace = netip.MustParsePrefix("10.0.0.0/8")
)

// ranges are the Cluster's address ranges, after kOps's defaults.
type ranges struct {
	network, nonMasquerade, pods, services cluster.Value[netip.Prefix]
	// family is the pods' only one: kOps has no dual-stack mode.
	family cluster.Value[cluster.Family]
}

func (m *manifest) ipv6() bool { return m.ranges.family.V == cluster.IPv6 }

func (m *manifest) readRanges(p provider) {
	r := &m.ranges
	network := m.networking("networkCIDR")
	m.readNetwork(network)

	nonMasquerade := m.networking("nonMasqueradeCIDR")
	def := defaultNonMasquerade
	if p.name == amazonVPC && !network.Given() && r.network.IsSet() {
		def = r.network.V
	}
	r.nonMasquerade = field.OrDefault(nonMasquerade.Prefix(), def, nonMasquerade.Pos)
	r.family = field.Following(r.nonMasquerade.Source, cluster.FamilyOf(r.nonMasquerade.V.Addr()))

	r.pods = m.spec.Get("kubeControllerManager.clusterCIDR").Or(m.networking("podCIDR")).Prefix()
	r.services = m.networking("serviceClusterIPRange").Prefix()
	if m.usesAliases(p) {
		m.assumeAliasRanges(p.Pos)
	}
	if upperHalf, ok := prefixes.Nth(r.nonMasquerade.V, r.nonMasquerade.V.Bits()+1, 1); ok && !m.ipv6() {
		r.pods = field.OrDefault(r.pods, upperHalf, r.nonMasquerade.Pos)
	}
	r.services = field.OrDefault(r.services, defaultServices[r.family.V], r.nonMasquerade.Pos)
}

func (m *manifest) readNetwork(network field.Field) {
	if m.on(cluster.GCP) {
		return // a network there is only its subnets
	}
	r := &m.ranges
	r.network, m.out.Network.ID = network.Prefix(), m.networking("networkID").Word()
	additional := m.networking("additionalNetworkCIDRs").Prefixes()
	if id := m.networking("networkID"); id.Given() && !network.Given() {
		m.assume("The range of the existing network at %s is not in the manifest; where nothing else gives it, it is taken to be that of its subnets.", id.Pos)
		return
	}
	if def, ok := defaultNetworks[m.cloud.V]; ok && m.holdsSubnets(append(additional.Values(), def)) {
		r.network = field.OrDefault(r.network, def, m.cloud.Pos)
	}
	m.out.Network.CIDRs = field.ListOf(append([]cluster.Value[netip.Prefix]{r.network}, additional.Items...)...)
}

// holdsSubnets reports whether kOps would accept the ranges. If not, this is an excerpt that leaves the network's out.
func (m *manifest) holdsSubnets(ranges []netip.Prefix) bool {
	subnets := m.networking("subnets").Items()
	return len(subnets) > 0 && !slices.ContainsFunc(subnets, func(s field.Field) bool {
		cidr := s.Get("cidr").Prefix()
		return cidr.IsSet() && !prefixes.Overlap(ranges, cidr.V)
	})
}

func (m *manifest) usesAliases(p provider) bool {
	return m.on(cluster.GCP) && (p.name == gceAliases || p.name == kindnet) && !m.ipv6()
}

// assumeAliasRanges stands in for the blocks that kOps would pick among those free in the project.
func (m *manifest) assumeAliasRanges(pos cluster.Pos) {
	const podBits, serviceBits = 14, 16
	r := &m.ranges
	if r.pods.IsSet() && r.services.IsSet() {
		return
	}
	m.assume("kOps picks the pod and service ranges among those free in %s; the ones shown stand in for them.", aliasSpace)
	r.nonMasquerade = cluster.DefaultAt(aliasSpace, pos)
	written := field.ListOf(r.pods, r.services)
	for _, s := range m.networking("subnets").Items() {
		written = field.ListOf(append(written.Items, s.Get("cidr").Prefix())...)
	}
	taken := written.Values()
	pick := func(v *cluster.Value[netip.Prefix], bits int) {
		if free, ok := prefixes.Free([]netip.Prefix{aliasSpace}, taken, bits); ok && !v.IsSet() {
			*v = field.Following(cluster.Source{Pos: pos, Origin: cluster.Assumed}, free)
			taken = append(taken, free)
		}
	}
	pick(&r.pods, podBits)
	pick(&r.services, serviceBits)
}

func (m *manifest) readServices() {
	const dnsOffset = 10
	services := m.ranges.services
	out := &m.out.Services
	out.Pos = services.Pos
	out.CIDRs = field.ListOf(services)

	dns := m.spec.Get("kubeDNS.serverIP").Addr()
	if tenth, ok := prefixes.Nth(services.V, services.V.Addr().BitLen(), dnsOffset); ok {
		dns = field.OrDefault(dns, tenth.Addr(), services.Pos)
	}
	out.DNS = field.ListOf(dns)

	if local := m.spec.Get("kubeDNS.nodeLocalDNS"); local.Get("enabled").Bool().V {
		def := netip.MustParseAddr(cluster.Pick(m.ranges.family.V, "169.254.20.10", "fd00:90de:d95::1"))
		dns = field.OrDefault(local.Get("localIP").Addr(), def, local.Pos)
		out.NodeLocalDNS = field.ListOf(dns)
	}
	if dns.IsSet() {
		m.everyPool.ClusterDNS = field.ListOf(cluster.DefaultAt(dns.V, dns.Pos))
	}
}
