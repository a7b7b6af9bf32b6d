//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestPluginConnectsPods(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings + `, "mtu": 1400`)
		r.node.Echo(rigPort)
		a, b := r.add(apps, r.pod()), r.add(apps, r.pod())
		r.wantAddrs(b.addrs, rigAddrs("10.88.0.3", "fd00:88::3"))
		r.reaches(b.Host, a.addrs, rigPort, b.addrs)
		r.reaches(a.Host, rigOutside, rigPort, rigNode)
		r.reaches(a.Host, rigNode, rigPort, a.addrs)
		r.reaches(r.node, a.addrs, rigPort, rigGateways)
		r.reaches(r.outside, a.addrs, rigPort, rigOutside)
		r.reaches(a.Host, rigLoopback, rigPort, rigLoopback)
		if mtu := a.Link("eth0").Attrs().MTU; mtu != 1400 {
			r.t.Errorf("the pod's MTU is %d", mtu)
		}
	})
}

// With one solicitation allowed, a packet that the link was not ready for is never made up for.
func TestPluginLinkWorksAtTheFirstPacket(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		r.node.Echo(rigPort)
		for range 10 {
			pod := r.add(apps, r.pod())
			for _, family := range []string{"ipv4", "ipv6"} {
				pod.SetSysctl("net/"+family+"/neigh/eth0/mcast_solicit", "1")
			}
			for i := range 2 {
				_, err := pod.Probe("udp", netip.AddrPortFrom(rigNode[1-i], rigPort))
				r.ok(err)
			}
			r.ok(apps.Del(pod.conf))
		}
	})
}

func TestPluginServesOneFamilyAlone(t *testing.T) {
	for _, link := range []string{"routed", "bridge"} {
		t.Run(link, func(t *testing.T) {
			r := newRig(t)
			on := fmt.Sprintf(`"link": %q, `, link)
			four := r.add(r.list("1.0.0", "four", "", on+`"cidrs": "10.88.0.0/24"`, ""), r.pod(80))
			r.reaches(four.Host, rigOutside[:1], rigPort, rigNode)
			if four.Sysctl("net/ipv6/conf/eth0/disable_ipv6") != "1" || r.node.Sysctl("net/ipv6/conf/all/forwarding") != "0" {
				t.Error("an IPv4 network turned IPv6 on")
			}

			six := r.add(r.list("1.0.0", "six", "", on+`"cidrs": "fd00:88::/64", "ipv4Egress": true`, ""), r.pod(80))
			r.wantAddrs(six.addrs, rigAddrs("fd00:88::2"))
			r.reaches(six.Host, rigOutside, rigPort, rigNode)
			r.reaches(r.outside, rigNode, 80, rigOutside)
		})
	}
}

func TestPluginTakesTheMTUOfTheDefaultLink(t *testing.T) {
	r := newRig(t)
	uplink := r.node.Link("eth0")
	r.node.Must(func() error { return netlink.LinkSetMTU(uplink, 1380) })
	if mtu := r.add(r.network(rigDualStack), r.pod()).Link("eth0").Attrs().MTU; mtu != 1380 {
		t.Errorf("the pod's MTU is %d", mtu)
	}
}

func TestPluginMasquerades(t *testing.T) {
	r := newRig(t)
	r.outside.Address("eth0", "198.51.100.1/32")
	to := append(rigAddrs("198.51.100.1"), rigOutside...)
	pod := r.pod()
	own := rigAddrs("10.88.0.2", "fd00:88::2")
	for masquerade, want := range map[string][]netip.Addr{
		`true`:                            {rigNode[0], rigNode[0], rigNode[1]},
		`false`:                           {own[0], own[0], own[1]},
		`{"ipv6": false}`:                 {rigNode[0], rigNode[0], own[1]},
		`{"except": ["198.51.100.0/24"]}`: {own[0], rigNode[0], rigNode[1]},
		`{"except": "0.0.0.0/0", "always": "198.51.100.1/32"}`: {rigNode[0], own[0], rigNode[1]},
	} {
		t.Log("masquerade:", masquerade)
		r.add(r.network(rigDualStack+`, "masquerade": `+masquerade), pod)
		r.reaches(pod.Host, to, rigPort, want)
	}
}

