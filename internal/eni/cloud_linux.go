package eni

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/ec2client"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// callLimit bounds one call, with the fetching of credentials.
const callLimit = 15 * time.Second

type operation[In, Out any] func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

// A cloud is EC2, for one instance. It holds methods and not the client; see package ec2client.
type cloud struct {
	instance string
	count    func(action, result string)

	describeENIs    operation[ec2.DescribeNetworkInterfacesInput, ec2.DescribeNetworkInterfacesOutput]
	describeSubnets operation[ec2.DescribeSubnetsInput, ec2.DescribeSubnetsOutput]
	describeTypes   operation[ec2.DescribeInstanceTypesInput, ec2.DescribeInstanceTypesOutput]
	createENI       operation[ec2.CreateNetworkInterfaceInput, ec2.CreateNetworkInterfaceOutput]
	attachENI       operation[ec2.AttachNetworkInterfaceInput, ec2.AttachNetworkInterfaceOutput]
	modifyENI       operation[ec2.ModifyNetworkInterfaceAttributeInput, ec2.ModifyNetworkInterfaceAttributeOutput]
	detachENI       operation[ec2.DetachNetworkInterfaceInput, ec2.DetachNetworkInterfaceOutput]
	deleteENI       operation[ec2.DeleteNetworkInterfaceInput, ec2.DeleteNetworkInterfaceOutput]
	assign4         operation[ec2.AssignPrivateIpAddressesInput, ec2.AssignPrivateIpAddressesOutput]
	assign6         operation[ec2.AssignIpv6AddressesInput, ec2.AssignIpv6AddressesOutput]
	unassign4       operation[ec2.UnassignPrivateIpAddressesInput, ec2.UnassignPrivateIpAddressesOutput]
	unassign6       operation[ec2.UnassignIpv6AddressesInput, ec2.UnassignIpv6AddressesOutput]
}

func connect(ctx context.Context, instance, region string, count func(action, result string)) (*cloud, error) {
	// The SDK must not retry: a request for addresses has no token, and would be granted twice.
	c, err := ec2client.New(ctx, config.WithRegion(region), config.WithRetryMaxAttempts(1))
	if err != nil {
		return nil, err
	}
	return &cloud{
		instance, count, c.DescribeNetworkInterfaces, c.DescribeSubnets, c.DescribeInstanceTypes,
		c.CreateNetworkInterface, c.AttachNetworkInterface, c.ModifyNetworkInterfaceAttribute, c.DetachNetworkInterface, c.DeleteNetworkInterface,
		c.AssignPrivateIpAddresses, c.AssignIpv6Addresses, c.UnassignPrivateIpAddresses, c.UnassignIpv6Addresses,
	}, nil
}

// call's error is a [*fault].
func call[In, Out any](ctx context.Context, c *cloud, action, subject string, op operation[In, Out], in *In) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	out, err := op(ctx, in)
	if err != nil {
		f := explain(action, subject, err)
		c.count(action, string(f.cause))
		return nil, f
	}
	c.count(action, "ok")
	return out, nil
}

func filter(name, value string) types.Filter {
	return types.Filter{Name: &name, Values: []string{value}}
}

// enis lists without MaxResults, and so gets all at once.
func (c *cloud) enis(ctx context.Context, by string) ([]types.NetworkInterface, error) {
	out, err := call(ctx, c, "DescribeNetworkInterfaces", c.instance, c.describeENIs,
		&ec2.DescribeNetworkInterfacesInput{Filters: []types.Filter{filter(by, c.instance)}})
	if err != nil {
		return nil, err
	}
	return out.NetworkInterfaces, nil
}

