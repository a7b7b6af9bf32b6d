package livevpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A snapshot is AWS's answers about one VPC.
type snapshot struct {
	region      string
	cluster     *ekstypes.Cluster // nil unless one was asked for
	vpc         types.Vpc
	subnets     []types.Subnet
	tables      []types.RouteTable
	internet    []types.InternetGateway
	egressOnly  []types.EgressOnlyInternetGateway // of the whole region: the call has no filter by VPC
	nats        []types.NatGateway
	endpoints   []types.VpcEndpoint
	peerings    []types.VpcPeeringConnection
	transit     []types.TransitGatewayVpcAttachment
	prefixLists map[string][]types.PrefixListEntry
	// farTables are those of peered VPCs, by VPC. Another account's or region's cannot be seen.
	farTables map[string][]types.RouteTable
}

func where(name, value string) []types.Filter {
	return []types.Filter{{Name: &name, Values: []string{value}}}
}

func (a *account) cluster(ctx context.Context, name string) (*ekstypes.Cluster, error) {
	client := eks.NewFromConfig(a.config)
	var out *eks.DescribeClusterOutput
	err := a.call(ctx, "eks:DescribeCluster", func(ctx context.Context) (err error) {
		out, err = client.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
		return err
	})
	switch {
	case errors.Is(err, errNotFound):
		return nil, a.missing(fmt.Sprintf("EKS cluster %q", name))
	case err != nil:
		return nil, err
	case out.Cluster == nil || out.Cluster.ResourcesVpcConfig == nil || len(out.Cluster.ResourcesVpcConfig.SubnetIds) == 0:
		return nil, fmt.Errorf("EKS cluster %q stands in no VPC\n\tif it is only registered with EKS, give its VPC with --vpc", name)
	}
	if config := out.Cluster.ResourcesVpcConfig; aws.ToString(config.VpcId) == "" {
		id, err := a.vpcOf(ctx, cluster.Value[string]{V: config.SubnetIds[0]})
		config.VpcId = &id
		return out.Cluster, err
	}
	return out.Cluster, nil
}

func (a *account) vpcOf(ctx context.Context, subnet cluster.Value[string]) (string, error) {
	l := &lister{account: a}
	for _, s := range subnets(ctx, l, ec2.NewFromConfig(a.config), where("subnet-id", subnet.V)) {
		if aws.ToString(s.SubnetId) == subnet.V { // a filter takes wildcards
			return aws.ToString(s.VpcId), nil
		}
	}
	if l.err != nil {
		return "", l.err
	}
	return "", cluster.Problem{Pos: subnet.Pos, Message: a.missing(subnet.V).Error()}
}

func subnets(ctx context.Context, l *lister, client *ec2.Client, filters []types.Filter) []types.Subnet {
	return list(ctx, l, "ec2:DescribeSubnets", func(ctx context.Context, token *string) ([]types.Subnet, *string, error) {
		out, err := client.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: filters, MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.Subnets, out.NextToken, nil
	})
}

