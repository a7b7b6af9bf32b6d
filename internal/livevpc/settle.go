package livevpc

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A settlement is a description on its way to being filled in.
type settlement struct {
	cluster.Description
	vpc *VPC
	// live has the subnets that were found, by the names that the description has for them.
	live map[string]*subnet
	// whole is set if the files define no subnet, and so get all.
	whole bool
}

// Settle returns the description with what it leaves out or calls unknown filled in.
// What it states stays, with a remark where AWS says otherwise. The argument is not changed.
func (v *VPC) Settle(d cluster.Description) cluster.Description {
	s := &settlement{Description: cluster.Merge(d), vpc: v, live: map[string]*subnet{}}
	s.Pos, s.Network.Pos = s.Pos.Or(v.Pos), s.Network.Pos.Or(v.Pos)
	if s.Network.Provider.Origin != cluster.Written {
		s.Network.Provider = cluster.At(cluster.AWS, v.Pos)
	}
	s.assume("What the files leave open is taken from %s in %s, as it is now.", v.id, v.region)
	s.settleSubnets()
	if v.cluster != nil {
		s.settleEKS()
	} else if !s.speaksOfPods() {
		s.Pods.CIDRs.Source = cluster.UnknownAt(v.Pos)
		s.assume("A VPC does not tell what networks the pods, so the spec's defaults hold for them.")
	}
	s.settleRanges()
	s.settlePeers()
	s.settleEndpoints()
	s.tellOfSubnets()
	return s.Description
}

func (s *settlement) speaksOfPods() bool {
	speaks := func(p cluster.Pods) bool { return p.Dataplane.IsSet() || p.Addresses.IsSet() || p.CIDRs.IsSet() }
	return speaks(s.Pods) || s.Orchestrator.V == cluster.Nomad || slices.ContainsFunc(s.Nodes, func(p cluster.Pool) bool { return speaks(p.Pods) })
}

func (s *settlement) assume(format string, args ...any) { s.note(fmt.Sprintf(format, args...)) }

func (s *settlement) note(sentences ...string) {
	for _, text := range sentences {
		if !slices.Contains(s.Assumptions, text) {
			s.Assumptions = append(s.Assumptions, text)
		}
	}
}

func (s *settlement) differs(at cluster.Pos, format string, args ...any) {
	s.Remarks = append(s.Remarks, cluster.Remark{Kind: cluster.LiveDiffers, Pos: at, Message: fmt.Sprintf(format, args...)})
}

// fill settles one value.
func fill[T comparable](s *settlement, have *cluster.Value[T], live cluster.Value[T], what string) {
	switch {
	case !live.IsSet():
	case !have.Known():
		*have = live
	case live.Known() && have.V != live.V:
		s.differs(have.Pos, "%s is %v here, but %v at %s", what, have.V, live.V, live.Pos)
	}
}

func defined(s cluster.Subnet) bool {
	return s.ID.IsSet() || len(s.CIDRs.Items) > 0 || len(s.Unnumbered.Items) > 0
}

// match finds a subnet by its id, else by a range, else by its name.
func (v *VPC) match(s cluster.Subnet) *subnet {
	if s.ID.IsSet() {
		return v.member(s.ID.V)
	}
	for _, live := range v.members {
		if slices.ContainsFunc(s.CIDRs.Values(), func(p netip.Prefix) bool { return slices.Contains(live.CIDRs.Values(), p) }) ||
			len(s.CIDRs.Items) == 0 && (s.Name.V == live.Name.V || s.Name.V == live.ID.V) {
			return live
		}
	}
	return nil
}

// references lists the subnets that the description mentions.
func (s *settlement) references() (names []cluster.Value[string]) {
	for _, p := range s.Nodes {
		names = slices.Concat(names, p.Subnets.Items, p.PodSubnets.Items)
		for _, nic := range p.Interfaces {
			names = append(names, nic.Subnet)
		}
	}
	for _, p := range s.Network.Peers {
		names = append(names, p.Subnets.Items...)
	}
	for _, e := range s.Network.Endpoints {
		names = append(names, e.Subnets.Items...)
	}
	return names
}

func (s *settlement) hasSubnet(name string) bool {
	return slices.ContainsFunc(s.Network.Subnets, func(have cluster.Subnet) bool { return have.Name.V == name })
}

// namesOf returns what the description calls the subnets with these ids.
func (s *settlement) namesOf(ids cluster.List[string]) cluster.List[string] {
	names := cluster.List[string]{Source: ids.Source}
	for _, have := range s.Network.Subnets {
		live := s.live[have.Name.V]
		if i := slices.IndexFunc(ids.Items, func(id cluster.Value[string]) bool { return live != nil && id.V == live.ID.V }); i >= 0 {
			names.Items = append(names.Items, field.Following(ids.Items[i].Source, have.Name.V))
		}
	}
	return names
}

func (s *settlement) taken(live *subnet) bool {
	return len(s.namesOf(field.ListOf(live.ID)).Items) > 0
}

// adopt adds a live subnet that the files do not define.
func (s *settlement) adopt(live *subnet, name string) {
	out := cluster.Subnet{Pos: live.Pos, Name: cluster.At(name, live.Pos)}
	if s.hasSubnet(name) {
		out.Name = live.ID
	}
	s.settleSubnet(&out, live)
	s.Network.Subnets = append(s.Network.Subnets, out)
}