// nicOf reads EC2's description. Blocks has all IPv6 addresses, the ENI's own among them.
func (c *cloud) nicOf(e *types.NetworkInterface) *nic {
	n := &nic{ID: aws.ToString(e.NetworkInterfaceId), MAC: strings.ToLower(aws.ToString(e.MacAddress)), Subnet: aws.ToString(e.SubnetId)}
	if a := e.Attachment; a != nil {
		n.Card, n.Device, n.Marked = int(aws.ToInt32(a.NetworkCardIndex)), int(aws.ToInt32(a.DeviceIndex)), aws.ToBool(a.DeleteOnTermination)
		if a.Status != types.AttachmentStatusDetaching && a.Status != types.AttachmentStatusDetached {
			n.Attachment = aws.ToString(a.AttachmentId)
		}
	}
	tagged := func(key, value string) bool {
		return slices.ContainsFunc(e.TagSet, func(t types.Tag) bool {
			return aws.ToString(t.Key) == key && strings.EqualFold(aws.ToString(t.Value), value)
		})
	}
	ordinary := slices.Contains([]types.NetworkInterfaceType{"", types.NetworkInterfaceTypeInterface, types.NetworkInterfaceTypeEfa}, e.InterfaceType)
	switch {
	case tagged(UnmanagedTag, "true") || tagged(NoManageTag, "true") || !ordinary || aws.ToBool(e.RequesterManaged) || n.Card != 0:
		n.Role = foreign
	case tagged(InstanceTag, c.instance):
		n.Role = created
	default:
		n.Role = borrowed
	}
	for _, g := range e.Groups {
		n.Groups = append(n.Groups, aws.ToString(g.GroupId))
	}
	slices.Sort(n.Groups)

	add := func(text *string, pinned bool) {
		for _, p := range parseBlocks(aws.ToString(text)) {
			n.Blocks = append(n.Blocks, &block{Prefix: p, Pinned: pinned})
		}
	}
	own := []*string{e.PrivateIpAddress, e.Ipv6Address}
	for _, a := range e.PrivateIpAddresses {
		if aws.ToBool(a.Primary) {
			own = append(own, a.PrivateIpAddress)
		} else {
			add(a.PrivateIpAddress, a.Association != nil)
		}
	}
	for _, a := range e.Ipv6Addresses {
		own = append(own, a.Ipv6Address)
		add(a.Ipv6Address, false)
	}
	for _, p := range e.Ipv4Prefixes {
		add(p.Ipv4Prefix, false)
	}
	for _, p := range e.Ipv6Prefixes {
		add(p.Ipv6Prefix, false)
	}
	for _, p := range parseBlocks(aws.ToStringSlice(own)...) {
		if !cluster.FamilyOf(p.Addr()).Addr(n.Own).IsValid() {
			n.Own = append(n.Own, p.Addr())
		}
	}
	return n
}

// parseBlocks reads addresses and prefixes, and passes over what is neither, such as an absent field.
func parseBlocks(texts ...string) (blocks []netip.Prefix) {
	for _, text := range texts {
		if a, err := netip.ParseAddr(text); err == nil {
			blocks = append(blocks, prefixes.Single(a))
		} else if p, err := netip.ParsePrefix(text); err == nil {
			blocks = append(blocks, p.Masked())
		}
	}
	return blocks
}

// A subnet is one of those in the instance's VPC and zone.
type subnet struct {
	id     string
	ranges []netip.Prefix
	// free counts IPv4 addresses.
	free int
}

func (s subnet) String() string { return "subnet " + s.id + " (" + prefixes.Join(s.ranges) + ")" }

func (c *cloud) subnets(ctx context.Context, vpc, zone string) (all []subnet, err error) {
	out, err := call(ctx, c, "DescribeSubnets", vpc, c.describeSubnets,
		&ec2.DescribeSubnetsInput{Filters: []types.Filter{filter("vpc-id", vpc), filter("availability-zone", zone)}})
	if err != nil {
		return nil, err
	}
	for _, s := range out.Subnets {
		texts := []string{aws.ToString(s.CidrBlock)}
		for _, a := range s.Ipv6CidrBlockAssociationSet {
			if a.Ipv6CidrBlockState == nil || a.Ipv6CidrBlockState.State == types.SubnetCidrBlockStateCodeAssociated {
				texts = append(texts, aws.ToString(a.Ipv6CidrBlock))
			}
		}
		all = append(all, subnet{aws.ToString(s.SubnetId), parseBlocks(texts...), int(aws.ToInt32(s.AvailableIpAddressCount))})
	}
	return all, nil
}

// limits are an instance type's, on its first network card.
type limits struct {
	// addresses is per ENI and family, its own included. A prefix counts as one.
	enis, addresses int
	xen             bool
}

func (c *cloud) limits(ctx context.Context, instanceType string) (limits, error) {
	out, err := call(ctx, c, "DescribeInstanceTypes", instanceType, c.describeTypes,
		&ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{types.InstanceType(instanceType)}})
	if err != nil {
		return limits{}, err
	}
	if len(out.InstanceTypes) == 0 || out.InstanceTypes[0].NetworkInfo == nil {
		return limits{}, faultf(misconfigured, "EC2 gives no limits for a %s: set the pool's enis", instanceType)
	}
	t := out.InstanceTypes[0]
	enis := t.NetworkInfo.MaximumNetworkInterfaces
	for _, card := range t.NetworkInfo.NetworkCards {
		if aws.ToInt32(card.NetworkCardIndex) == 0 {
			enis = card.MaximumNetworkInterfaces
		}
	}
	return limits{int(aws.ToInt32(enis)), int(aws.ToInt32(t.NetworkInfo.Ipv4AddressesPerInterface)), t.Hypervisor == types.InstanceTypeHypervisorXen}, nil
}

