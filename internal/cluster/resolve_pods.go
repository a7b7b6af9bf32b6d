package cluster

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Has reports whether the pods have addresses of the family.
func (p *Pods) Has(f Family) bool { return slices.Contains(p.Families.Values(), f) }

// Tunnels reports whether any of the pods' traffic is encapsulated.
func (p *Pods) Tunnels() bool {
	return p.Addresses.V == NodeBlocks && slices.ContainsFunc(p.Families.Values(), func(f Family) bool {
		routing := p.Routing.Of(f).V
		return routing == Tunnelled || routing == CrossSubnet
	})
}

// HasIPv4Egress reports whether the pods are IPv6-only and reach IPv4 as their node.
func (p *Pods) HasIPv4Egress() bool { return p.IPv4Egress.V && !p.Has(IPv4) }

// pods lays the pool's own values over the cluster's, then the options, then fills in the profile's.
func (r *resolver) pods(pool *Pool) {
	own := pool.Pods
	pool.Pods = Pods{}
	overlay(&pool.Pods, r.Pods)
	overlay(&pool.Pods, own)
	p := &pool.Pods
	p.Pos = p.Pos.Or(r.Pos)
	p.Dataplane.orDefault(Plumbline, p.Pos)
	profile, at := p.Dataplane.V.Profile(), p.Dataplane.Pos

	options := optionReader{options: p.Options, problems: &r.problems}
	if profile.options != nil {
		profile.options(&options, pool)
	}
	r.native = append(r.native, options.native)
	if profile.assumption != "" {
		r.assume("%s", profile.assumption)
	}

	if profile.opaque {
		if !p.CIDRs.IsSet() && p.Addresses.V != AWSENI {
			p.Addresses = Value[AddressSource]{}
		}
		for _, s := range []*Source{&p.Addresses.Source, &p.Routing.IPv4.Source, &p.Routing.IPv6.Source, &p.Hairpin.Source} {
			s.orUnknown(at)
		}
	}
	if r.Orchestrator.V == Nomad && profile.nomadAddresses != "" {
		p.Addresses.orDefault(profile.nomadAddresses, r.Orchestrator.Pos)
	}
	p.Addresses.orDefault(profile.addresses, at)
	// Ranges that are a foreign file's default, or are meant for the other pools, are not these pods'.
	ownChoice := own.Addresses.IsSet() || own.Dataplane.IsSet()
	if p.Addresses.V == AWSENI && (p.CIDRs.Origin == Default || p.CIDRs.Unknown || ownChoice && !own.CIDRs.IsSet()) {
		p.CIDRs = List[netip.Prefix]{}
	}
	if p.Addresses.V.Cloud() == "" && p.Addresses.Known() && (r.Orchestrator.V == Nomad || profile.addresses == NodeLocal) {
		if p.CIDRs.Unknown && p.CIDRs.Origin == Default { // no file speaks of them
			p.CIDRs = List[netip.Prefix]{}
		}
		p.CIDRs.orDefault(p.Pos, netip.MustParsePrefix("172.26.64.0/20"))
	}
	for _, ranges := range []List[netip.Prefix]{p.CIDRs, r.Services.CIDRs} {
		if len(ranges.Items) > 0 {
			p.Families.orDefault(ranges.Pos, FamiliesOf(ranges.Values())...)
		}
	}
	if p.CIDRs.Unknown && p.Addresses.Known() {
		r.numberPods(p)
	}
	for _, f := range Families() {
		p.BlockSize.Of(f).orDefault(Pick(f, profile.blockSize4, 64), at)
		p.Routing.Of(f).orDefault(profile.routing, at)
	}
	p.Tunnel.orDefault(profile.tunnel, at)
	if p.Addresses.V == AWSENI {
		p.Link.orDefault(Routed, p.Addresses.Pos)
	}
	p.Link.orDefault(profile.link, at)
	p.MTU.orDefault(0, p.Pos) // the plan works it out from the node's link
	p.Hairpin.orDefault(!profile.noHairpin, at)
	p.NetworkPolicy.orDefault(false, at)
	p.IPv4Egress.orDefault(profile.ipv4Egress, at)
	p.JobHairpin.orDefault(false, at)
	p.OpenFirewall.orDefault(true, at)
}

