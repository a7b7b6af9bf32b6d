package discover_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func serve(t *testing.T, items map[string]string) *sandbox.Metadata {
	t.Helper()
	mock := sandbox.NewMetadata(t, items)
	for _, setting := range mock.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	return mock
}

const (
	primaryMAC, secondMAC = "0a:00:00:00:00:09", "0a:00:00:00:00:01"
	primaryDir, secondDir = "network/interfaces/macs/" + primaryMAC + "/", "network/interfaces/macs/" + secondMAC + "/"
)

func instanceItems() map[string]string {
	return map[string]string{
		"mac":                                 primaryMAC,
		"network/interfaces/macs/":            secondMAC + "/\n" + primaryMAC + "/",
		primaryDir + "device-number":          "0",
		primaryDir + "local-ipv4s":            "10.0.0.50\n10.0.0.12\n10.0.0.11",
		primaryDir + "subnet-ipv4-cidr-block": "10.0.0.0/24",
		primaryDir + "vpc-ipv4-cidr-blocks":   "10.0.0.0/16\n100.64.0.0/16",
		primaryDir + "vpc-ipv6-cidr-blocks":   "2001:db8:0:0:0:0:0:0/56",
		secondDir + "device-number":           "1",
		secondDir + "local-ipv4s":             "169.254.7.7",
		secondDir + "ipv6s":                   "2001:db8:0:1::5",
		secondDir + "ipv6-prefix":             "2001:db8:0:1:1:0:0:0/80",
		secondDir + "subnet-ipv6-cidr-blocks": "2001:db8:0:1:0:0:0:0/64",
	}
}

func TestENIsAreMatchedToLinksByMAC(t *testing.T) {
	serve(t, instanceItems())
	instance, err := discover.ReadInstance(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got, want := prefixes.Join(instance.VPC), "10.0.0.0/16, 100.64.0.0/16, 2001:db8::/56"; got != want {
		t.Errorf("the VPC is %s, want %s", got, want)
	}
	if diff := cmp.Diff(cluster.Families(), instance.Families()); diff != "" {
		t.Errorf("families (-want +got):\n%s", diff)
	}

	primary, bare := link("ens5", true, "10.0.0.11/32", "10.0.0.50/24"), link("ens6", false)
	primary.MAC, bare.MAC = primaryMAC, secondMAC
	links, err := instance.Attach([]discover.Link{bare, primary})
	if err != nil {
		t.Fatal(err)
	}
	want := []plan.Link{
		{Name: "ens6", Addresses: prefixes.Must("2001:db8:0:1::5/64"), ENI: &plan.ENI{
			Device: 1, Subnets: prefixes.Must("2001:db8:0:1::/64"), PodAddresses: prefixes.Must("2001:db8:0:1:1::/80"),
		}},
		{Name: "ens5", DefaultRoute: true, Addresses: prefixes.Must("10.0.0.50/24"), ENI: &plan.ENI{
			Subnets: prefixes.Must("10.0.0.0/24"), PodAddresses: prefixes.Must("10.0.0.11/32", "10.0.0.12/32"),
		}},
	}
	if diff := cmp.Diff(want, []plan.Link{links[0].Link, links[1].Link}, byValue); diff != "" {
		t.Errorf("links (-want +got):\n%s", diff)
	}
	if _, err := instance.Attach([]discover.Link{primary}); err == nil || !strings.Contains(err.Error(), secondMAC) {
		t.Errorf("an ENI without a link gave %v", err)
	}
}

func TestBadMetadataNamesItsItem(t *testing.T) {
	for item, value := range map[string]string{
		primaryDir + "local-ipv4s":  "<html>",
		secondDir + "ipv6-prefix":   "2001:db8::1",
		secondDir + "device-number": "",
		"network/interfaces/macs/":  secondMAC + "/",
	} {
		items := instanceItems()
		items[item] = value
		serve(t, items)
		if _, err := discover.ReadInstance(t.Context()); err == nil || !strings.Contains(err.Error(), item) {
			t.Errorf("%s = %q gave %v", item, value, err)
		}
	}
}

func TestDisabledMetadataIsNotContacted(t *testing.T) {
	mock := serve(t, instanceItems())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	if _, err := discover.ReadInstance(t.Context()); err == nil || mock.Requests() != 0 {
		t.Errorf("got %v after %d requests", err, mock.Requests())
	}
}

func TestAliasRanges(t *testing.T) {
	const dir = "instance/network-interfaces/0/ip-aliases/"
	for want, items := range map[string]map[string]string{
		"10.4.1.0/24, fd20::/112": {dir: "0\n1\n", dir + "0": "10.4.1.0/24", dir + "1": "fd20::/112"},
		"":                        {},
	} {
		serve(t, items)
		if got, err := discover.AliasRanges(t.Context()); err != nil || prefixes.Join(got) != want {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}