func TestPluginExceptionOutranksAnotherProgramsMasquerade(t *testing.T) {
	r := newRig(t)
	r.node.Must(func() error {
		return nft.Apply(nft.Table{Family: nft.Inet, Name: "other", Chains: []nft.Chain{{
			Name: "out", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Postrouting, Priority: nft.SrcNAT},
			Rules: []nft.Rule{{nft.OutLink.Is(nft.Link("eth0")), nft.Masquerade}},
		}, {
			Name: "mark", Hook: &nft.Hook{Type: nft.Filter, Point: nft.Prerouting, Priority: nft.Mangle},
			Rules: []nft.Rule{{nft.OfFamily(cluster.IPv4), nft.Protocol.Is(nft.TCP), nft.DestPort.Is(nft.Port(7001)), nft.PacketMark.Set(0x4000, 0x4000)}},
		}}})
	})
	pod := r.add(r.network(rigDualStack+`, "masquerade": {"except": ["192.0.2.0/24", "2001:db8::/64"]}`), r.pod())
	r.reaches(pod.Host, rigOutside, rigPort, pod.addrs)

	r.outside.Echo(7001)
	if got, err := pod.Probe("tcp", netip.AddrPortFrom(rigOutside[0], 7001)); got != rigNode[0] {
		t.Errorf("a connection with kube-proxy's mark was seen as %v, %v", got, err)
	}
}

func TestPluginMapsPorts(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		server, neighbor := r.add(apps, r.pod(80)), r.add(apps, r.pod())
		r.reaches(r.outside, rigNode, 80, rigOutside)
		r.reaches(r.node, rigNode, 80, rigNode)
		r.reaches(r.node, rigLoopback, 80, rigGateways)
		r.reaches(server.Host, rigNode, 80, rigGateways)
		if strings.Contains(settings, "bridge") {
			r.reaches(neighbor.Host, rigNode, 80, rigGateways)
		} else {
			r.reaches(neighbor.Host, rigNode, 80, neighbor.addrs)
		}

		// What only passes through the node is not for its ports, and neither is ::1.
		r.outside.Echo(80)
		r.reaches(neighbor.Host, rigOutside, 80, rigNode)
		r.node.Echo(80)
		r.reaches(r.node, rigAddrs("::1"), 80, rigAddrs("::1"))
	})
}

func TestPluginWithoutHairpin(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		pod := r.add(r.network(settings+`, "hairpin": false`), r.pod(80))
		r.reaches(r.outside, rigNode, 80, rigOutside)
		r.cutOff(pod.Host, rigNode, 80)

		r.add(r.network(settings), r.pod())
		r.reaches(pod.Host, rigNode, 80, rigGateways)
	})
}

func TestPluginMapsPortsOnOneAddress(t *testing.T) {
	r := newRig(t)
	r.node.Address("eth0", "192.0.2.11/24")
	second := rigAddrs("192.0.2.11")
	apps := r.network(rigDualStack)
	on := func(hostIP string, port int) *rigPod {
		pod := r.pod()
		pod.conf.CapabilityArgs["portMappings"] = rigMappings(hostIP, port)
		return pod
	}
	first := r.add(apps, on("192.0.2.10", 80))
	r.reaches(r.outside, rigNode[:1], 80, rigOutside)
	r.cutOff(r.outside, append(second, rigNode[1]), 80)
	r.cutOff(r.node, rigLoopback, 80)

	r.add(apps, on("192.0.2.11", 80))
	r.add(apps, on("::", 80))
	r.add(apps, on("127.0.0.1", 80))
	r.refuses(apps, on("0.0.0.0", 80), 100, "80/tcp")
	r.refuses(apps, on("::1", 81), types.ErrInvalidNetworkConfig, "127.0.0.1")
	r.ok(apps.Del(first.conf))
	r.reaches(r.outside, append(second, rigNode[1]), 80, rigOutside)
	r.reaches(r.node, rigLoopback, 80, rigGateways)
	r.cutOff(r.outside, rigNode[:1], 80)
}