func tables(ctx context.Context, l *lister, client *ec2.Client, id string) []types.RouteTable {
	return list(ctx, l, "ec2:DescribeRouteTables", func(ctx context.Context, token *string) ([]types.RouteTable, *string, error) {
		out, err := client.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{Filters: where("vpc-id", id), MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.RouteTables, out.NextToken, nil
	})
}

// fetch makes its calls one after another, as they share the account's rate limit with the cluster's own.
func (a *account) fetch(ctx context.Context, id string, s *snapshot) error {
	client, l := ec2.NewFromConfig(a.config), &lister{account: a}
	var out *ec2.DescribeVpcsOutput
	err := a.call(ctx, "ec2:DescribeVpcs", func(ctx context.Context) (err error) {
		out, err = client.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{id}})
		return err
	})
	if errors.Is(err, errNotFound) || err == nil && len(out.Vpcs) == 0 {
		return a.missing(id)
	} else if err != nil {
		return err
	}
	s.region, s.vpc = a.config.Region, out.Vpcs[0]
	s.subnets, s.tables = subnets(ctx, l, client, where("vpc-id", id)), tables(ctx, l, client, id)
	s.endpoints = list(ctx, l, "ec2:DescribeVpcEndpoints", func(ctx context.Context, token *string) ([]types.VpcEndpoint, *string, error) {
		out, err := client.DescribeVpcEndpoints(ctx, &ec2.DescribeVpcEndpointsInput{Filters: where("vpc-id", id), MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.VpcEndpoints, out.NextToken, nil
	})
	s.fetchGateways(ctx, l, client, id)
	s.fetchPeers(ctx, l, client, id)
	s.fetchPrefixLists(ctx, l, client)
	if l.err == nil && len(s.subnets) == 0 {
		return fmt.Errorf("%s has no subnet that this account can see\n\tcheck the id, and the account (AWS_PROFILE)", id)
	}
	return l.err
}

func (s *snapshot) fetchGateways(ctx context.Context, l *lister, client *ec2.Client, id string) {
	s.internet = list(ctx, l, "ec2:DescribeInternetGateways", func(ctx context.Context, token *string) ([]types.InternetGateway, *string, error) {
		out, err := client.DescribeInternetGateways(ctx, &ec2.DescribeInternetGatewaysInput{Filters: where("attachment.vpc-id", id), MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.InternetGateways, out.NextToken, nil
	})
	s.nats = list(ctx, l, "ec2:DescribeNatGateways", func(ctx context.Context, token *string) ([]types.NatGateway, *string, error) {
		out, err := client.DescribeNatGateways(ctx, &ec2.DescribeNatGatewaysInput{Filter: where("vpc-id", id), MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.NatGateways, out.NextToken, nil
	})
	s.egressOnly = list(ctx, l, "ec2:DescribeEgressOnlyInternetGateways", func(ctx context.Context, token *string) ([]types.EgressOnlyInternetGateway, *string, error) {
		out, err := client.DescribeEgressOnlyInternetGateways(ctx, &ec2.DescribeEgressOnlyInternetGatewaysInput{MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.EgressOnlyInternetGateways, out.NextToken, nil
	})
}

func (s *snapshot) fetchPeers(ctx context.Context, l *lister, client *ec2.Client, id string) {
	s.transit = list(ctx, l, "ec2:DescribeTransitGatewayVpcAttachments", func(ctx context.Context, token *string) ([]types.TransitGatewayVpcAttachment, *string, error) {
		out, err := client.DescribeTransitGatewayVpcAttachments(ctx, &ec2.DescribeTransitGatewayVpcAttachmentsInput{Filters: where("vpc-id", id), MaxResults: new(pageSize), NextToken: token})
		if err != nil {
			return nil, nil, err
		}
		return out.TransitGatewayVpcAttachments, out.NextToken, nil
	})
	// Filters must all hold, so each end takes a call.
	for _, end := range []string{"requester-vpc-info.vpc-id", "accepter-vpc-info.vpc-id"} {
		s.peerings = append(s.peerings, list(ctx, l, "ec2:DescribeVpcPeeringConnections", func(ctx context.Context, token *string) ([]types.VpcPeeringConnection, *string, error) {
			out, err := client.DescribeVpcPeeringConnections(ctx, &ec2.DescribeVpcPeeringConnectionsInput{Filters: where(end, id), MaxResults: new(pageSize), NextToken: token})
			if err != nil {
				return nil, nil, err
			}
			return out.VpcPeeringConnections, out.NextToken, nil
		})...)
	}
	s.farTables = map[string][]types.RouteTable{}
	for _, p := range s.peerings {
		far := farEnd(p, id)
		if far == nil || !active(p) || aws.ToString(far.OwnerId) != aws.ToString(s.vpc.OwnerId) || far.Region != nil && *far.Region != s.region {
			continue
		}
		if vpc := aws.ToString(far.VpcId); s.farTables[vpc] == nil {
			s.farTables[vpc] = tables(ctx, l, client, vpc)
		}
	}
}

func (s *snapshot) fetchPrefixLists(ctx context.Context, l *lister, client *ec2.Client) {
	s.prefixLists = map[string][]types.PrefixListEntry{}
	all := slices.Clone(s.tables)
	for _, far := range s.farTables {
		all = append(all, far...)
	}
	for _, t := range all {
		for _, r := range t.Routes {
			id := aws.ToString(r.DestinationPrefixListId)
			if _, asked := s.prefixLists[id]; asked || id == "" || toEndpoint(r) {
				continue
			}
			s.prefixLists[id] = list(ctx, l, "ec2:GetManagedPrefixListEntries", func(ctx context.Context, token *string) ([]types.PrefixListEntry, *string, error) {
				out, err := client.GetManagedPrefixListEntries(ctx, &ec2.GetManagedPrefixListEntriesInput{PrefixListId: &id, MaxResults: new(pageSize), NextToken: token})
				if err != nil {
					return nil, nil, err
				}
				return out.Entries, out.NextToken, nil
			})
		}
	}
}

// toEndpoint tells a gateway endpoint's own route. One to a firewall's endpoint has a range for its destination.
func toEndpoint(r types.Route) bool {
	return r.DestinationPrefixListId != nil && strings.HasPrefix(aws.ToString(r.GatewayId), "vpce-")
}
