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
	"github.com/plumbline-cni/plumbline/internal/convert/awsvpc"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// A VPC is a live one, in the model's terms. Its peers and endpoints refer to subnets by id.
type VPC struct {
	// Pos names the VPC.
	Pos cluster.Pos

	*snapshot
	id      string
	network cluster.Network
	members []*subnet
	// routes are by table.
	routes map[string][]route
	// notes are assumptions about a peer or an endpoint, by its name.
	notes map[string][]string
}

// A subnet carries what is worth telling only if the cluster uses it.
type subnet struct {
	cluster.Subnet
	live  types.Subnet
	table string // empty if none can be seen

	assumptions []string
	remarks     []cluster.Remark
}

func (s *subnet) assume(format string, args ...any) {
	s.assumptions = append(s.assumptions, fmt.Sprintf(format, args...))
}

func written(at cluster.Pos) cluster.Source { return cluster.Source{Pos: at, Origin: cluster.Written} }

// parse passes over what is absent.
func parse(texts ...*string) (ranges []netip.Prefix) {
	for _, text := range texts {
		if p, err := netip.ParsePrefix(aws.ToString(text)); err == nil && !slices.Contains(ranges, p.Masked()) {
			ranges = append(ranges, p.Masked())
		}
	}
	return ranges
}

// inForce judges an association's state. AWS goes on listing those that have ended.
func inForce[State ~string](state State) bool {
	return !slices.Contains([]State{"associating", "disassociating", "disassociated", "failing", "failed"}, state)
}

// word returns the text if a spec could hold it as a name, and else nothing.
func word(text *string) string {
	w, err := (&document.Node{Kind: document.Scalar, Text: aws.ToString(text)}).Word()
	if err != nil {
		return ""
	}
	return w
}

// names calls each resource by its Name tag, or by its id where it has none or shares it.
func names(tags map[string][]types.Tag) map[string]string {
	named, uses := map[string]string{}, map[string]int{}
	for id, own := range tags {
		uses[id]++
		if i := slices.IndexFunc(own, func(t types.Tag) bool { return aws.ToString(t.Key) == "Name" }); i >= 0 {
			named[id] = word(own[i].Value)
			uses[named[id]]++
		}
	}
	for id := range tags {
		if named[id] == "" || uses[named[id]] > 1 {
			named[id] = id
		}
	}
	return named
}

func describe(s *snapshot) *VPC {
	id := aws.ToString(s.vpc.VpcId)
	v := &VPC{Pos: cluster.InAWS(id), snapshot: s, id: id, routes: map[string][]route{}, notes: map[string][]string{}}
	// The primary range comes first, as some dataplanes spare only that.
	ranges := []*string{s.vpc.CidrBlock}
	for _, a := range s.vpc.CidrBlockAssociationSet {
		if a.CidrBlockState == nil || inForce(a.CidrBlockState.State) {
			ranges = append(ranges, a.CidrBlock)
		}
	}
	for _, a := range s.vpc.Ipv6CidrBlockAssociationSet {
		if a.Ipv6CidrBlockState == nil || inForce(a.Ipv6CidrBlockState.State) {
			ranges = append(ranges, a.Ipv6CidrBlock)
		}
	}
	v.network.CIDRs = cluster.ListOf(written(v.Pos), parse(ranges...)...)
	for _, t := range s.tables {
		v.routes[aws.ToString(t.RouteTableId)] = s.routesOf(t)
	}
	v.describeSubnets()
	for _, member := range v.members {
		v.describeRoutes(member)
	}
	v.describePeers()
	v.describeEndpoints()
	return v
}

