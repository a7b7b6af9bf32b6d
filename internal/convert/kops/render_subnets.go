package kops

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

func (w *writer) subnets() {
	var list []*convert.Map
	for i := range w.cluster.Network.Subnets {
		s := &w.cluster.Network.Subnets[i]
		item, kind := new(convert.Map).Set("name", s.Name.V), w.subnetType(s)
		item.Set("type", kind)
		if s.Zone.V != "" {
			item.Set("zone", s.Zone.V)
		}
		for _, r := range s.CIDRs.Items {
			switch standIn := r.Origin == cluster.Assumed; {
			case r.V.Addr().Is4() && !standIn:
				item.Set("cidr", r.V.String())
			case r.V.Addr().Is4() || !w.on(cluster.AWS):
			case standIn:
				item.Set("ipv6CIDR", fmt.Sprintf("/64#%x", i))
			default:
				item.Set("ipv6CIDR", r.V.String())
			}
		}
		switch {
		case !w.cluster.Network.Provider.V.IsCloud():
		case !w.routedByKops(s, kind):
			item.Set("egress", external)
			w.note("A subnet with egress: External gets no routes from kOps, as it would not make those of the spec.")
		case w.on(cluster.AWS) && (kind == private || kind == dualStack) && !w.hasGatewayIn(s.Zone.V):
			w.note("kOps puts a NAT gateway in a Utility subnet: add one to each zone, or name an existing gateway with egress.")
		}
		list = append(list, item)
	}
	w.spec.Set("subnets", list)
}

func (w *writer) hasGatewayIn(zone string) bool {
	return slices.ContainsFunc(w.cluster.Network.Subnets, func(s cluster.Subnet) bool { return s.Zone.V == zone && w.subnetType(&s) == utility })
}

// subnetType follows the way out. Where kOps makes no routes, the type only decides whether nodes get public addresses.
func (w *writer) subnetType(s *cluster.Subnet) string {
	hasNodes, wantsAddresses := false, false
	for _, pool := range w.cluster.Nodes {
		if slices.Contains(slices.Concat(pool.Subnets.Values(), pool.PodSubnets.Values()), s.Name.V) {
			hasNodes, wantsAddresses = true, wantsAddresses || pool.PublicIP.V
		}
	}
	switch open := s.Egress.V.Kind == cluster.InternetGateway; {
	case open && !hasNodes:
		return utility
	case open || wantsAddresses && (s.Egress.V.Kind != cluster.NATGateway || !w.on(cluster.AWS)):
		return public
	case w.ipv6() && s.Range(cluster.IPv4).IsValid() && s.Range(cluster.IPv6).IsValid():
		return dualStack
	default:
		return private
	}
}

// routedByKops reports whether the routes that kOps gives a subnet of that type are the spec's.
func (w *writer) routedByKops(s *cluster.Subnet, kind string) bool {
	hasIPv4, hasIPv6 := s.Range(cluster.IPv4).IsValid(), s.Range(cluster.IPv6).IsValid()
	egress, egress6 := cluster.InternetGateway, cluster.InternetGateway
	if kind == private || kind == dualStack {
		if egress, egress6 = cluster.NATGateway, cluster.NoEgress; w.ipv6() {
			egress6 = cluster.EgressOnly
		}
	}
	return (!hasIPv4 || s.Egress.V.Kind == egress) && (!hasIPv6 || s.Egress6.V.Kind == egress6) &&
		(!w.ipv6() || kind == utility || s.DNS64.V == !hasIPv4 && (s.NAT64.V || !s.DNS64.V && s.NAT64.Origin != cluster.Written))
}
