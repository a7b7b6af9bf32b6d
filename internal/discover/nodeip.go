package discover

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A placement is what the files say of a node's addresses.
type placement struct {
	Hints
	want cluster.Value[cluster.NodeIP]
	// further holds the networks of the pool's other links.
	further []netip.Prefix
	// pods and others hold addresses that a node may have, but that never stand for it.
	pods, others []netip.Prefix
	listed       []netip.Addr
}

func holds(l Link, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(l.Addresses, func(p netip.Prefix) bool { return prefixes.Contain(ranges, p.Addr()) })
}

// narrow keeps the wanted items, unless that would leave none.
func narrow[T any](items []T, wanted func(T) bool) []T {
	if fewer := keep(items, wanted); len(fewer) > 0 {
		return fewer
	}
	return items
}

// findNodeIP picks one address in each of the cluster's families, all on one link.
func (f *finder) findNodeIP(links []Link, m machine) {
	if given := f.Given.NodeIP; given.Known() {
		for _, a := range given.Value {
			if !a.IsUnspecified() && !slices.ContainsFunc(links, func(l Link) bool { return holds(l, []netip.Prefix{prefixes.Single(a)}) }) {
				f.warn("nodeIP is %s, as given by %s, but that is no link's own address", a, given.Source)
			}
		}
		return
	}
	link, source, err := f.place.link(f.withoutForeign(links, m), m)
	var addrs []netip.Addr
	if err == nil {
		addrs, err = f.addressesOn(link, m)
	}
	if err != nil {
		f.reasons[NodeIP] = err.Error()
		return
	}
	f.NodeIP = Found[[]netip.Addr]{addrs, link.Name + ", " + source}
	f.FromMetadata = m.mac != "" && strings.EqualFold(link.MAC, m.mac)
}

// withoutForeign drops the addresses of pods, Services and local bridges, and the links that have no others.
func (f *finder) withoutForeign(links []Link, m machine) []Link {
	foreign := slices.Concat(f.place.pods, f.place.others, f.ServiceCIDRs.Value, prefixes.Singles(append([]netip.Addr{f.apiService}, f.said.ClusterDNS.Value...)))
	// A pod range may be drawn around the nodes' own subnet.
	around := keep(f.place.Subnets, func(subnet netip.Prefix) bool {
		return slices.ContainsFunc(f.place.pods, func(p netip.Prefix) bool { return p != subnet && prefixes.Covers(p, subnet) })
	})
	foreign = prefixes.Subtract(foreign, append(around, prefixes.Singles(m.addresses)...))
	links = slices.Clone(links)
	for i := range links {
		links[i].Addresses = keep(links[i].Addresses, func(p netip.Prefix) bool { return !prefixes.Contain(foreign, p.Addr()) })
	}
	return keep(links, func(l Link) bool { return len(l.Addresses) > 0 })
}

// link finds the one link that stands for the node, and says by what. The default
// route is no sign of it, since a second interface may hold that.
func (p *placement) link(links []Link, m machine) (Link, string, error) {
	if len(links) == 0 {
		return Link{}, "", errors.New("no link is up with an address of the node's own")
	}
	var sign func(Link) bool
	var source string
	switch want, at := p.want.V, placeOf(p.want.Source); {
	case want.Unpinned:
		sign, source = func(l Link) bool { return l.DefaultRoute }, "holding the default route ("+at+")"
	case want.Interface != "":
		sign, source = func(l Link) bool { return l.Name == want.Interface }, "named "+want.Interface+" ("+at+")"
	case want.Range.IsValid():
		sign, source = func(l Link) bool { return holds(l, []netip.Prefix{want.Range}) }, fmt.Sprintf("in %s (%s)", want.Range, at)
	case m.mac != "":
		sign, source = func(l Link) bool { return strings.EqualFold(l.MAC, m.mac) }, fmt.Sprintf("with the MAC %s from %s", m.mac, m.source)
	case len(p.Subnets) > 0:
		sign, source = func(l Link) bool { return holds(l, p.Subnets) }, "in the pool's subnet"
	default:
		sign, source = func(Link) bool { return true }, "the only candidate"
	}
	candidates := keep(links, sign)
	if len(candidates) == 0 {
		return Link{}, "", fmt.Errorf("there is no link %s, only %s", source, describeLinks(links))
	}
	for _, better := range []func(Link) bool{
		func(l Link) bool { return holds(l, prefixes.Singles(m.addresses)) }, // a VLAN has its parent's MAC
		func(l Link) bool { return holds(l, prefixes.Singles(p.listed)) },
		func(l Link) bool { return !holds(l, p.further) },
		func(l Link) bool { return !slices.Contains(p.Further, l.Name) },
		// Bridges, tunnels and lone addresses that lead nowhere are other programs' doing.
		func(l Link) bool {
			return l.DefaultRoute || !l.Software && slices.ContainsFunc(l.Addresses, func(a netip.Prefix) bool { return !a.IsSingleIP() })
		},
	} {
		candidates = narrow(candidates, better)
	}
	if len(candidates) > 1 {
		return Link{}, "", fmt.Errorf("it is ambiguous: the primary link could be %s", describeLinks(candidates))
	}
	return candidates[0], source, nil
}

