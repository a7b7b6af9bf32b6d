package ec2sim_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/ec2client"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

// launch returns a t3.medium in a dual-stack /26, and the SDK's clients as they are on it.
func launch(t *testing.T) (*sandbox.VPC, *sandbox.Instance, *ec2.Client, *imds.Client) {
	t.Helper()
	vpc := sandbox.NewVPC(t, prefixes.Must("10.0.0.0/16", "2001:db8::/56"),
		ec2sim.Subnet{ID: "subnet-a", CIDRs: prefixes.Must("10.0.0.0/26", "2001:db8::/64")},
		ec2sim.Subnet{ID: "subnet-b", Zone: "elsewhere", CIDRs: prefixes.Must("10.0.1.0/24")})
	in := vpc.Launch(sandbox.NewHost(t, "node"), ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-a"})
	for _, setting := range in.Env {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, at string) (c net.Conn, err error) {
		err = in.Do(func() (err error) {
			c, err = new(net.Dialer).DialContext(ctx, network, at)
			return err
		})
		return c, err
	}}}
	client, err := ec2client.New(t.Context(), config.WithHTTPClient(web), config.WithEC2IMDSRegion(func(o *config.UseEC2IMDSRegion) {
		o.Client = imds.New(imds.Options{HTTPClient: web})
	}), config.WithRetryMaxAttempts(1))
	if err != nil {
		t.Fatal(err)
	}
	return vpc, in, client, imds.New(imds.Options{HTTPClient: web})
}

func want(t *testing.T, code string, err error) {
	t.Helper()
	if refusal, ok := errors.AsType[smithy.APIError](err); (code != "" || err != nil) && (!ok || refusal.ErrorCode() != code) {
		t.Fatalf("got %v, want the code %q", err, code)
	}
}

func TestLifeOfAnENI(t *testing.T) {
	vpc, in, client, _ := launch(t)
	create := func(subnet, token string) (*types.NetworkInterface, error) {
		out, err := client.CreateNetworkInterface(t.Context(), &ec2.CreateNetworkInterfaceInput{
			SubnetId: &subnet, ClientToken: &token, Groups: []string{"sg-1"},
			TagSpecifications: []types.TagSpecification{{ResourceType: "network-interface", Tags: []types.Tag{{Key: new("owner"), Value: new("<" + token + ">")}}}},
		})
		if err != nil {
			return nil, err
		}
		return out.NetworkInterface, nil
	}
	attach := func(subnet, token string, device int32) error {
		e, err := create(subnet, token)
		want(t, "", err)
		_, err = client.AttachNetworkInterface(t.Context(), &ec2.AttachNetworkInterfaceInput{InstanceId: &in.ID, NetworkInterfaceId: e.NetworkInterfaceId, DeviceIndex: &device})
		return err
	}
	links := func() (n int) {
		in.Must(func() error {
			list, err := netlink.LinkList()
			for _, l := range list {
				if l.Type() == "veth" {
					n++
				}
			}
			return err
		})
		return n
	}

	vpc.After(func(ec2sim.Call) error { return ec2sim.ErrHangUp })
	if _, err := create("subnet-a", "one"); err == nil {
		t.Fatal("a call that was hung up on succeeded")
	}
	vpc.After(nil)
	want(t, "", attach("subnet-a", "one", 1))
	if n := len(vpc.ENIs()); n != 2 {
		t.Fatalf("a repeated token left %d ENIs, want 2", n)
	}
	_, err := create("subnet-b", "one")
	want(t, "IdempotentParameterMismatch", err)
	want(t, "InvalidNetworkInterface.InUse", attach("subnet-a", "one", 2))
	want(t, "InvalidParameterValue", attach("subnet-a", "two", 1))
	want(t, "InvalidParameterCombination", attach("subnet-b", "far", 2))
	want(t, "", attach("subnet-a", "two", 2))
	want(t, "AttachmentLimitExceeded", attach("subnet-a", "three", 3))
	if n := links(); n != 3 {
		t.Fatalf("the node has %d links, want 3", n)
	}

	found, err := client.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{Filters: []types.Filter{
		{Name: new("attachment.instance-id"), Values: []string{in.ID}}, {Name: new("tag:owner"), Values: []string{"<t*"}},
	}})
	want(t, "", err)
	if len(found.NetworkInterfaces) != 1 {
		t.Fatalf("the filters passed %d ENIs, want 1", len(found.NetworkInterfaces))
	}
	two := found.NetworkInterfaces[0]
	if *two.Attachment.DeviceIndex != 2 || *two.Attachment.DeleteOnTermination || *two.Groups[0].GroupId != "sg-1" || !*two.PrivateIpAddresses[0].Primary {
		t.Errorf("described as %+v", two)
	}
	remove := func() error {
		_, err := client.DeleteNetworkInterface(t.Context(), &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: two.NetworkInterfaceId})
		return err
	}
	want(t, "InvalidNetworkInterface.InUse", remove())
	_, err = client.DetachNetworkInterface(t.Context(), &ec2.DetachNetworkInterfaceInput{AttachmentId: two.Attachment.AttachmentId})
	want(t, "", err)
	want(t, "", remove())
	want(t, "InvalidNetworkInterfaceID.NotFound", remove())
	if n := links(); n != 2 {
		t.Fatalf("the node has %d links after a detachment, want 2", n)
	}

	one := vpc.ENIs()[1]
	_, err = client.ModifyNetworkInterfaceAttribute(t.Context(), &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: &one.ID, Attachment: &types.NetworkInterfaceAttachmentChanges{AttachmentId: &one.Attachment, DeleteOnTermination: new(true)},
	})
	want(t, "", err)
	want(t, "", vpc.Terminate(in.ID))
	if left := vpc.ENIs(); len(left) != 2 || left[0].Tags["owner"] != "<far>" {
		t.Errorf("termination left %v, want the two that were never attached", left)
	}
}

