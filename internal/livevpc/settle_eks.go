package livevpc

import (
	"cmp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/awsvpc"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// settleEKS adds what DescribeCluster tells beyond the VPC.
func (s *settlement) settleEKS() {
	c := s.vpc.cluster
	name := word(c.Name)
	at := cluster.InAWS("eks/" + name)
	s.Name = field.OrDefault(s.Name, name, at)

	network := cmp.Or(c.KubernetesNetworkConfig, &types.KubernetesNetworkConfigResponse{})
	family := cluster.IPv4
	if network.IpFamily == types.IpFamilyIpv6 {
		family = cluster.IPv6
	}
	if have := s.Pods.Families; have.IsSet() && !slices.Equal(have.Values(), []cluster.Family{family}) {
		s.differs(have.Pos, "pods have %v here, but %s at %s", have.Values(), family, at)
	} else if !have.IsSet() && len(s.Pods.CIDRs.Items) == 0 {
		s.Pods.Families = cluster.ListOf(written(at), family)
	}
	services := family.Ranges(parse(network.ServiceIpv4Cidr, network.ServiceIpv6Cidr))
	if have := s.Services.CIDRs; len(services) > 0 && len(have.Items) == 0 {
		s.Services.Pos, s.Services.CIDRs = s.Services.Pos.Or(at), cluster.ListOf(written(at), services...)
	} else if len(services) > 0 && !slices.Equal(have.Values(), services) {
		s.differs(have.Pos, "the service range is %s here, but %s at %s", prefixes.Join(have.Values()), prefixes.Join(services), at)
	}
	if p := &s.Pods; !p.Dataplane.IsSet() && !p.Addresses.IsSet() && len(p.CIDRs.Items) == 0 {
		p.Pos, p.Dataplane = p.Pos.Or(at), cluster.DefaultAt(cluster.AmazonVPC, at)
		s.assume("The cluster's add-ons are not read; it is taken to run aws-node, with its default settings unless a file gives them.")
	}

	ids := cluster.ListOf(cluster.Source{Pos: at, Origin: cluster.Default}, c.ResourcesVpcConfig.SubnetIds...)
	own := s.namesOf(ids)
	if len(s.Nodes) == 0 {
		s.Nodes = []cluster.Pool{{Pos: at}}
	}
	for i := range s.Nodes {
		p := &s.Nodes[i]
		if !p.Subnets.IsSet() && s.whole && len(own.Items) > 0 {
			p.Subnets = own
			s.assume("The cluster's node groups are not read; nodes are taken to stand in the cluster's subnets.")
		}
		if family == cluster.IPv6 && s.Pods.Dataplane.V == cluster.AmazonVPC { // the only way in which it gives IPv6 addresses
			p.PrefixDelegation = field.OrDefault(p.PrefixDelegation, true, at)
		}
	}
	if !s.Network.ControlPlane.Managed() {
		home := &cluster.Subnet{}
		if len(own.Items) > 0 {
			home = &s.Network.Subnets[slices.IndexFunc(s.Network.Subnets, func(n cluster.Subnet) bool { return n.Name.V == own.Items[0].V })]
		}
		plane, assumption := awsvpc.ControlPlaneIn(home, at)
		s.Network.ControlPlane = plane
		s.note(assumption)
	}
	if !c.ResourcesVpcConfig.EndpointPrivateAccess {
		s.assume("The API endpoint has no private access, so nodes reach it over the internet: pod → control-plane holds only where pod → internet does.")
	}
}