func describeLinks(links []Link) string {
	plain := make([]plan.Link, len(links))
	for i, l := range links {
		plain[i] = l.Link
	}
	return describe(plain)
}

func (f *finder) addressesOn(link Link, m machine) ([]netip.Addr, error) {
	held := cluster.FamiliesOf(link.Addresses)
	families, certain := f.nodeFamilies()
	if len(families) == 0 {
		if families = held; len(held) > 1 {
			return nil, fmt.Errorf("it is ambiguous while the IP family is unknown: it could be any of %s", describeLinks([]Link{link}))
		}
	}
	var addrs []netip.Addr
	for i, family := range families {
		var own netip.Addr
		if strings.EqualFold(link.MAC, m.mac) && !f.place.want.V.Range.IsValid() {
			own = family.Addr(keep(m.addresses, netip.Addr.IsGlobalUnicast))
		}
		switch a, err := f.place.address(link, family, own); {
		case err != nil:
			return nil, err
		case a.IsValid():
			addrs = append(addrs, a)
		case i == 0:
			return nil, fmt.Errorf("the cluster is %s, and the primary link has no such address: %s", family.Title(), describeLinks([]Link{link}))
		default:
			f.warn("the cluster is dual-stack, and %s has no %s address", link.Name, family.Title())
		}
	}
	if !certain && len(held) > len(families) {
		f.Notes = append(f.Notes, fmt.Sprintf("nodeIP is %s alone, though %s has both families; if the cluster is dual-stack, give pods.families or both service ranges",
			families[0].Title(), link.Name))
	}
	return addrs, nil
}

// nodeFamilies lists the cluster's families, the primary first. Without the ranges, a second one can hide.
func (f *finder) nodeFamilies() (families []cluster.Family, certain bool) {
	if !f.IPFamily.Known() {
		return nil, true
	}
	primary, all := f.IPFamily.Value, f.families
	if len(all) == 0 {
		all = cluster.FamiliesOf(f.ServiceCIDRs.Value)
	}
	certain = len(all) > 0 || f.ClusterName != "" || f.Given.IPFamily.Known() // EKS has no dual stack
	if len(all) == 0 {
		all = FamiliesOf(keep(slices.Concat(f.said.ClusterDNS.Value, f.ClusterDNS.Value), netip.Addr.IsGlobalUnicast))
	}
	if len(all) < 2 {
		return []cluster.Family{primary}, certain
	}
	return toFront(all, func(other cluster.Family) bool { return other == primary }), true
}

// address returns the link's address in the family, or the zero Addr. If own is valid, the cloud says which that is.
func (p *placement) address(link Link, family cluster.Family, own netip.Addr) (netip.Addr, error) {
	candidates := family.Ranges(link.Addresses)
	if own.IsValid() {
		// With the pods' addresses on the link as well, the kernel may rank it secondary.
		if !holds(link, []netip.Prefix{prefixes.Single(own)}) && !slices.Contains(link.Secondary, own) {
			return netip.Addr{}, fmt.Errorf("the primary interface's address is %s, which the link does not hold: %s", own, describeLinks([]Link{link}))
		}
		return own, nil
	}
	for _, ranges := range [][]netip.Prefix{{p.want.V.Range}, prefixes.Singles(p.listed), p.Subnets} {
		candidates = narrow(candidates, func(a netip.Prefix) bool { return prefixes.Contain(ranges, a.Addr()) })
	}
	candidates = narrow(candidates, func(a netip.Prefix) bool { return !slices.Contains(link.Deprecated, a.Addr()) })
	candidates = narrow(candidates, func(a netip.Prefix) bool { return !a.IsSingleIP() })
	if len(candidates) == 0 {
		return netip.Addr{}, nil
	}
	// Within a subnet the oldest address is the node's, and the others are secondary.
	if slices.ContainsFunc(candidates, func(a netip.Prefix) bool { return !a.Overlaps(candidates[0]) }) {
		return netip.Addr{}, fmt.Errorf("it is ambiguous: on %s it could be any of %s", link.Name, prefixes.Join(candidates))
	}
	return candidates[0].Addr(), nil
}
