package terraform

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// The types that make up a VPC.
const (
	awsVPC             = "aws_vpc"
	awsVPCRange4       = "aws_vpc_ipv4_cidr_block_association"
	awsVPCRange6       = "aws_vpc_ipv6_cidr_block_association"
	awsSubnet          = "aws_subnet"
	awsTable           = "aws_route_table"
	awsDefaultTable    = "aws_default_route_table"
	awsAssociation     = "aws_route_table_association"
	awsMainAssociation = "aws_main_route_table_association"
	awsRoute           = "aws_route"
	awsPropagation     = "aws_vpn_gateway_route_propagation"
	awsPrefixList      = "aws_ec2_managed_prefix_list"
	awsInternetGateway = "aws_internet_gateway"
	awsNATGateway      = "aws_nat_gateway"
	awsVPNGateway      = "aws_vpn_gateway"
	awsTransitGateway  = "aws_ec2_transit_gateway"
	awsTransitAttach   = "aws_ec2_transit_gateway_vpc_attachment"
	awsPeering         = "aws_vpc_peering_connection"
	awsPeeringAccepter = "aws_vpc_peering_connection_accepter"
	awsEndpoint        = "aws_vpc_endpoint"
	awsEndpointRoute   = "aws_vpc_endpoint_route_table_association"
	awsEgressOnly      = "aws_egress_only_internet_gateway"
)

var awsTypes = []string{
	awsVPC, awsVPCRange4, awsVPCRange6, awsSubnet, awsTable, awsDefaultTable, awsAssociation, awsMainAssociation, awsRoute,
	awsPropagation, awsPrefixList, awsInternetGateway, awsNATGateway, awsVPNGateway, awsTransitGateway, awsTransitAttach,
	awsPeering, awsPeeringAccepter, awsEndpoint, awsEndpointRoute, awsEgressOnly,
}

// An awsNetwork is every VPC of the files, of which one gets described.
type awsNetwork struct {
	*reader
	routing
	ranges map[*show.Resource]cluster.List[netip.Prefix] // of each VPC
	// newVPCs are those whose id is not known yet, by module.
	newVPCs    map[show.Module][]*show.Resource
	allNewVPCs []*show.Resource
	vpcOf      map[*show.Resource]*show.Resource

	vpc     *show.Resource // nil if it cannot be told
	subnets []*show.Resource
	index   map[*show.Resource]int // into subnets, and the description's
}

func newAWS(r *reader) *awsNetwork {
	n := &awsNetwork{reader: r, ranges: map[*show.Resource]cluster.List[netip.Prefix]{}, vpcOf: map[*show.Resource]*show.Resource{}, index: map[*show.Resource]int{}}
	n.newVPCs = map[show.Module][]*show.Resource{}
	note := func(vpc *show.Resource, cidr show.Attr) {
		if list := n.ranges[vpc]; vpc != nil {
			field.AddNew(&list, cidr.Prefix())
			n.ranges[vpc] = list
		}
	}
	for _, vpc := range r.All(awsVPC) {
		note(vpc, vpc.Get("cidr_block"))
		for _, further := range vpc.Get("cidr_block_associations").Items() {
			note(vpc, further.Get("cidr_block"))
		}
		note(vpc, vpc.Get("ipv6_cidr_block"))
		if vpc.Managed() && !vpc.Get("id").Given() {
			n.newVPCs[vpc.Module()], n.allNewVPCs = append(n.newVPCs[vpc.Module()], vpc), append(n.allNewVPCs, vpc)
		}
	}
	for _, a := range r.All(awsVPCRange4, awsVPCRange6) {
		vpc := a.Get("vpc_id").Link(awsVPC).One()
		note(vpc, a.Get("cidr_block"))
		note(vpc, a.Get("ipv6_cidr_block"))
	}
	n.readRouting()
	return n
}

// mostVPCs is how many are held against each subnet whose own module has none.
const mostVPCs = 100

// home returns the VPC that a subnet, table or endpoint is in, or nil.
func (n *awsNetwork) home(r *show.Resource) *show.Resource {
	vpc, asked := n.vpcOf[r]
	if asked {
		return vpc
	}
	id := r.Get("vpc_id")
	if vpc = id.Link(awsVPC).One(); vpc == nil && id.Unknown() && r.Type == awsSubnet {
		// The id is one that the plan creates, and AWS takes a subnet only within its VPC's ranges.
		cidr := r.Get("cidr_block").Prefix()
		tooNarrow := func(vpc *show.Resource) bool {
			ranges := n.ranges[vpc].Values()
			return cidr.IsSet() && cluster.IPv4.Range(ranges).IsValid() && !prefixes.Overlap(ranges, cidr.V)
		}
		holders := slices.DeleteFunc(slices.Clone(n.newVPCs[r.Module()]), tooNarrow)
		if len(holders) == 0 && len(n.allNewVPCs) <= mostVPCs {
			holders = slices.DeleteFunc(slices.Clone(n.allNewVPCs), tooNarrow)
		}
		if len(holders) == 1 {
			vpc = holders[0]
		}
	}
	n.vpcOf[r] = vpc
	return vpc
}