// numberPods gives pods stand-in ranges, the same in every pool that lacks its own.
func (r *resolver) numberPods(p *Pods) {
	src := Source{Pos: p.CIDRs.Pos, Origin: Assumed}
	if !p.Families.IsSet() {
		p.Families.orDefault(src.Pos, IPv4)
		r.assume("Nothing gives the pods' families; they are taken to be IPv4 alone.")
	}
	p.CIDRs = List[netip.Prefix]{Source: src}
	for _, f := range p.Families.Values() {
		if !f.Range(r.standIns).IsValid() {
			if free, ok := prefixes.Free(f.Ranges(spareRanges()), append(r.OwnRanges(), r.Pods.CIDRs.Values()...), Pick(f, 16, 48)); ok {
				r.standIns = append(r.standIns, free)
				r.assume("Nothing gives the pods' %s range; %s stands in for it.", f.Title(), free)
			}
		}
		if standIn := f.Range(r.standIns); standIn.IsValid() {
			p.CIDRs.Items = append(p.CIDRs.Items, Value[netip.Prefix]{standIn, src})
		}
	}
}

// HasCloudAddresses reports whether any pods of the description take addresses that only one cloud has.
func HasCloudAddresses(d Description) bool {
	r := newResolver(d)
	return slices.ContainsFunc(r.Nodes, func(p Pool) bool { return p.Pods.Addresses.V.Cloud() != "" })
}

// podRanges lists the ranges that pods share across nodes, each once.
func (r *resolver) podRanges() []Value[netip.Prefix] {
	var out []Value[netip.Prefix]
	seen := map[netip.Prefix]bool{}
	for i := range r.Nodes {
		pods := &r.Nodes[i].Pods
		for _, p := range pods.CIDRs.Items {
			if pods.Addresses.V.HasBlocks() && !seen[p.V] {
				seen[p.V], out = true, append(out, p)
			}
		}
	}
	return out
}

func (r *resolver) masquerade(pool *Pool, podRanges, native []Value[netip.Prefix]) {
	p := &pool.Pods
	m, profile := &p.Masquerade, p.Dataplane.V.Profile()
	at := m.Pos.Or(m.All.Pos).Or(p.Dataplane.Pos)
	for _, f := range Families() {
		on := m.Of(f)
		switch {
		case on.IsSet():
		case m.All.IsSet() && (!m.All.V || f == IPv4):
			*on = m.All
		case profile.opaque:
			on.orUnknown(at)
		default:
			on.orDefault(f == IPv4 || r.masqueradesIPv6(pool, profile), at)
		}
	}
	m.Except.orDefault(at, profile.except...)
	m.LinkLocal.orDefault(!profile.sparesLinkLocal, at)

	spared := podRanges
	network := r.Network.CIDRs
	switch {
	case profile.sparesNothing:
		spared = nil
	case p.Addresses.V == NodeLocal:
		spared = p.CIDRs.Items
	case p.Addresses.V == AWSENI && profile.sparesFirstCIDR:
		spared = primaryRanges(network, native)
	case p.Addresses.V == AWSENI, p.Addresses.V == GCPAlias && profile.sparesNetwork:
		spared = slices.Concat(podRanges, network.Items)
	}
	m.Spared = List[netip.Prefix]{slices.Concat(native, spared), Source{Pos: p.Dataplane.Pos, Origin: Default}}
}

// primaryRanges returns the VPC's first range in each family for which no native range is set.
// Ranges that were only gathered from the subnets don't tell which is first, so all of those count.
func primaryRanges(network List[netip.Prefix], native []Value[netip.Prefix]) []Value[netip.Prefix] {
	var out []Value[netip.Prefix]
	done := FamiliesOf(List[netip.Prefix]{Items: native}.Values())
	for _, p := range network.Items {
		if f := FamilyOf(p.V.Addr()); !slices.Contains(done, f) {
			out = append(out, p)
			if p.Origin == Written {
				done = append(done, f)
			}
		}
	}
	return out
}

func (r *resolver) masqueradesIPv6(pool *Pool, profile Profile) bool {
	if profile.ipv6Masquerade != ipv6IfPrivate {
		return profile.ipv6Masquerade == ipv6On
	}
	ranges := pool.Pods.CIDRs.Values()
	if pool.Pods.Addresses.V == AWSENI {
		for _, name := range pool.Subnets.Items {
			ranges = append(ranges, r.PodSubnet(pool, r.Subnet(name.V)).CIDRs.Values()...)
		}
	}
	return prefixes.Overlap(ranges, netip.MustParsePrefix("fc00::/7"))
}

// AppliedAsIs reports whether Plumbline can set nodes up as the spec says, and need not imitate something else.
func (p *Pods) AppliedAsIs() bool {
	return p.Dataplane.V.Profile().Ours && (!p.Tunnels() || p.Tunnel.V == VXLAN)
}