// create tags the ENI in the same call, so that none exists that could not be found again.
func (c *cloud) create(ctx context.Context, o *order, in subnet) (*nic, error) {
	request := &ec2.CreateNetworkInterfaceInput{
		ClientToken: &o.Token, SubnetId: &o.Subnet, Groups: o.Groups, Description: new("Plumbline pods on " + c.instance),
		TagSpecifications: []types.TagSpecification{{
			ResourceType: types.ResourceTypeNetworkInterface, Tags: []types.Tag{{Key: new(InstanceTag), Value: &c.instance}},
		}},
	}
	if o.IPv6 {
		request.Ipv6AddressCount = new(int32(1))
	}
	out, err := call(ctx, c, "CreateNetworkInterface", in.String(), c.createENI, request)
	if err != nil {
		return nil, err
	} else if out.NetworkInterface == nil {
		return nil, faultf(unavailable, "EC2's answer to CreateNetworkInterface holds no ENI")
	}
	return c.nicOf(out.NetworkInterface), nil
}

func (c *cloud) attach(ctx context.Context, n *nic) (attachment string, err error) {
	out, err := call(ctx, c, "AttachNetworkInterface", n.ID, c.attachENI,
		&ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: &n.ID, InstanceId: &c.instance, DeviceIndex: new(int32(n.Device))})
	if err != nil {
		return "", err
	}
	return aws.ToString(out.AttachmentId), nil
}

// mark has the ENI deleted with the instance. EC2 changes one attribute in a call.
func (c *cloud) mark(ctx context.Context, n *nic) error {
	_, err := call(ctx, c, "ModifyNetworkInterfaceAttribute", n.ID, c.modifyENI, &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: &n.ID, Attachment: &types.NetworkInterfaceAttachmentChanges{AttachmentId: &n.Attachment, DeleteOnTermination: new(true)},
	})
	return err
}

func (c *cloud) setGroups(ctx context.Context, n *nic, groups []string) error {
	_, err := call(ctx, c, "ModifyNetworkInterfaceAttribute", n.ID, c.modifyENI,
		&ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &n.ID, Groups: groups})
	return err
}

func (c *cloud) detach(ctx context.Context, n *nic) error {
	_, err := call(ctx, c, "DetachNetworkInterface", n.ID, c.detachENI, &ec2.DetachNetworkInterfaceInput{AttachmentId: &n.Attachment})
	return err
}

func (c *cloud) remove(ctx context.Context, n *nic) error {
	_, err := call(ctx, c, "DeleteNetworkInterface", n.ID, c.deleteENI, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &n.ID})
	return err
}

// assign lets EC2 choose, and never allows it to take an address from another ENI.
func (c *cloud) assign(ctx context.Context, n *nic, f cluster.Family, whole bool, count int) ([]netip.Prefix, error) {
	singles, wholes, subject := new(int32(count)), (*int32)(nil), subnet{id: n.Subnet, ranges: n.Ranges}.String()
	if whole {
		singles, wholes = nil, singles
	}
	if f == cluster.IPv6 {
		out, err := call(ctx, c, "AssignIpv6Addresses", subject, c.assign6,
			&ec2.AssignIpv6AddressesInput{NetworkInterfaceId: &n.ID, Ipv6AddressCount: singles, Ipv6PrefixCount: wholes})
		if err != nil {
			return nil, err
		}
		return parseBlocks(slices.Concat(out.AssignedIpv6Addresses, out.AssignedIpv6Prefixes)...), nil
	}
	out, err := call(ctx, c, "AssignPrivateIpAddresses", subject, c.assign4,
		&ec2.AssignPrivateIpAddressesInput{NetworkInterfaceId: &n.ID, SecondaryPrivateIpAddressCount: singles, Ipv4PrefixCount: wholes})
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, a := range out.AssignedPrivateIpAddresses {
		texts = append(texts, aws.ToString(a.PrivateIpAddress))
	}
	for _, p := range out.AssignedIpv4Prefixes {
		texts = append(texts, aws.ToString(p.Ipv4Prefix))
	}
	return parseBlocks(texts...), nil
}

// unassign takes blocks of one family.
func (c *cloud) unassign(ctx context.Context, n *nic, blocks []*block) (err error) {
	var singles, wholes []string
	for _, b := range blocks {
		if b.Prefix.IsSingleIP() {
			singles = append(singles, b.Prefix.Addr().String())
		} else {
			wholes = append(wholes, b.Prefix.String())
		}
	}
	if blocks[0].family() == cluster.IPv6 {
		_, err = call(ctx, c, "UnassignIpv6Addresses", n.ID, c.unassign6,
			&ec2.UnassignIpv6AddressesInput{NetworkInterfaceId: &n.ID, Ipv6Addresses: singles, Ipv6Prefixes: wholes})
	} else {
		_, err = call(ctx, c, "UnassignPrivateIpAddresses", n.ID, c.unassign4,
			&ec2.UnassignPrivateIpAddressesInput{NetworkInterfaceId: &n.ID, PrivateIpAddresses: singles, Ipv4Prefixes: wholes})
	}
	return err
}
