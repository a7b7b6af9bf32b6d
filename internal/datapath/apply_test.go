//go:build linux

package datapath

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

var addr, prefix = netip.MustParseAddr, netip.MustParsePrefix

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func standalone(t *testing.T, name string, link cluster.Link, cidrs ...string) *plan.Node {
	t.Helper()
	p, err := plan.Standalone(name, cluster.Pods{
		CIDRs: cluster.ListOf(cluster.Source{Origin: cluster.Written}, prefixes.Must(cidrs...)...),
		Link:  cluster.At(link, cluster.Pos{}), Hairpin: cluster.At(link == cluster.Bridge, cluster.Pos{}),
	}, 1500)
	must(t, err)
	return p
}

// everything is a state with one of each thing that a plan can hold.
func everything(t *testing.T) State {
	t.Helper()
	own := standalone(t, "plumbline", cluster.Routed, "10.88.0.0/24", "fd00:88::/64")
	own.Uplinks = []plan.Uplink{{Name: "eth1", MTU: 1400, Addresses: []netip.Addr{addr("192.0.2.20"), addr("2001:db8::20")}}}
	own.Asymmetric = []string{"eth0", "eth1"}
	own.Tunnel = &plan.Tunnel{VNI: 4200, Port: 4789, MTU: 1450, Local: addr("192.0.2.10"),
		Addresses: []netip.Addr{addr("10.88.0.1"), addr("fd00:88::1")},
		Remotes:   []plan.Remote{{Name: "b", Underlay: addr("192.0.2.11"), NextHops: []netip.Addr{addr("10.88.1.1"), addr("fd00:88:0:1::1")}}}}
	own.Routes = []plan.Route{
		{Table: plan.MainTable, To: prefix("10.88.0.0/24")},
		{Table: plan.MainTable, To: prefix("fd00:88::/64")},
		{Table: plan.MainTable, To: prefix("10.88.1.0/24"), Link: plan.TunnelLink, Via: addr("10.88.1.1"), Source: addr("10.88.0.1")},
		{Table: plan.MainTable, To: prefix("fd00:88:0:1::/64"), Link: plan.TunnelLink, Via: addr("fd00:88:0:1::1"), Source: addr("fd00:88::1")},
		{Table: 4202, To: prefix("0.0.0.0/0"), Link: "eth1", Via: addr("192.0.2.1")},
		{Table: 4202, To: prefix("::/0"), Link: "eth1", Via: addr("2001:db8::1")},
	}
	for _, f := range cluster.Families() {
		own.Rules = append(own.Rules,
			plan.Rule{Family: f, Priority: 4201, Table: 4202, Mark: 2, Mask: 0x3f},
			plan.Rule{Family: f, Priority: 4202, Table: 4202, From: prefixes.Single(f.Addr(own.Uplinks[0].Addresses))})
	}
	own.Steering = &plan.Steering{Mask: 0x3f, ViaPrimary: prefixes.Must("128.0.0.0/1"),
		Lanes: []plan.Lane{{Link: "eth0", Mark: 1}, {Link: "eth1", Mark: 2, Sources: prefixes.Must("10.88.0.128/25")}}}
	ports := []Port{{TCP, netip.MustParseAddrPort("[::]:80"), 8080}, {SCTP, netip.MustParseAddrPort("192.0.2.10:81"), 8081}}
	return State{
		Plans: []*plan.Node{own, standalone(t, "0.side-car", cluster.Bridge, "10.89.0.0/24", "fd00:89::/64")},
		Pods:  []*Pod{{Veth: VethName("a"), Network: "0.side-car", Link: cluster.Bridge, Addresses: []netip.Addr{addr("10.89.0.2"), addr("fd00:89::2")}, Ports: ports}},
	}
}

func newNode(t *testing.T) (*sandbox.Host, *Kernel) {
	t.Helper()
	node, fabric := sandbox.Enter(t), sandbox.NewHost(t, "fabric")
	sandbox.Wire(node, "eth0", fabric, "a")
	sandbox.Wire(node, "eth1", fabric, "b")
	node.Address("eth0", "192.0.2.10/24")
	k, err := Open()
	must(t, err)
	t.Cleanup(k.Close)
	return node, k
}

func apply(t *testing.T, k *Kernel, want State) []string {
	t.Helper()
	changes, err := k.Apply(want)
	must(t, err)
	return changes
}