func (s *settlement) settleSubnets() {
	s.whole = !slices.ContainsFunc(s.Network.Subnets, defined)
	for i := range s.Network.Subnets {
		have := &s.Network.Subnets[i]
		if live := s.vpc.match(*have); live != nil {
			s.settleSubnet(have, live)
		} else {
			s.tellOfMissing(have)
		}
	}
	for _, name := range s.references() {
		if live := s.vpc.match(cluster.Subnet{Name: name}); live != nil && !s.hasSubnet(name.V) {
			s.adopt(live, name.V)
		}
	}
	for _, live := range s.vpc.members {
		if s.whole && !s.taken(live) {
			s.adopt(live, live.Name.V)
		}
	}
}

func (s *settlement) tellOfMissing(have *cluster.Subnet) {
	if have.ID.IsSet() {
		s.differs(have.ID.Pos, "subnet %q is %s here, but %s has no such subnet", have.Name.V, have.ID.V, s.vpc.id)
		return
	}
	for _, p := range have.CIDRs.Items {
		for _, live := range s.vpc.members {
			if prefixes.Overlap(live.CIDRs.Values(), p.V) {
				s.differs(p.Pos, "subnet %q has %s here, which overlaps %s at %s", have.Name.V, p.V, prefixes.Join(live.CIDRs.Values()), live.Pos)
				return
			}
		}
	}
	s.assume("Subnet %q was not found in %s; it is judged by the files alone.", have.Name.V, s.vpc.id)
}

func (s *settlement) settleSubnet(have *cluster.Subnet, live *subnet) {
	of := fmt.Sprintf(" of subnet %q", have.Name.V)
	for _, p := range have.CIDRs.Items {
		if !slices.Contains(live.CIDRs.Values(), p.V) {
			s.differs(p.Pos, "the range%s is %s here, but %s at %s", of, p.V, prefixes.Join(live.CIDRs.Values()), live.Pos)
		}
	}
	// A family of which the files say nothing stays out, as it would change those of the pods.
	wanted := have.Unnumbered.Values()
	if len(have.CIDRs.Items) == 0 && !slices.ContainsFunc(wanted, func(f cluster.Family) bool { return live.Range(f).IsValid() }) {
		wanted = cluster.FamiliesOf(live.CIDRs.Values())
	}
	// kOps lets two entries name one subnet. The second keeps its stand-in, as ranges must not overlap.
	if !s.taken(live) {
		var left []cluster.Value[cluster.Family]
		for _, f := range wanted {
			switch p := live.Range(f); {
			case have.Range(f).IsValid():
			case p.IsValid():
				have.CIDRs = field.ListOf(append(slices.Clip(have.CIDRs.Items), cluster.At(p, live.Pos))...)
			default:
				left = append(left, cluster.DefaultAt(f, have.Pos))
				s.differs(have.Pos, "subnet %q has an %s range here, but none at %s", have.Name.V, f.Title(), live.Pos)
			}
		}
		have.Unnumbered = field.ListOf(left...)
	}
	s.live[have.Name.V] = live
	fill(s, &have.Zone, live.Zone, "the zone"+of)
	for _, f := range cluster.Families() {
		way := cluster.Pick(f, &have.Egress, &have.Egress6)
		if !have.Range(f).IsValid() && !slices.Contains(wanted, f) {
			if way.Unknown {
				*way = cmp.Or(live.WayOut(f), egress(cluster.NoEgress, live.Pos))
			}
			continue
		}
		fill(s, way, live.WayOut(f), "the "+f.Title()+" way out"+of)
		if f == cluster.IPv6 {
			fill(s, &have.DNS64, live.DNS64, "DNS64"+of)
			fill(s, &have.NAT64, live.NAT64, "NAT64"+of)
		}
	}
}

func (s *settlement) settleRanges() {
	have, live := &s.Network.CIDRs, s.vpc.network.CIDRs
	stated := have.Values()
	for _, f := range cluster.Families() {
		ours, theirs := f.Ranges(stated), f.Ranges(live.Values())
		used := s.whole || f == cluster.IPv4 || slices.ContainsFunc(s.Network.Subnets, func(n cluster.Subnet) bool { return n.Range(f).IsValid() })
		if len(ours) == 0 && used {
			*have = field.ListOf(slices.Concat(have.Items, cluster.ListOf(live.Source, theirs...).Items)...)
		} else if len(ours) > 0 && (!covers(ours, theirs) || !covers(theirs, ours)) {
			s.differs(have.Pos, "the network has %s here, but %s at %s", prefixes.Join(ours), prefixes.Join(live.Values()), live.Pos)
		}
	}
}

func covers(wide, narrow []netip.Prefix) bool { return len(prefixes.Subtract(narrow, wide)) == 0 }

// tellOfSubnets passes on what is known of the subnets in which nodes or pods stand.
func (s *settlement) tellOfSubnets() {
	everywhere := len(s.Nodes) == 0
	var used []string
	for _, p := range s.Nodes {
		everywhere, used = everywhere || !p.Subnets.IsSet(), slices.Concat(used, p.Subnets.Values(), p.PodSubnets.Values())
	}
	for _, have := range s.Network.Subnets {
		live := s.live[have.Name.V]
		if live == nil || !everywhere && !slices.Contains(used, have.Name.V) {
			continue
		}
		s.note(live.assumptions...)
		for _, r := range live.remarks {
			if !slices.Contains(s.Remarks, r) {
				s.Remarks = append(s.Remarks, r)
			}
		}
	}
}
