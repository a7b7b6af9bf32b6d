package livevpc

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A hop is the kind of a route's target.
type hop uint8

const (
	hopOther hop = iota // an instance, a firewall or the like
	hopInternet
	hopNAT
	hopEgressOnly
	hopPeering
	hopTransit
	hopNetwork // a VPN, Cloud WAN or an Outpost's gateway
)

func (h hop) toPeer() bool { return h >= hopPeering }

type route struct {
	to        netip.Prefix
	hop       hop
	target    string
	blackhole bool
	// rank decides between routes to the same range: a static one, then a prefix list's, then a propagated one.
	rank int
	at   cluster.Pos
}

var (
	nat64Range = netip.MustParsePrefix("64:ff9b::/96")
	unrouted   = prefixes.Must("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
)

// routesOf lists a table's routes that are in force, the narrowest first. Local ones and those of gateway endpoints are left out.
func (s *snapshot) routesOf(t types.RouteTable) (routes []route) {
	for _, r := range t.Routes {
		if aws.ToString(r.GatewayId) == "local" || toEndpoint(r) || r.State == types.RouteStateFiltered {
			continue
		}
		out := route{blackhole: r.State == types.RouteStateBlackhole}
		for _, id := range []*string{
			r.GatewayId, r.NatGatewayId, r.EgressOnlyInternetGatewayId, r.VpcPeeringConnectionId, r.TransitGatewayId, r.CoreNetworkArn,
			r.LocalGatewayId, r.OdbNetworkArn, r.CarrierGatewayId, r.InstanceId, r.NetworkInterfaceId, r.IpAddress,
		} {
			out.target = cmp.Or(out.target, word(id))
		}
		out.target = cmp.Or(out.target[strings.LastIndexByte(out.target, '/')+1:], "a target of an unknown kind")
		kind, _, _ := strings.Cut(out.target, "-")
		out.hop = map[string]hop{"igw": hopInternet, "nat": hopNAT, "eigw": hopEgressOnly, "pcx": hopPeering, "tgw": hopTransit, "vgw": hopNetwork, "lgw": hopNetwork}[kind]
		if r.CoreNetworkArn != nil || r.OdbNetworkArn != nil {
			out.hop = hopNetwork
		}
		destinations, list := []*string{r.DestinationCidrBlock, r.DestinationIpv6CidrBlock}, aws.ToString(r.DestinationPrefixListId)
		for _, entry := range s.prefixLists[list] {
			destinations, out.rank = append(destinations, entry.Cidr), 1
		}
		if r.Origin == types.RouteOriginEnableVgwRoutePropagation || r.Origin == types.RouteOriginAdvertisement {
			out.rank = 2
		}
		for _, out.to = range parse(destinations...) {
			out.at = cluster.InAWS(fmt.Sprintf("%s[%s]", aws.ToString(t.RouteTableId), cmp.Or(list, out.to.String())))
			routes = append(routes, out)
		}
	}
	slices.SortFunc(routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(b.to.Bits(), a.to.Bits()), a.to.Compare(b.to), cmp.Compare(a.rank, b.rank), cmp.Compare(a.target, b.target))
	})
	return slices.CompactFunc(routes, func(a, b route) bool { return a.to == b.to })
}

// lookup returns the route that the table has for the whole of a range.
func (v *VPC) lookup(table string, to netip.Prefix) (route, bool) {
	for _, r := range v.routes[table] {
		if prefixes.Covers(r.to, to) {
			return r, true
		}
	}
	return route{}, false
}

func (v *VPC) attached(attachments []types.InternetGatewayAttachment) bool {
	return slices.ContainsFunc(attachments, func(a types.InternetGatewayAttachment) bool {
		return aws.ToString(a.VpcId) == v.id && a.State != types.AttachmentStatusDetached && a.State != types.AttachmentStatusDetaching
	})
}

func (v *VPC) nat(id string) *types.NatGateway {
	if i := slices.IndexFunc(v.nats, func(n types.NatGateway) bool { return aws.ToString(n.NatGatewayId) == id }); i >= 0 {
		return &v.nats[i]
	}
	return nil
}

