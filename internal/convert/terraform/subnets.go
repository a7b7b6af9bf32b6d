package terraform

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/awsvpc"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// unknownSubnet names the stand-in for subnets that a plan does not identify.
const unknownSubnet = "unknown-subnet"

func unknownEgress(at cluster.Pos) cluster.Value[cluster.Egress] {
	return field.Unknown[cluster.Egress](at)
}

func egressAt(kind cluster.EgressKind, at cluster.Pos) cluster.Value[cluster.Egress] {
	return cluster.At(cluster.Egress{Kind: kind}, at)
}

// number gives the subnet its range in the family, or marks it as having one that is not told.
func number(s *cluster.Subnet, f cluster.Family, cidr cluster.Value[netip.Prefix], at cluster.Pos) {
	if cidr.IsSet() && cluster.FamilyOf(cidr.V.Addr()) == f {
		field.Add(&s.CIDRs, cidr)
	} else {
		field.AddNew(&s.Unnumbered, cluster.DefaultAt(f, at))
	}
}

func has(s *cluster.Subnet, f cluster.Family) bool {
	return s.Range(f).IsValid() || slices.Contains(s.Unnumbered.Values(), f)
}

// standInSubnet returns the name of a subnet of which nothing is known, and adds it if it is new.
func (r *reader) standInSubnet(at cluster.Pos, families ...cluster.Family) cluster.Value[string] {
	subnets := &r.out.Network.Subnets
	if !slices.ContainsFunc(*subnets, func(s cluster.Subnet) bool { return s.Name.V == unknownSubnet }) {
		s := cluster.Subnet{Pos: at, Name: cluster.DefaultAt(unknownSubnet, at), Egress: unknownEgress(at), Egress6: unknownEgress(at)}
		for _, f := range families {
			number(&s, f, cluster.Value[netip.Prefix]{}, at)
		}
		*subnets = append(*subnets, s)
	}
	return cluster.DefaultAt(unknownSubnet, at)
}

func (r *reader) standInControlPlane(s *cluster.Subnet, at cluster.Pos) {
	plane, assumption := awsvpc.ControlPlaneIn(s, at)
	r.out.Network.ControlPlane = plane
	r.assume("%s", assumption)
}

// coverSubnets makes the network's ranges hold every subnet, or leaves them to be gathered from the subnets where they can't.
func (r *reader) coverSubnets() {
	n := &r.out.Network
	given := cluster.FamiliesOf(n.CIDRs.Values())
	var own prefixes.Table[bool]
	for _, p := range n.CIDRs.Items {
		own.Add(p.V, true)
	}
	var taken []netip.Prefix
	unnumbered := 0
	for i := range n.Subnets {
		s := &n.Subnets[i]
		taken = append(taken, s.CIDRs.Values()...)
		for _, p := range s.CIDRs.Items {
			if _, held := own.Longest(p.V.Addr()); !held && slices.Contains(given, cluster.FamilyOf(p.V.Addr())) {
				field.Add(&n.CIDRs, p)
			}
		}
		if slices.Contains(s.Unnumbered.Values(), cluster.IPv4) {
			unnumbered++
		}
	}
	if unnumbered == 0 {
		return
	}
	// A stand-in outside the network's ranges would be masqueraded and refused by the NAT, which no real subnet is.
	room := uint64(0)
	for _, p := range prefixes.Subtract(cluster.IPv4.Ranges(n.CIDRs.Values()), taken) {
		room += prefixes.Count(p, 24)
	}
	if room < uint64(unnumbered) {
		n.CIDRs = cluster.List[netip.Prefix]{}
	}
}
