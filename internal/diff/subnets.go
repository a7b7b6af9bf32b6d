package diff

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// successor returns the subnet of the new network that an old one has become, or nil if it is gone.
// It is known by its ranges, and by its name where those only stand in.
func successor(old *cluster.Subnet, next []cluster.Subnet) *cluster.Subnet {
	var found *cluster.Subnet
	for i := range next {
		s := &next[i]
		named, guessed := s.Name.V == old.Name.V, s.CIDRs.Origin == cluster.Assumed || old.CIDRs.Origin == cluster.Assumed
		overlaps := slices.ContainsFunc(old.CIDRs.Values(), func(p netip.Prefix) bool { return prefixes.Overlap(s.CIDRs.Values(), p) })
		switch {
		case named && (overlaps || guessed):
			return s
		case found == nil && (overlaps || guessed && len(next) == 1):
			found = s
		}
	}
	return found
}

// keepSubnets adds to the new network the subnets that it drops and old nodes still stand in.
// It returns the name that each of the old nodes' subnets then has.
func (r *rollout) keepSubnets(n *cluster.Network, pools []*cluster.Pool) map[string]string {
	old := r.old.Cluster
	n.Subnets, n.Peers, n.Endpoints = slices.Clone(n.Subnets), slices.Clone(n.Peers), slices.Clone(n.Endpoints)
	moved := map[string]string{}
	for _, pool := range pools {
		names := slices.Concat(pool.Subnets.Values(), pool.PodSubnets.Values())
		for _, nic := range pool.Interfaces {
			names = append(names, nic.Subnet.V)
		}
		for _, name := range names {
			s := old.Subnet(name)
			if _, done := moved[name]; done || s == nil {
				continue
			}
			if next := successor(s, r.next.Cluster.Network.Subnets); next != nil {
				moved[name] = next.Name.V
			} else {
				moved[name] = r.keepSubnet(n, *s)
			}
			r.oldSubnets[moved[name]] = name
		}
	}

	// What follows from the nodes by default follows from those of both versions.
	widen(&n.CIDRs, old.Network.CIDRs)
	for i := range n.Subnets {
		if s := &n.Subnets[i]; s.NATSources.Origin == cluster.Default && !s.NATSources.Unknown {
			widen(&s.NATSources, cluster.ListOf(s.NATSources.Source, cluster.IPv4.Ranges(old.Network.CIDRs.Values())...))
		}
	}
	for i := range n.Peers {
		p := &n.Peers[i]
		if was := old.Peer(p.Name.V); was != nil && p.RoutesBack.Origin == cluster.Default && !p.RoutesBack.Unknown && was.RoutesBack.Origin == cluster.Default {
			widen(&p.RoutesBack, was.RoutesBack)
		}
	}
	return moved
}

// keepSubnet adds an old subnet with the routes that it had, and returns its name.
func (r *rollout) keepSubnet(n *cluster.Network, s cluster.Subnet) string {
	old, was := r.old.Cluster, s.Name.V
	s.Name.V = oldName(was, func(name string) bool {
		return slices.ContainsFunc(n.Subnets, func(other cluster.Subnet) bool { return other.Name.V == name })
	})
	for _, egress := range []*cluster.Egress{&s.Egress.V, &s.Egress6.V} {
		if egress.Kind == cluster.ViaPeer && r.next.Cluster.Peer(egress.Peer) == nil {
			*egress = cluster.Egress{Kind: cluster.NoEgress}
		}
	}
	n.Subnets = append(n.Subnets, s)
	for i := range n.Peers {
		if p := old.Peer(n.Peers[i].Name.V); p != nil && slices.Contains(p.Subnets.Values(), was) {
			widen(&n.Peers[i].Subnets, cluster.ListOf(p.Subnets.Source, s.Name.V))
		}
	}
	for i := range n.Endpoints {
		if e := old.Endpoint(n.Endpoints[i].Name.V); e != nil && slices.Contains(e.Subnets.Values(), was) {
			widen(&n.Endpoints[i].Subnets, cluster.ListOf(e.Subnets.Source, s.Name.V))
		}
	}
	return s.Name.V
}

// widen adds the items that the list lacks, without touching its old backing array.
func widen[T comparable](list *cluster.List[T], more cluster.List[T]) {
	list.Items = slices.Clip(list.Items)
	for _, item := range more.Items {
		if !slices.ContainsFunc(list.Items, func(have cluster.Value[T]) bool { return have.V == item.V }) {
			list.Items = append(list.Items, item)
		}
	}
}