// dead says why a route drops what a zone sends by it, if it does. An account that a subnet
// is only shared with does not see every gateway, so for one that is not listed the route's own state holds.
func (v *VPC) dead(r route, zone string) string {
	if r.blackhole {
		return "it is a blackhole"
	}
	switch r.hop {
	case hopInternet:
		if !slices.ContainsFunc(v.internet, func(g types.InternetGateway) bool {
			return aws.ToString(g.InternetGatewayId) == r.target && v.attached(g.Attachments)
		}) {
			return "the gateway is not attached to the VPC"
		}
	case hopEgressOnly:
		if slices.ContainsFunc(v.egressOnly, func(g types.EgressOnlyInternetGateway) bool {
			return aws.ToString(g.EgressOnlyInternetGatewayId) == r.target && !v.attached(g.Attachments)
		}) {
			return "the gateway is not attached to the VPC"
		}
	case hopNAT:
		if n := v.nat(r.target); n != nil && n.State != types.NatGatewayStateAvailable && n.State != types.NatGatewayStatePending {
			return fmt.Sprintf("the gateway's state is %s", n.State)
		}
	case hopPeering:
		if p := v.peering(r.target); p != nil && !active(*p) {
			return "the peering is not active"
		}
	case hopTransit:
		return v.detached(r.target, zone)
	case hopNetwork, hopOther:
	}
	return ""
}

// detached says why a zone cannot use a transit gateway, if it cannot.
func (v *VPC) detached(gateway, zone string) (why string) {
	for _, a := range v.transit {
		switch {
		case aws.ToString(a.TransitGatewayId) != gateway || aws.ToString(a.VpcId) != v.id:
		case a.State != types.TransitGatewayAttachmentStateAvailable && a.State != types.TransitGatewayAttachmentStateModifying:
			why = cmp.Or(why, fmt.Sprintf("the attachment's state is %s", a.State))
		case zone == "" || slices.ContainsFunc(a.SubnetIds, func(id string) bool { s := v.member(id); return s == nil || s.Zone.V == zone }):
			return ""
		default:
			why = "the gateway is attached to no subnet in " + zone
		}
	}
	return why
}

func (v *VPC) describeRoutes(s *subnet) {
	if s.table == "" {
		s.assume("AWS shows no route table for %s.", s.ID.V)
		s.Egress = field.Unknown[cluster.Egress](s.Pos)
		s.Egress6 = s.Egress
		return
	}
	var unmodelled []netip.Prefix
	for _, r := range v.routes[s.table] {
		if !s.Range(cluster.FamilyOf(r.to.Addr())).IsValid() {
			continue
		}
		if why := v.dead(r, s.Zone.V); why != "" {
			s.remarks = append(s.remarks, cluster.Remark{Kind: cluster.RouteDead, Pos: r.at, Message: fmt.Sprintf("the route for %s to %s drops its traffic: %s", r.to, r.target, why)})
		}
		if r.to.Bits() > 0 && r.to != nat64Range && !r.hop.toPeer() {
			unmodelled = append(unmodelled, r.to)
		}
	}
	if len(unmodelled) > 0 {
		s.assume("The routes of %s for %s are not modelled: only default routes and those to peers are.", s.table, prefixes.Join(unmodelled))
	}
	for _, f := range cluster.FamiliesOf(s.CIDRs.Values()) {
		*cluster.Pick(f, &s.Egress, &s.Egress6) = v.wayOut(s, f)
	}
	if s.Range(cluster.IPv6).IsValid() {
		v.describeNAT64(s)
	}
}

func egress(kind cluster.EgressKind, at cluster.Pos) cluster.Value[cluster.Egress] {
	return cluster.At(cluster.Egress{Kind: kind}, at)
}

func (v *VPC) wayOut(s *subnet, f cluster.Family) cluster.Value[cluster.Egress] {
	r, routed := v.lookup(s.table, f.Everything())
	open := routed && v.dead(r, s.Zone.V) == ""
	// Narrower routes may carry the internet's traffic where no default does, or take half of it from one.
	for _, other := range v.routes[s.table] {
		if bits := other.to.Bits(); cluster.FamilyOf(other.to.Addr()) == f && bits > 0 && (bits <= 3 || !open && v.leadsOut(other)) {
			s.assume("The route at %s carries a part of the internet's traffic, so the way out is unknown.", other.at)
			return field.Unknown[cluster.Egress](other.at)
		}
	}
	switch {
	case !routed:
		return egress(cluster.NoEgress, cluster.InAWS(s.table))
	case !open, r.hop == hopPeering: // a peered VPC lends none of its gateways
		return egress(cluster.NoEgress, r.at)
	case r.hop == hopNAT && f == cluster.IPv4:
		return v.throughNAT(s, r)
	case r.hop == hopInternet && !blocks(s, s, false):
		return egress(cluster.InternetGateway, r.at)
	case r.hop == hopEgressOnly && !blocks(s, s, true):
		return egress(cluster.EgressOnly, r.at)
	case r.hop != hopInternet && r.hop != hopEgressOnly:
		s.assume("The default route at %s leads to %s, and what lies beyond that is unknown.", r.at, r.target)
	}
	return field.Unknown[cluster.Egress](r.at)
}