func TestAddressesRunOut(t *testing.T) {
	vpc, in, client, _ := launch(t)
	assign := func(addresses, delegated int32) (*ec2.AssignPrivateIpAddressesOutput, error) {
		return client.AssignPrivateIpAddresses(t.Context(), &ec2.AssignPrivateIpAddressesInput{
			NetworkInterfaceId: &in.Primary.ID, SecondaryPrivateIpAddressCount: &addresses, Ipv4PrefixCount: &delegated,
		})
	}
	for _, c := range []struct {
		occupied             []string
		addresses, delegated int32
		code                 string
	}{
		{nil, 6, 0, "PrivateIpAddressLimitExceeded"},
		{nil, 1, 1, "InvalidParameterCombination"},
		{[]string{"10.0.0.20/32", "10.0.0.40/32"}, 0, 1, "InsufficientCidrBlocks"},
		{[]string{"10.0.0.8/29", "10.0.0.16/28", "10.0.0.32/27"}, 0, 1, "InvalidParameterValue"},
		{[]string{"10.0.0.8/29", "10.0.0.16/28", "10.0.0.32/27"}, 4, 0, "InsufficientFreeAddressesInSubnet"},
	} {
		vpc.Occupy(prefixes.Must(c.occupied...)...)
		_, err := assign(c.addresses, c.delegated)
		want(t, c.code, err)
	}
	vpc.Occupy()
	got, err := assign(0, 2)
	want(t, "", err)
	if p := *got.AssignedIpv4Prefixes[1].Ipv4Prefix; p != "10.0.0.32/28" {
		t.Errorf("the second prefix is %s", p)
	}
	subnets, err := client.DescribeSubnets(t.Context(), &ec2.DescribeSubnetsInput{Filters: []types.Filter{{Name: new("availability-zone"), Values: []string{ec2sim.Zone}}}})
	want(t, "", err)
	if n := *subnets.Subnets[0].AvailableIpAddressCount; len(subnets.Subnets) != 1 || n != 64-5-1-32 {
		t.Errorf("%d subnets, the first with %d free addresses", len(subnets.Subnets), n)
	}
	for _, code := range []string{"", "InvalidParameterValue"} {
		_, err = client.UnassignPrivateIpAddresses(t.Context(), &ec2.UnassignPrivateIpAddressesInput{NetworkInterfaceId: &in.Primary.ID, Ipv4Prefixes: []string{"10.0.0.32/28"}})
		want(t, code, err)
	}
	six, err := client.AssignIpv6Addresses(t.Context(), &ec2.AssignIpv6AddressesInput{NetworkInterfaceId: &in.Primary.ID, Ipv6PrefixCount: aws.Int32(1)})
	want(t, "", err)
	if p := netip.MustParsePrefix(six.AssignedIpv6Prefixes[0]); p.Bits() != 80 {
		t.Errorf("the IPv6 prefix is %s", p)
	}
	_, err = client.UnassignIpv6Addresses(t.Context(), &ec2.UnassignIpv6AddressesInput{NetworkInterfaceId: &in.Primary.ID, Ipv6Prefixes: six.AssignedIpv6Prefixes})
	want(t, "", err)
}

func TestFaults(t *testing.T) {
	vpc, in, client, metadata := launch(t)
	assign := func() error {
		_, err := client.AssignPrivateIpAddresses(t.Context(), &ec2.AssignPrivateIpAddressesInput{NetworkInterfaceId: &in.Primary.ID, SecondaryPrivateIpAddressCount: aws.Int32(1)})
		return err
	}
	vpc.Deny("AssignPrivateIpAddresses")
	want(t, "UnauthorizedOperation", assign())
	vpc.Deny()
	vpc.Throttle(1, 0)
	want(t, "", assign())
	want(t, "RequestLimitExceeded", assign())
	if calls := vpc.Calls(); len(calls) != 3 || calls[2].Instance != in.ID {
		t.Errorf("the calls were %v", calls)
	}
	vpc.Throttle(0, 0)

	for lag, addresses := range map[time.Duration]int{time.Hour: 1, 0: 2} {
		vpc.SetLag(ec2sim.Lag{Metadata: lag, Describe: lag})
		item, err := metadata.GetMetadata(t.Context(), &imds.GetMetadataInput{Path: "network/interfaces/macs/" + in.Primary.MAC.String() + "/local-ipv4s"})
		want(t, "", err)
		listed, _ := io.ReadAll(item.Content)
		found, err := client.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{})
		want(t, "", err)
		if described := found.NetworkInterfaces[0].PrivateIpAddresses; len(strings.Fields(string(listed))) != addresses || len(described) != addresses {
			t.Errorf("with a lag of %s, metadata lists %q and the API %d, want %d addresses", lag, listed, len(described), addresses)
		}
	}
}
