//go:build linux

package discover_test

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const (
	dualPods = "pods: {dataplane: calico, alongside: multus, cidrs: [10.244.0.0/16, 'fd44::/56']}\nservices: {dns: [10.96.0.53]}\n"
	subnet   = "network: {subnets: [{name: a, cidrs: [10.0.1.0/24, 'fd00:1::/64']}]}\n"
)

func TestTheDefaultRouteDoesNotDecideTheNodeIP(t *testing.T) {
	m := newMachine(t)
	m.secondNIC()
	m.want(m.run(discover(m.spec(dualPods+subnet)), 0), "nodeIP [10.0.1.10 fd00:1::10] from ens5, in the pool's subnet")
	m.want(m.run(discover(m.spec(dualPods+"nodes: [{interfaces: [{name: storage, cidr: 192.168.7.0/24}]}]")), 0), "nodeIP [10.0.1.10 fd00:1::10]")
	for _, choice := range []string{"unpinned", "eth0", "192.168.0.0/16"} {
		m.want(m.run(discover(m.spec(dualPods+subnet+"nodes: [{nodeIP: "+choice+"}]")), 0), "nodeIP [192.168.7.10 fd00:7::10] from spec.yaml:5")
	}

	m.env = []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=", "AWS_EC2_METADATA_DISABLED=true"}
	m.want(m.run(discover(m.spec(dualPods)), 1, "ambiguous", "ens5 (10.0.1.10/24, fd00:1::10/64) or eth0 (192.168.7.10/24", "--node-ip"), "nodeIP <nil>")
	m.run(discover(m.spec(dualPods+"network: {subnets: [{name: a, cidrs: [10.0.2.0/24, 'fd00:2::/64']}]}")), 1, "no link in the pool's subnet", "ens5")
	m.plug("eth1", "10.0.1.11/24")
	m.run(discover(m.spec(dualPods+subnet)), 1, "ambiguous", "ens5 (", "eth1 (10.0.1.11/24)")
}

func TestTheCloudsMACDecidesTheNodeIP(t *testing.T) {
	m := newMachine(t)
	m.plug("eth0", "10.0.1.20/24", "fd00:1::20/64")
	m.Route("0.0.0.0/0", "10.0.1.1")
	m.Address("ens5", "10.0.1.77/24", "fd00:1::99/64")
	// The kernel ranks this address secondary, and EC2 knows better.
	m.onEC2(denied, "local-ipv4", "10.0.1.77")
	m.want(m.run(discover(m.spec(dualPods+"network: {provider: aws}")), 0), "nodeIP [10.0.1.77 fd00:1::10] from EC2")
	m.want(m.run(discover(m.spec(dualPods)), 0), "nodeIP [10.0.1.77 fd00:1::10] from EC2")

	mock := m.Metadata(map[string]string{"instance/network-interfaces/0/mac": m.Link("eth0").Attrs().HardwareAddr.String()})
	m.env = mock.Env()
	m.want(m.run(discover(m.spec(dualPods+"network: {provider: gcp}")), 0), "nodeIP [10.0.1.20 fd00:1::20] from Compute Engine")
	asked := mock.Requests()
	m.run(discover(m.spec(dualPods+"network: {provider: metal}")), 1, "ambiguous")
	if mock.Requests() > asked {
		t.Error("a metadata service was asked on metal")
	}
}

func TestOnlyTheNodesOwnAddressesCount(t *testing.T) {
	m := newMachine(t)
	m.Bridge("docker0")
	m.Address("docker0", "172.17.0.1/16")
	m.plug("cali0", "10.244.3.1/24", "fd44::1/64")
	m.plug("cilium_host", "10.99.3.7/32")
	m.Address("ens5", "10.0.1.5/24", "10.0.1.200/32", "198.51.100.7/32", "169.254.20.10/32", "fd00:1::5/64", "10.244.9.1/24")
	m.SetSysctl("net/ipv6/conf/ens5/use_tempaddr", "2")
	ens5 := m.Link("ens5")
	add := func(cidr string, flags, preferred int) {
		m.Must(func() error {
			return netlink.AddrAdd(ens5, &netlink.Addr{
				IPNet: netipx.PrefixIPNet(netip.MustParsePrefix(cidr)), Flags: unix.IFA_F_NODAD | flags, PreferedLft: preferred, ValidLft: 3600,
			})
		})
	}
	add("fd00:1::6/64", unix.IFA_F_MANAGETEMPADDR, 3600)
	add("2001:db8:dead::10/64", 0, 0)
	m.want(m.run(discover(m.spec(dualPods)), 0), "nodeIP [10.0.1.10 fd00:1::10]")

	m.want(m.run(discover(m.spec("pods: {dataplane: calico, cidrs: [10.0.0.0/8]}\n"+subnet), "--cluster-dns=10.96.0.10"), 0), "nodeIP [10.0.1.10]")

	add("2001:db8:1::10/64", 0, 3600)
	m.run(discover(m.spec(dualPods)), 1, "ambiguous", "fd00:1::10/64", "2001:db8:1::10/64")
	m.want(m.run(discover(m.spec(dualPods+subnet)), 0), "nodeIP [10.0.1.10 fd00:1::10]")
}

func TestMaxPodsIsWhatFits(t *testing.T) {
	m := newMachine(t)
	m.onEC2(denied)
	const eni = "pods: {dataplane: amazon-vpc}\nservices: {dns: [172.20.0.10]}\n"
	m.want(m.run(discover(m.spec(eni)), 0), "maxPods 29 from m5.large")
	m.want(m.run(discover(m.spec(eni+"nodes: [{prefixDelegation: true}]")), 0), "maxPods 110")
	m.want(m.run(discover(m.spec(eni+"nodes: [{instanceType: t3.medium}]")), 0, "this instance is a m5.large"), "maxPods 17")
	m.want(m.run(discover(m.spec(eni+"nodes: [{maxPods: 58}]")), 0, "only 29 fit"), "maxPods 58")
	m.want(m.run(discover(m.spec("pods: {cidrs: [10.244.0.0/16], blockSize: {ipv4: 26}}"), "--cluster-dns=10.96.0.10"), 0), "maxPods 63")
	m.onEC2(denied, "instance-type", "z99.huge")
	m.want(m.run(discover(m.spec(eni)), 0), "maxPods <nil>")
}