func TestPluginReadsNomadsPortMappings(t *testing.T) {
	r := newRig(t)
	pod := r.pod()
	pod.conf.CapabilityArgs["portMappings"] = []map[string]any{
		{"HostPort": 80, "ContainerPort": rigPort, "Protocol": "tcp", "HostIP": ""},
		{"HostPort": 80, "ContainerPort": rigPort, "Protocol": "UDP", "HostIP": ""},
	}
	r.add(r.network(rigDualStack), pod)
	r.reaches(r.outside, rigNode, 80, rigOutside)
}

func TestPluginNamesAPortsHolder(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	holder := r.pod(80)
	holder.conf.Args = [][2]string{{"K8S_POD_NAMESPACE", "shop"}, {"K8S_POD_NAME", "web"}}
	r.add(apps, holder)
	r.refuses(apps, r.pod(81, 80), 100, "80/tcp", "shop/web", holder.Name())
	r.refuses(r.list("1.1.0", "other", "", `"cidrs": "10.89.0.0/24"`, ""), r.pod(80), 100, holder.Name())
	r.node.Echo(82)
	r.refuses(apps, r.pod(82), 100, "port 82/", "a process on the node")
	r.reaches(r.outside, rigNode, 80, rigOutside)
}

// Each conversation here keeps one source port, as a steady sender does.
func TestPluginForgetsStaleUDPFlows(t *testing.T) {
	for name, ports := range map[string][]int{"few ports": {80}, "many": {80, 81, 82, 83, 84, 85, 86, 87, 88, 89}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			apps := r.network(rigDualStack)
			bystander := r.add(apps, r.pod())
			var senders, unrelated []*sandbox.Conn
			for i := range rigNode {
				sender, err := r.outside.Dial("udp", netip.AddrPortFrom(rigNode[i], 80))
				r.ok(err)
				if _, err := sender.Seen(); err == nil {
					t.Fatal("a port answers before it is mapped")
				}
				other, err := bystander.Dial("udp", netip.AddrPortFrom(rigOutside[i], rigPort))
				r.ok(err)
				_, err = other.Seen()
				r.ok(err)
				senders, unrelated = append(senders, sender), append(unrelated, other)
			}
			answered := func() {
				t.Helper()
				for _, sender := range senders {
					_, err := sender.Seen()
					r.ok(err)
				}
			}
			first := r.add(apps, r.pod(ports...))
			answered()
			r.ok(apps.Del(first.conf))
			second := r.add(apps, r.pod(ports...))
			answered()
			r.ok(apps.Del(second.conf))
			r.node.Echo(80)
			answered()

			if got := r.flowsTo(rigPort); got != len(unrelated) {
				t.Errorf("%d of another pod's %d flows are left", got, len(unrelated))
			}
		})
	}
}

func TestPluginForgetsUDPFlowsOlderThanItsRules(t *testing.T) {
	r := newRig(t)
	r.node.Must(func() error { // another program's rule turns tracking on
		return nft.Apply(nft.Table{Family: nft.Inet, Name: "other", Chains: []nft.Chain{{
			Name: "in", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Prerouting, Priority: nft.DstNAT},
			Rules: []nft.Rule{{nft.New, nft.Accept}},
		}}})
	})
	sender, err := r.outside.Dial("udp", netip.AddrPortFrom(rigNode[0], 80))
	r.ok(err)
	if _, err := sender.Seen(); err == nil || r.flowsTo(80) != 1 {
		t.Fatalf("there is no stale flow to forget: %v", err)
	}
	apps := r.network(rigDualStack)
	r.add(apps, r.pod())
	r.add(apps, r.pod(80))
	_, err = sender.Seen()
	r.ok(err)
}

