package sandbox

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A VPC is the lab's EC2 with a router, to which each attached ENI is a real link.
// The router leads each address to the ENI that has it, and drops IPv4 that comes by another.
type VPC struct {
	*ec2sim.Cloud
	Router *Host

	subnets []ec2sim.Subnet
	hosts   sync.Map // by instance ID
}

// NewVPC makes a VPC of the subnets.
func NewVPC(tb testing.TB, cidrs []netip.Prefix, subnets ...ec2sim.Subnet) *VPC {
	tb.Helper()
	v := &VPC{Router: NewHost(tb, "vpc"), subnets: subnets}
	v.Router.Forward()
	v.Router.SetSysctl("net/ipv4/conf/all/rp_filter", "1")
	v.Router.SetSysctl("net/ipv4/conf/all/proxy_arp", "1")
	v.Router.SetSysctl("net/ipv6/conf/default/accept_dad", "0")
	v.Cloud = ec2sim.New(ec2sim.Config{CIDRs: cidrs, Subnets: subnets, Wire: v.wire})
	return v
}

// An Instance is a host in a [VPC].
type Instance struct {
	*Host
	ID      string
	Primary ec2sim.ENI
	// Env points the SDK at EC2 and the metadata service, both on the host's loopback.
	Env []string
}

// Launch makes a host an instance that has booted: eth0 is its primary ENI, with addresses and default routes.
// Further ENIs arrive down and bare, under names that say nothing of their device numbers.
func (v *VPC) Launch(h *Host, instance ec2sim.Instance, primary ec2sim.ENI) *Instance {
	h.tb.Helper()
	instance.ID = fmt.Sprintf("i-f%016x", hosts.Add(1))
	v.hosts.Store(instance.ID, h)
	h.SetSysctl("net/ipv6/conf/default/accept_dad", "0")
	in := &Instance{Host: h, ID: instance.ID}
	h.Must(func() (err error) {
		serve := func(handler http.Handler) string {
			server := httptest.NewServer(handler)
			h.tb.Cleanup(server.Close)
			return server.URL
		}
		in.Env = ec2sim.Env(serve(v.Cloud), serve(v.Metadata(in.ID)))
		in.Primary, err = v.Cloud.Launch(instance, primary)
		return err
	})
	h.raise("eth0")
	h.awaitCarrier("eth0")
	for _, r := range v.ranges(&in.Primary) {
		if own := in.Primary.Addresses(cluster.FamilyOf(r.Addr())); len(own) > 0 {
			h.Address("eth0", netip.PrefixFrom(own[0].Addr(), r.Bits()).String())
			h.Route(cluster.FamilyOf(r.Addr()).Everything().String(), r.Addr().Next().String())
		}
	}
	return in
}

// PlugOf names the router's end of an ENI's link.
func PlugOf(e *ec2sim.ENI) string { return "plug" + e.ID[len(e.ID)-6:] }

func (v *VPC) ranges(e *ec2sim.ENI) []netip.Prefix {
	return v.subnets[slices.IndexFunc(v.subnets, func(s ec2sim.Subnet) bool { return s.ID == e.Subnet })].CIDRs
}

func (v *VPC) wire(before, after *ec2sim.ENI) error {
	return v.Router.Do(func() error {
		if after == nil {
			return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: PlugOf(before)}})
		}
		if before == nil {
			if err := v.plug(after); err != nil {
				return err
			}
			before = &ec2sim.ENI{}
		}
		plug, err := netlink.LinkByName(PlugOf(after))
		if err != nil {
			return err
		}
		// As a hypervisor does, the router asks nobody: its one neighbor on the link stands for the ENI.
		route := func(p netip.Prefix) *netlink.Route {
			return &netlink.Route{LinkIndex: plug.Attrs().Index, Dst: netipx.PrefixIPNet(p), Gw: eniHop(p).AsSlice(), Flags: unix.RTNH_F_ONLINK}
		}
		for _, p := range before.Assigned {
			if !slices.Contains(after.Assigned, p) {
				err = errors.Join(err, netlink.RouteDel(route(p)))
			}
		}
		for _, p := range after.Assigned {
			if !slices.Contains(before.Assigned, p) {
				err = errors.Join(err, netlink.RouteReplace(route(p)))
			}
		}
		return err
	})
}

func eniHop(p netip.Prefix) netip.Addr {
	return netip.MustParseAddr(cluster.Pick(cluster.FamilyOf(p.Addr()), "169.254.0.2", "fe80::2"))
}

func (v *VPC) plug(e *ec2sim.ENI) error {
	h, _ := v.hosts.Load(e.Instance)
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU = PlugOf(e), 9001
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "ens"+e.Attachment[len(e.Attachment)-4:], e.MAC, netlink.NsFd(h.(*Host).FD())
	if e.Device == 0 {
		veth.PeerName = "eth0"
	}
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	err := errors.Join(os.WriteFile("/proc/sys/net/ipv4/neigh/"+veth.Name+"/proxy_delay", []byte("0"), 0o600), netlink.LinkSetUp(veth))
	for _, r := range v.ranges(e) {
		err = errors.Join(err,
			netlink.AddrAdd(veth, &netlink.Addr{IPNet: netipx.PrefixIPNet(prefixes.Single(r.Addr().Next()))}),
			netlink.NeighSet(&netlink.Neigh{LinkIndex: veth.Index, IP: eniHop(r).AsSlice(), HardwareAddr: e.MAC, State: netlink.NUD_PERMANENT}))
	}
	return err
}