// leadsOut reports whether a route that the model has no place for leads to public addresses.
func (v *VPC) leadsOut(r route) bool {
	return !r.hop.toPeer() && !r.blackhole && r.to != nat64Range &&
		len(prefixes.Subtract([]netip.Prefix{r.to}, slices.Concat(unrouted, v.network.CIDRs.Values()))) > 0
}

// blocks reports whether Block Public Access may stop what s sends out from the subnet at the edge.
// outbound is for a gateway that takes no connections from outside.
func blocks(s, edge *subnet, outbound bool) bool {
	states := edge.live.BlockPublicAccessStates
	if states == nil || states.InternetGatewayBlockMode != types.BlockPublicAccessModeBlockBidirectional &&
		(outbound || states.InternetGatewayBlockMode != types.BlockPublicAccessModeBlockIngress) {
		return false
	}
	s.assume("Block Public Access is on for %s (%s) and is not modelled, so the way out through it is unknown.", edge.ID.V, states.InternetGatewayBlockMode)
	return true
}

// throughNAT looks at the gateway itself, which reaches the internet only as its own table does.
func (v *VPC) throughNAT(s *subnet, r route) cluster.Value[cluster.Egress] {
	n, at := v.nat(r.target), cluster.InAWS(r.target)
	var home *subnet
	var table, zone string
	if n != nil {
		table = aws.ToString(n.RouteTableId) // of a regional gateway, which stands in no subnet
		if home = v.member(aws.ToString(n.SubnetId)); home != nil {
			table, zone = home.table, home.Zone.V
		}
	}
	_, seen := v.routes[table]
	private := n != nil && n.ConnectivityType == types.ConnectivityTypePrivate
	onward, routed := v.lookup(table, cluster.IPv4.Everything())
	var why string
	switch {
	case n != nil && n.State == types.NatGatewayStatePending:
		s.assume("%s is still being created.", r.target)
	case !seen && !private:
		s.assume("AWS does not show where %s stands; it is taken to reach the internet.", r.target)
		return egress(cluster.NATGateway, r.at)
	case seen && (!routed || onward.target == r.target || onward.hop == hopPeering || v.dead(onward, zone) != ""):
		why = fmt.Sprintf("the gateway's own table, %s, has no way out", table)
	case onward.hop != hopInternet:
		s.assume("%s sends its traffic on to %s, and what lies beyond that is unknown.", r.target, cmp.Or(onward.target, "another network"))
	case private:
		why = "the gateway is private, and an internet gateway drops what it sends"
	case home == nil || !blocks(s, home, true):
		return egress(cluster.NATGateway, r.at)
	}
	if why == "" {
		return field.Unknown[cluster.Egress](at)
	}
	s.remarks = append(s.remarks, cluster.Remark{Kind: cluster.RouteDead, Pos: r.at, Message: fmt.Sprintf("the route for %s to %s does not reach the internet: %s", r.to, r.target, why)})
	return egress(cluster.NoEgress, at)
}

func (v *VPC) describeNAT64(s *subnet) {
	dns64 := cluster.At(aws.ToBool(s.live.EnableDns64), s.Pos)
	r, routed := v.lookup(s.table, nat64Range)
	way := egress(cluster.NoEgress, cluster.InAWS(s.table))
	switch {
	case !routed || v.dead(r, s.Zone.V) != "":
	case r.hop == hopNAT:
		way = v.throughNAT(s, r)
	case r.hop == hopTransit || r.hop == hopNetwork || r.hop == hopOther:
		way = field.Unknown[cluster.Egress](r.at)
	}
	if !way.Unknown {
		s.DNS64, s.NAT64 = dns64, cluster.At(way.V.Kind == cluster.NATGateway, way.Pos)
	} else if dns64.V {
		s.assume("%s has DNS64, and whether %s does NAT64 is unknown; both are left out.", s.ID.V, r.target)
	}
}
