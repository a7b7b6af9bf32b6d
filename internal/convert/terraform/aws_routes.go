package terraform

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// A hop is the kind of a route's target.
type hop uint8

const (
	hopUnknown hop = iota // or one that is not modelled, such as a firewall
	hopLocal
	hopInternet
	hopNAT
	hopEgressOnly
	hopPeer
)

// A route's destination is the zero Prefix if it is not told.
type route struct {
	to  cluster.Value[netip.Prefix]
	hop hop
	via *show.Resource // nil if it cannot be told
	// label names the kind of a peer that has no resource.
	label string
	at    cluster.Pos
}

// readRoute reads a route, which is several if its destination is a prefix list.
// soleGateway says that no other route of an inline list waits for a gateway's id.
func readRoute(get func(string) show.Attr, prefix string, soleGateway bool) []route {
	r := target(get, soleGateway)
	if r.hop == hopLocal {
		return nil
	}
	for _, key := range []string{"cidr_block", "ipv6_cidr_block"} {
		if r.to = get(prefix + key).Prefix(); r.to.IsSet() {
			return []route{r}
		}
	}
	var all []route
	list := get("destination_prefix_list_id").Link(awsPrefixList).One()
	for _, entry := range slices.Concat(list.Get("entry").Items(), list.Get("entries").Items()) {
		r.to = entry.Get("cidr").Prefix()
		all = append(all, r)
	}
	if all == nil {
		return []route{r}
	}
	return all
}

func target(get func(string) show.Attr, soleGateway bool) route {
	set := func(a show.Attr) bool { return a.Given() || a.Unknown() }
	if id := get("gateway_id"); set(id) {
		return gateway(id, soleGateway)
	}
	for _, t := range []struct {
		key, label string
		hop        hop
		types      []string
	}{
		{"nat_gateway_id", "", hopNAT, []string{awsNATGateway}},
		{"egress_only_gateway_id", "", hopEgressOnly, []string{awsEgressOnly}},
		{"vpc_peering_connection_id", "peering", hopPeer, []string{awsPeering, awsPeeringAccepter}},
		{"transit_gateway_id", "transit-gateway", hopPeer, []string{awsTransitGateway}},
		{"core_network_arn", "core-network", hopPeer, nil},
		{"local_gateway_id", "local-gateway", hopPeer, nil},
	} {
		if id := get(t.key); set(id) {
			r := route{hop: t.hop, label: t.label, at: id.Pos()}
			if t.types != nil {
				r.via = id.Link(t.types...).One()
			}
			if r.via != nil && r.via.Type == awsPeeringAccepter {
				r.via = r.via.Get("vpc_peering_connection_id").Link(awsPeering).One()
			}
			return r
		}
	}
	for _, key := range []string{"vpc_endpoint_id", "network_interface_id", "instance_id"} {
		if set(get(key)) {
			return route{at: get(key).Pos()}
		}
	}
	return route{at: get("gateway_id").Pos()}
}

// gateway tells what a gateway_id leads to. AWS takes several kinds of id there.
func gateway(id show.Attr, sole bool) route {
	r, link := route{at: id.Pos(), label: "vpn-gateway"}, id.Link(awsInternetGateway, awsVPNGateway, awsNATGateway)
	kind, _, _ := strings.Cut(id.Unguarded(), "-")
	if !id.Given() {
		// The references of an inline list are those of all its routes, so the NAT gateways among them are the others'.
		gateways := slices.DeleteFunc(slices.Clone(link.Resources), func(g *show.Resource) bool { return g.Type == awsNATGateway })
		if len(gateways) == 0 {
			gateways = link.Resources
		}
		if len(gateways) == 0 || link.Open && (!sole || gateways[0].Type == awsNATGateway) ||
			slices.ContainsFunc(gateways, func(g *show.Resource) bool { return g.Type != gateways[0].Type }) {
			return r
		}
		link = show.Link{Resources: gateways}
		kind = map[string]string{awsInternetGateway: "igw", awsVPNGateway: "vgw", awsNATGateway: "nat"}[gateways[0].Type]
	}
	// A vpce is a gateway endpoint's own route, which the endpoint tells better.
	r.hop = map[string]hop{"igw": hopInternet, "eigw": hopEgressOnly, "vgw": hopPeer, "nat": hopNAT, "local": hopLocal, "vpce": hopLocal}[kind]
	r.via = link.One()
	return r
}