// mayBeOurs reports whether a resource is in the VPC that is described, or in one that cannot be told from it.
func (n *awsNetwork) mayBeOurs(r *show.Resource) bool {
	vpc := n.home(r)
	return vpc == n.vpc || vpc == nil
}

// describe writes the VPC out, with the subnets that a cluster uses. One that is only an id gets the families.
func (n *awsNetwork) describe(vpc *show.Resource, used []*show.Resource, families []cluster.Family) {
	n.vpc = vpc
	telling := used
	if len(used) == 0 {
		telling = n.All(awsSubnet)
	}
	for _, s := range telling {
		if n.vpc == nil {
			n.vpc = n.home(s)
		}
	}
	network, at := &n.out.Network, n.Pos
	if n.vpc != nil {
		at, network.ID = n.vpc.Pos(), idOf(n.vpc, "vpc-")
	}
	network.Pos, network.Provider = at, cluster.At(cluster.AWS, at)
	// The first range is the primary one, so the others mean little without it.
	if n.vpc.Get("cidr_block").Prefix().IsSet() {
		network.CIDRs = n.ranges[n.vpc]
	}

	n.gather(used)
	names := uniqueNames(n.subnets, "tags.Name")
	for _, s := range n.subnets {
		network.Subnets = append(network.Subnets, n.subnet(s, names[s], families))
	}
	n.describeWays()
}

// idOf returns the id of a resource that exists already, unless that is sensitive.
func idOf(r *show.Resource, prefix string) cluster.Value[string] {
	if r.Outside && strings.HasPrefix(r.String(), prefix) {
		return cluster.At(r.String(), r.Pos())
	}
	return r.Get("id").Word()
}

// gather lists the VPC's subnets. Two that overlap cannot both be in it.
func (n *awsNetwork) gather(used []*show.Resource) {
	isUsed := map[*show.Resource]bool{}
	for _, s := range used {
		isUsed[s] = true
	}
	var ranges prefixes.Taken
	take := func(s *show.Resource) {
		if _, taken := n.index[s]; taken {
			return
		}
		cidr := s.Get("cidr_block").Prefix()
		if _, overlaps := ranges.Overlapping(cidr.V); overlaps && n.home(s) == nil {
			return
		}
		n.index[s], n.subnets = len(n.subnets), append(n.subnets, s)
		ranges.Add(cidr.V)
	}
	all := n.All(awsSubnet)
	for _, s := range all {
		if vpc := n.home(s); vpc != nil && vpc == n.vpc {
			take(s)
		}
	}
	alone := len(n.All(awsVPC)) <= 1
	for _, s := range slices.Concat(used, all) {
		if n.home(s) == nil && (isUsed[s] || alone) {
			take(s)
		}
	}
}

func (n *awsNetwork) subnet(s *show.Resource, name cluster.Value[string], families []cluster.Family) cluster.Subnet {
	out := cluster.Subnet{Pos: s.Pos(), Name: name, Zone: s.Get("availability_zone").Word(), ID: idOf(s, "subnet-")}
	cidr, cidr6 := s.Get("cidr_block"), s.Get("ipv6_cidr_block")
	native := s.Get("ipv6_native").Bool().V
	if !native {
		number(&out, cluster.IPv4, cidr.Prefix(), cidr.Pos())
	}
	unseen := s.Outside || s.Data && !s.Get("id").Given()
	if native || cidr6.Given() || cidr6.Untold() || s.Get("ipv6_ipam_pool_id").Configured() || unseen && slices.Contains(families, cluster.IPv6) {
		number(&out, cluster.IPv6, cidr6.Prefix(), cidr6.Pos())
	}
	routes := n.routesOf(s)
	out.Egress, out.Egress6 = n.wayOut(routes, cluster.IPv4), n.wayOut(routes, cluster.IPv6)
	for _, f := range cluster.Families() {
		if !has(&out, f) {
			*cluster.Pick(f, &out.Egress, &out.Egress6) = cluster.DefaultAt(cluster.Egress{Kind: cluster.NoEgress}, s.Pos())
		}
	}
	if dns64 := s.Get("enable_dns64").Bool(); has(&out, cluster.IPv6) {
		if !routes.nat64.Unknown {
			out.DNS64, out.NAT64 = dns64, routes.nat64
		} else if dns64.V {
			n.assume("Subnet %q has DNS64, and the plan does not show whether it has a NAT64 route; both are left out.", name.V)
		}
	}
	return out
}