func wantChanges(t *testing.T, got []string, want ...string) {
	t.Helper()
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("changes:\n\t%s\nwant:\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func TestApplyWorksByDifferences(t *testing.T) {
	_, k := newNode(t)
	state := everything(t)
	apply(t, k, state)
	wantChanges(t, apply(t, k, state))

	state = everything(t)
	own := state.Plans[0]
	own.Tunnel.Remotes[0].Underlay, own.Tunnel.Remotes[0].NextHops = addr("192.0.2.12"), []netip.Addr{addr("10.88.1.1")}
	own.Routes[4].Via = addr("192.0.2.2")
	own.Routes, own.Rules = slices.Delete(own.Routes, 3, 4), own.Rules[1:]
	wantChanges(t, apply(t, k, state),
		"added forwarding entry 192.0.2.12 on plumbline.vx",
		"added neighbor 10.88.1.1 on plumbline.vx",
		"added route 0.0.0.0/0 via 192.0.2.2 dev eth1 table 4202",
		"removed forwarding entry 192.0.2.11 on plumbline.vx",
		"removed neighbor 10.88.1.1 on plumbline.vx",
		"removed neighbor fd00:88:0:1::1 on plumbline.vx",
		"removed route fd00:88:0:1::/64 via fd00:88:0:1::1 dev plumbline.vx src fd00:88::1",
		"removed rule ipv4 priority 4201 fwmark 0x2/0x3f lookup 4202",
		"wrote set nodes4 of nftables table inet plumbline")
	wantChanges(t, apply(t, k, state))

	own.Tunnel.VNI++
	if changes := apply(t, k, state); !slices.Contains(changes, "removed link plumbline.vx") {
		t.Errorf("a new VNI changed only %q", changes)
	}
	wantChanges(t, apply(t, k, state))
}

func TestApplyTouchesOnlyWhatIsOurs(t *testing.T) {
	node, k := newNode(t)
	node.Address("eth1", "2001:db8::20/64")
	node.Bridge("plbackend")
	node.Route("10.88.1.0/24", "192.0.2.1")
	state := everything(t)
	if _, err := k.Apply(state); err == nil || !strings.Contains(err.Error(), "another program has a route to 10.88.1.0/24") {
		t.Fatalf("Apply = %v", err)
	}
	state.Plans[0].Routes = slices.Delete(state.Plans[0].Routes, 2, 3)
	apply(t, k, state)
	apply(t, k, State{Former: state.Plans})
	wantChanges(t, apply(t, k, State{Former: state.Plans}))

	node.Link("plbackend")
	left, err := k.route.Addresses(node.Link("eth1"))
	must(t, err)
	left = slices.DeleteFunc(left, func(a netlink.Addr) bool { return a.IP.IsLinkLocalUnicast() })
	if len(left) != 1 || left[0].IPNet.String() != "2001:db8::20/64" {
		t.Errorf("eth1 is left with %v", left)
	}
	if routes, err := k.route.RouteGet(net.ParseIP("10.88.1.1")); err != nil || routes[0].Gw.String() != "192.0.2.1" {
		t.Errorf("the other program's route is now %v, %v", routes, err)
	}
}

func TestApplyLoosensOnlyStrictFilters(t *testing.T) {
	node, k := newNode(t)
	for link, value := range map[string]string{"all": "0", "default": "1", "eth0": "1", "eth1": "0"} {
		node.SetSysctl("net/ipv4/conf/"+link+"/rp_filter", value)
	}
	apply(t, k, everything(t))
	for link, want := range map[string]string{"all": "0", "eth0": "2", "eth1": "0", plan.TunnelLink: "2"} {
		if got := node.Sysctl("net/ipv4/conf/" + link + "/rp_filter"); got != want {
			t.Errorf("rp_filter of %s is %s, want %s", link, got, want)
		}
	}
}

func TestPodsCannotSendIntoTheTunnel(t *testing.T) {
	_, k := newNode(t)
	state := everything(t)
	apply(t, k, state)
	host, peer := sandbox.NewPod(t, "pod"), sandbox.NewPod(t, "peer")
	for address, h := range map[string]*sandbox.Host{"10.88.0.2": host, "10.88.0.3": peer} {
		ns, err := rtnl.OpenNamespace(h.Path())
		must(t, err)
		t.Cleanup(ns.Close)
		pod := &Pod{Veth: VethName(address), Link: cluster.Routed, Addresses: []netip.Addr{addr(address)}}
		_, err = k.Wire(&state.Plans[0].Network, pod, ns, "eth0")
		must(t, err)
		must(t, k.Admit(pod))
	}
	var server *net.UDPConn
	peer.Must(func() (err error) {
		server, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 4789})
		return err
	})
	defer server.Close()
	conn, err := host.Dial("udp", netip.MustParseAddrPort("10.88.0.3:4789"))
	must(t, err)
	ours, theirs := []byte{8, 0, 0, 0, 0, 0x10, 0x68, 0}, []byte{8, 0, 0, 0, 0, 0, 7, 0}
	for _, header := range [][]byte{ours, theirs} {
		_, err := conn.Write(header)
		must(t, err)
	}
	must(t, server.SetDeadline(time.Now().Add(5*time.Second)))
	got := make([]byte, len(ours))
	if _, err := server.Read(got); !slices.Equal(got, theirs) {
		t.Errorf("first to arrive was %v, %v", got, err)
	}
}

func TestDescribeTellsAllOfAPlan(t *testing.T) {
	text := Describe(everything(t).Plans[0])
	for _, line := range []string{
		"pods fd00:88::/64, gateway fd00:88::1",
		"eth1: up, mtu 1400, 192.0.2.20/32",
		"plumbline.vx: vxlan id 4200, port 4789, local 192.0.2.10",
		"unreachable 10.88.0.0/24",
		"ipv6 priority 4201 fwmark 0x2/0x3f lookup 4202",
		"ip daddr @masquerade4_plumbline masquerade fully-random",
	} {
		if !strings.Contains(text, line) {
			t.Errorf("no %q in:\n%s", line, text)
		}
	}
}