func (r *rig) flowsTo(port uint16) (n int) {
	r.t.Helper()
	for _, family := range []netlink.InetFamily{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		r.node.Must(func() error {
			flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, family)
			for _, flow := range flows {
				if flow.Forward.DstPort == port {
					n++
				}
			}
			return err
		})
	}
	return n
}

func TestPluginKeepsNetworksApart(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	const other = `"cidrs": ["10.89.0.0/24", "fd00:89::/64"], "link": "bridge", "masquerade": false`
	storage := r.list("1.1.0", "storage", "", other, "")
	app, disk := r.add(apps, r.pod()), r.add(storage, r.pod())
	r.reaches(app.Host, rigOutside, rigPort, rigNode)
	r.reaches(disk.Host, rigOutside, rigPort, disk.addrs)
	r.refuses(r.list("1.1.0", "third", "", `"cidrs": "10.88.0.0/16"`, ""), r.pod(), types.ErrInvalidNetworkConfig, `overlaps network "apps"`)

	// The interface's name is taken, and the DEL that follows must leave it alone.
	twice := &rigPod{Host: app.Host, conf: sandbox.Attachment(app.Host)}
	r.refuses(storage, twice, types.ErrInvalidEnvironmentVariables, "CNI_IFNAME")
	r.ok(storage.Del(twice.conf))

	twice.conf.IfName = "net1"
	r.add(storage, twice)
	r.reaches(app.Host, disk.addrs, rigPort, twice.addrs)
	r.reaches(app.Host, rigOutside, rigPort, rigNode)
}

func TestPluginReachesItsRangeBesideAnotherDefaultRoute(t *testing.T) {
	r := newRig(t)
	second := r.list("1.1.0", "second", "", `"cidrs": ["10.89.0.0/24", "fd00:89::/64"]`, "")
	pod, peer := r.add(r.network(rigDualStack), r.pod()), r.add(second, r.pod())
	pod.conf.IfName = "net1"
	r.add(second, pod)
	r.reaches(pod.Host, peer.addrs, rigPort, pod.addrs)
	r.reaches(pod.Host, rigOutside, rigPort, rigNode)
	if routes := pod.result.Routes; len(routes) != 2 || routes[0].Dst.String() != "10.89.0.0/24" {
		t.Errorf("the result's routes are %v", routes)
	}
}

func TestPluginChainsWithTheReferencePlugins(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		const mac = "02:00:00:00:00:99"
		apps := r.list("0.4.0", "apps", `{"type": "loopback"},`, settings, fmt.Sprintf(`,
			{"type": "tuning", "mac": %q, "dataDir": %q},
			{"type": "bandwidth", "ingressRate": 80000000, "ingressBurst": 800000}`, mac, r.t.TempDir()))
		pod := r.add(apps, r.pod(80))
		r.ok(apps.Check(pod.conf))
		if got := pod.Link("eth0").Attrs().HardwareAddr.String(); got != mac || pod.result.Interfaces[0].Name != "lo" {
			r.t.Errorf("the pod's MAC is %s, and its result %+v", got, pod.result)
		}
		veth := r.node.Link(pod.result.Interfaces[len(pod.result.Interfaces)-2].Name)
		r.node.Must(func() error {
			qdiscs, err := netlink.QdiscList(veth)
			if len(qdiscs) == 0 || qdiscs[0].Type() != "tbf" {
				r.t.Errorf("the veth has the queues %v", qdiscs)
			}
			return err
		})
		r.reaches(r.outside, rigNode, 80, rigOutside)
		r.reaches(pod.Host, rigOutside, rigPort, rigNode)
		r.ok(apps.Del(pod.conf))
	})
}