func (v *VPC) describeSubnets() {
	tags, tableOf, main := map[string][]types.Tag{}, map[string]string{}, ""
	for _, s := range v.subnets {
		tags[aws.ToString(s.SubnetId)] = s.Tags
	}
	for _, t := range v.tables {
		for _, a := range t.Associations {
			switch state := a.AssociationState; {
			case state != nil && !inForce(state.State):
			case aws.ToBool(a.Main):
				main = aws.ToString(t.RouteTableId)
			default:
				tableOf[aws.ToString(a.SubnetId)] = aws.ToString(t.RouteTableId)
			}
		}
	}
	named := names(tags)
	for _, s := range v.subnets {
		id := aws.ToString(s.SubnetId)
		at, ranges := cluster.InAWS(id), []*string{s.CidrBlock}
		for _, a := range s.Ipv6CidrBlockAssociationSet {
			if a.Ipv6CidrBlockState == nil || inForce(a.Ipv6CidrBlockState.State) {
				ranges = append(ranges, a.Ipv6CidrBlock)
			}
		}
		out := cluster.Subnet{Pos: at, ID: cluster.At(id, at), Name: cluster.At(named[id], at), CIDRs: cluster.ListOf(written(at), parse(ranges...)...)}
		if zone := word(s.AvailabilityZone); zone != "" {
			out.Zone = cluster.At(zone, at)
		}
		v.members = append(v.members, &subnet{Subnet: out, live: s, table: cmp.Or(tableOf[id], main)})
	}
	// AWS answers in no set order.
	slices.SortFunc(v.members, func(a, b *subnet) int { return cmp.Compare(a.Name.V, b.Name.V) })
}

func (v *VPC) member(id string) *subnet {
	if i := slices.IndexFunc(v.members, func(s *subnet) bool { return s.ID.V == id }); i >= 0 {
		return v.members[i]
	}
	return nil
}

func (v *VPC) describeEndpoints() {
	// A service can have several. With private DNS its name leads to an interface, and else to the gateway.
	rank := func(e types.VpcEndpoint) int {
		switch {
		case e.VpcEndpointType == types.VpcEndpointTypeGateway:
			return 1
		case aws.ToBool(e.PrivateDnsEnabled) && (e.DnsOptions == nil || !aws.ToBool(e.DnsOptions.PrivateDnsOnlyForInboundResolverEndpoint)):
			return 0
		}
		return 2
	}
	all := slices.SortedFunc(slices.Values(v.endpoints), func(a, b types.VpcEndpoint) int {
		return cmp.Or(cmp.Compare(aws.ToString(a.ServiceName), aws.ToString(b.ServiceName)), cmp.Compare(rank(a), rank(b)),
			cmp.Compare(aws.ToString(a.VpcEndpointId), aws.ToString(b.VpcEndpointId)))
	})
	endpoints := &v.network.Endpoints
	for _, e := range all {
		at, gateway := cluster.InAWS(aws.ToString(e.VpcEndpointId)), e.VpcEndpointType == types.VpcEndpointTypeGateway
		name := awsvpc.ServiceName(cluster.At(word(e.ServiceName), at))
		// The SDK's constant has a capital, and the states that its filter lists have none.
		if name.V == "" || !strings.EqualFold(string(e.State), string(types.StateAvailable)) || !gateway && e.VpcEndpointType != types.VpcEndpointTypeInterface {
			continue
		}
		out := cluster.Endpoint{Pos: at, Name: name, Type: cluster.At(cluster.InterfaceEndpoint, at), Subnets: cluster.List[string]{Source: written(at)}}
		if gateway {
			out.Type = field.Following(out.Type.Source, cluster.GatewayEndpoint)
		}
		for _, s := range v.members {
			if gateway && slices.Contains(e.RouteTableIds, s.table) || !gateway && slices.Contains(e.SubnetIds, s.ID.V) {
				out.Subnets.Items = append(out.Subnets.Items, cluster.At(s.ID.V, at))
			}
		}
		switch i := slices.IndexFunc(*endpoints, func(have cluster.Endpoint) bool { return have.Name.V == name.V }); {
		case i < 0:
			if *endpoints = append(*endpoints, out); rank(e) == 2 {
				v.notes[name.V] = []string{fmt.Sprintf("The endpoint for %s (%s) has no private DNS; clients are taken to use its own name.", name.V, at)}
			}
		case gateway && (*endpoints)[i].Type.V == cluster.GatewayEndpoint:
			(*endpoints)[i].Subnets.Items = append((*endpoints)[i].Subnets.Items, out.Subnets.Items...)
		}
	}
}
