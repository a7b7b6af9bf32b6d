//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestDoctorPassesAHealthyNode(t *testing.T) {
	for _, settings := range []string{"link: routed", "link: bridge", "link: bridge, hairpin: false, masquerade: false, routing: direct"} {
		t.Run(settings, func(t *testing.T) {
			p := newPatient(t)
			p.join(settings)
			p.isHealthy()
			p.start(webPort(80))
			p.start()
			p.isHealthy(p.spec(siteSpec(settings)))
			p.bridgeNetfilter("0")
			p.isHealthy(p.spec(siteSpec(settings)), p.site.members(p.site.machines...))
		})
	}
}

func TestDoctorFindsAStandaloneNetworkByItsFile(t *testing.T) {
	p := newPatient(t)
	runtime := p.network(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "apps", "plugins": [{"type": "plumbline-cni", "cidrs": ["10.88.0.0/29"],
		"stateDir": %q, "runDir": %q, "capabilities": {"portMappings": true}}]}`, p.path("s"), p.path("r")), sandbox.PluginDir(t))
	command := slices.Delete(p.command(), 2, 6) // without the state's directories
	p.matches(p.examine(command))
	for port := range 4 {
		p.startWith(runtime, nil, webPort(80+port))
	}
	p.matches(p.examine(command))
	last := p.startWith(runtime, nil)
	p.matches(p.examine(command), `error pool-nearly-full|"apps" uses 5 of the 5|10.88.0.0/29`)
	last.stop()

	gone := p.vanish(runtime, webPort(8080))
	p.matches(p.examine(command), "warning stale-lease|10.88.0.|"+gone, "warning stale-port-map|8080/tcp|"+gone)
}

func TestDoctorOnForwardingAndReversePaths(t *testing.T) {
	p := newPatient(t)
	p.site.up(siteSpec("masquerade: false"))
	pod, other := p.start(), p.site.machines[1]

	p.SetSysctl("net/ipv4/conf/eth0/rp_filter", "0")
	wantCutOff(t, other.start().Host, p.addrs[:1], sitePort)
	p.finds("error rp-filter-strict|net.ipv4.conf.all.rp_filter is 1|sysctl -w net.ipv4.conf.eth0.rp_filter=2")
	p.SetSysctl("net/ipv4/conf/all/rp_filter", "0")

	p.SetSysctl("net/ipv4/conf/eth0/forwarding", "0")
	p.finds("error forwarding-off|net.ipv4.conf.eth0.forwarding is 0")
	p.SetSysctl("net/ipv4/ip_forward", "0")
	p.SetSysctl("net/ipv6/conf/all/forwarding", "0")
	wantCutOff(t, pod.Host, other.addrs[:1], sitePort)
	p.finds("error forwarding-off|/proc/sys/net/ipv4/ip_forward|sysctl -w net.ipv4.ip_forward=1", "error forwarding-off|net.ipv6.conf.all.forwarding")
}

func TestDoctorOnASecondInterface(t *testing.T) {
	p := newPatient(t)
	pod := p.startWith(p.network(p.referenceList(`"type": "ptp"`), sandbox.ReferenceDir(t)), nil)
	p.site.plug(p.Host, "eth1", 2)
	p.Address("eth1", "10.0.2.99/24")
	p.isHealthy()

	byEth1 := func(table, metric int) {
		route := &netlink.Route{Gw: net.ParseIP("10.0.2.1"), Table: table, Priority: metric}
		p.Must(func() error { return netlink.RouteAdd(route) })
	}
	rule := func(priority, table int, from string, mark uint32) {
		r := netlink.NewRule()
		if r.Priority, r.Table, r.Mark = priority, table, mark; from != "" {
			r.Src = netipx.PrefixIPNet(netip.MustParsePrefix(from))
		}
		p.Must(func() error { return netlink.RuleAdd(r) })
	}
	byEth1(unix.RT_TABLE_MAIN, 200)
	p.finds("warning rp-filter-strict|eth1 drops|10.0.2.99|answered by eth0")
	byEth1(2, 0)
	rule(1536, 2, "10.0.2.99/32", 0)
	rule(1536, 2, pod.addrs[0].String()+"/32", 0)
	p.isHealthy()
	rule(1024, unix.RT_TABLE_MAIN, "", 0x80) // as the VPC CNI has it
	p.finds("error rp-filter-strict|eth0 drops|" + pod.addrs[0].String())
	p.SetSysctl("net/ipv4/conf/eth0/rp_filter", "2")
	p.isHealthy()
}

func TestDoctorOnENIs(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	p, spec := admit(in.machine), masquerading(true)
	p.buildKernel("CONFIG_" + strings.ReplaceAll(fullKernel+" NF_CONNTRACK_MARK IP_MULTIPLE_TABLES IPV6_MULTIPLE_TABLES", " ", "=y\nCONFIG_") + "=y\n")
	p.mustUp(spec)
	in.nodePorts(in.podPerENI()[1].addrs)
	p.isHealthy(p.spec(spec))
	second := "ens" + in.enis[1].Attachment[len(in.enis[1].Attachment)-4:]
	p.SetSysctl("net/ipv4/conf/"+second+"/rp_filter", "1")
	p.findsWith([]string{p.spec(masquerading(false))}, "error rp-filter-strict|net.ipv4.conf."+second+".rp_filter is 1|ENI",
		"warning spec-drift|IPv4 is masqueraded on this node, and not by the spec, towards the internet", "warning spec-drift|IPv6")
}

func TestDoctorIsCalmWhilePodsComeAndGo(t *testing.T) {
	for _, ours := range []bool{true, false} {
		t.Run(fmt.Sprint("ours ", ours), func(t *testing.T) {
			p := newPatient(t)
			var runtime *sandbox.Runtime
			if ours {
				p.join("link: bridge")
				runtime = p.runtime()
			} else {
				runtime = p.network(p.referenceList(gatewayBridge), sandbox.ReferenceDir(t))
			}
			p.startWith(runtime, nil)
			done := make(chan struct{})
			go func() {
				defer close(done)
				for range 8 {
					if result := p.Exec(sandbox.Command{Args: p.command("--fail-on", "warning")}); result.Code != 0 {
						t.Errorf("%+v", result)
					}
				}
			}()
			defer func() { <-done }()
			for range 20 {
				p.startWith(runtime, nil, webPort(80)).stop()
			}
		})
	}
}

func TestDoctorOnTheDropIn(t *testing.T) {
	p := newPatient(t)
	p.Run(sandbox.Plumbline(t), "node", "install", "--as-reference", "--cni-bin-dir", p.path("bin"), "--state-dir", p.path("state"), "--run-dir", p.path("run"))
	runtime := p.network(p.referenceList(gatewayBridge+`, "ipMasq": true, "hairpinMode": true`, firewallPlugin, portmapPlugin), p.path("bin"))
	p.isHealthy()
	pod := p.startWith(runtime, nil, webPort(80))
	p.startWith(runtime, nil)
	p.isHealthy()
	p.bridgeNetfilter("0")
	p.isHealthy()
	p.bridgeNetfilter("1")

	port := p.portOf(pod)
	p.Must(func() error { return netlink.LinkSetHairpin(port, false) })
	wantCutOff(t, pod.Host, p.addrs[:1], 80)
	gone := p.vanish(runtime, webPort(81))
	p.finds("warning port-without-hairpin|apps0|"+port.Attrs().Name, "warning stale-lease|"+gone, "warning stale-port-map|81/tcp")
}

func TestDoctorOnHairpinOfOurBridge(t *testing.T) {
	p := newPatient(t)
	p.join("link: bridge")
	pod := p.start(webPort(80))
	port := p.portOf(pod)
	p.Must(func() error { return netlink.LinkSetHairpin(port, false) })
	wantCutOff(t, pod.Host, p.addrs[:1], 80)
	p.finds("warning port-without-hairpin|bridge link set dev " + port.Attrs().Name)
	p.bridgeNetfilter("0")
	wantAnswers(t, pod.Host, p.addrs, 80)
	p.isHealthy()
}

func TestDoctorOnHostLocal(t *testing.T) {
	for _, first := range []string{gatewayBridge, `"type": "ptp"`} {
		t.Run(first, func(t *testing.T) {
			p := newPatient(t)
			runtime := p.network(p.referenceList(first), sandbox.ReferenceDir(t))
			p.isHealthy()
			p.startWith(runtime, nil)
			p.isHealthy()
			gone := p.vanish(runtime)
			for n := 4; n <= 13; n++ {
				p.site.write(p.path(fmt.Sprint("cni/apps/10.88.0.", n)), fmt.Sprintf("old%d\r\neth0", n))
			}
			p.finds("warning stale-lease|10.88.0.3 for container \""+gone+"|and 6 more|rm 10.88.0.3 10.88.0.4|10.88.0.13|"+p.path("cni/apps"), "warning pool-nearly-full|12 of the 13")
		})
	}
}

func TestDoctorSparesLeasesThatNoVethWouldShow(t *testing.T) {
	p := newPatient(t)
	p.startWith(p.network(p.referenceList(`"type": "macvlan", "master": "eth0"`), sandbox.ReferenceDir(t)), nil)
	p.Forward()
	p.isHealthy()

	// As gVisor does, which keeps them to itself.
	pod := p.startWith(p.network(p.referenceList(gatewayBridge), sandbox.ReferenceDir(t)), nil)
	p.ok(os.Remove(p.path("cni/apps/10.88.0.2")))
	inner := pod.Link("eth0")
	pod.Must(func() error {
		return netlink.AddrDel(inner, &netlink.Addr{IPNet: netipx.PrefixIPNet(netip.PrefixFrom(pod.addrs[0], 28))})
	})
	p.finds("note not-inspected|show no address|" + pod.addrs[0].String())
}

func TestDoctorOnMTU(t *testing.T) {
	t.Run("tunnel", func(t *testing.T) {
		p := newPatient(t)
		p.join("")
		pod := p.start()
		p.setMTU("eth0", 1480)
		p.finds("error mtu-above-path|MTU of 1450|" + pod.addrs[0].String() + "|eth0 carries 1480|plumbline.vx leaves 1430")
	})
	t.Run("a narrow way to other nodes", func(t *testing.T) {
		p := newPatient(t)
		p.startWith(p.network(p.referenceList(gatewayBridge), sandbox.ReferenceDir(t)), nil)
		p.site.plug(p.Host, "wg0", 2)
		p.Address("wg0", "10.77.0.1/24")
		p.setMTU("wg0", 1420)
		spec := p.spec("pods: {dataplane: kubenet, cidrs: [10.88.0.0/16], masquerade: false}")
		p.isHealthy(spec)
		p.Route("10.88.1.0/24", "10.77.0.2")
		p.findsWith([]string{spec}, "error mtu-above-path|MTU of 1500|wg0, which leads to the pods in 10.88.1.0/24, carries 1420")
	})
	t.Run("reference", func(t *testing.T) {
		p := newPatient(t)
		pod := p.startWith(p.network(p.referenceList(gatewayBridge), sandbox.ReferenceDir(t)), nil)
		p.setMTU("eth0", 1460)
		p.finds("error mtu-above-path|bridge apps0|MTU of 1500|eth0 carries 1460")
		inner := pod.Link("eth0")
		pod.Must(func() error { return netlink.LinkSetMTU(inner, 1460) })
		p.isHealthy()
	})
}

func TestDoctorOnLocalBridges(t *testing.T) {
	p := newPatient(t)
	p.join("")
	p.Bridge("docker0")
	p.Address("docker0", "172.17.0.1/16")
	p.Route("172.17.5.0/24", "10.0.1.1") // which wins over the bridge
	p.isHealthy()
	p.findsWith([]string{p.spec(siteSpec("") + "\nnetwork: {peers: [{name: office, cidrs: [172.17.8.0/22]}]}")}, `warning bridge-covers-range|docker0|172.17.8.0/22|"office"`)
	p.Route("172.16.0.0/12", "10.0.1.1")
	p.Bridge("virbr0")
	p.Address("virbr0", "10.244.9.1/24")
	p.finds("warning bridge-covers-range|docker0|172.16.0.0/12|routed by eth0", "warning bridge-covers-range|virbr0|10.244.0.0/16 of the pods")
}

func TestDoctorOnCNIFiles(t *testing.T) {
	const stray = `{"cniVersion": "1.0.0", "name": "stray", "type": "plumbline-cni", "cidrs": ["10.99.0.0/24"]}`
	p := newPatient(t)
	p.join("")
	ours := p.conflistPath()
	content, err := os.ReadFile(ours)
	p.ok(err)
	p.site.write(ours+".bak", string(content))
	p.site.write(p.path("conf/99-stray.conf"), stray)
	p.site.write(p.path("conf/98-broken.conf"), "{")
	p.site.write(p.path("conf/01-notes.txt"), "{")
	p.isHealthy()
	p.findsWith([]string{p.spec("orchestrator: nomad\n" + siteSpec("addresses: node-blocks"))}, "error cni-file-invalid|98-broken.conf")

	p.ok(os.Rename(p.path("conf/99-stray.conf"), p.path("conf/05-stray.conf")))
	p.finds("error cni-file-hidden|05-stray.conf (plumbline-cni) wins over " + ours)
	p.site.write(p.path("conf/05-stray.conf"), `{"name": "stray", "plugins": [{"type": "bridge"}]}`)
	p.finds("error cni-file-invalid|05-stray.conf|.conflist")
	p.ok(os.Remove(p.path("conf/05-stray.conf")))
	p.ok(os.Remove(p.path("conf/98-broken.conf")))

	p.ok(os.Remove(ours + ".bak"))
	p.ok(os.Rename(ours, ours+".cilium_bak"))
	p.finds("error cni-file-renamed|" + ours + ".cilium_bak|cni-exclusive")
	p.ok(os.Remove(ours + ".cilium_bak"))
	p.finds("error cni-file-missing|" + p.path("state"))

	p.site.write(ours, string(content))
	p.ok(os.Chmod(p.path("bin/plumbline-cni"), 0o644))
	p.finds("error plugin-missing|" + ours + "|bin/plumbline-cni is not executable")
}

func TestDoctorOnABrokenFileThatHidesOneOfNomads(t *testing.T) {
	p := newPatient(t)
	p.Forward()
	p.site.write(p.path("conf/a.conflist"), `{"cniVersion": "1.0.0", "name": "apps", "plugins": []}`)
	p.site.write(p.path("conf/b.conflist"), `{"cniVersion": "1.0.0", "name": "apps", "plugins": [{"type": "bridge"}]}`)
	p.findsWith([]string{p.spec("orchestrator: nomad\npods: {dataplane: nomad-bridge}")}, "error cni-file-invalid|a.conflist")
}

func TestDoctorOnOthersCNIFiles(t *testing.T) {
	p := newPatient(t)
	p.Forward()
	write := func(name, plugin string) {
		p.site.write(p.path("conf/"+name), fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [{"type": %[1]q}]}`, plugin))
	}
	for _, plugin := range []string{"multus-shim", "cilium-cni", "aws-cni"} {
		p.site.write(p.path("bin/"+plugin), "#!/bin/sh\n")
		p.ok(os.Chmod(p.path("bin/"+plugin), 0o755))
	}
	write("00-multus.conflist", "multus-shim")
	write("05-cilium.conflist", "cilium-cni")
	write("10-aws.conflist.cilium_bak", "aws-cni")
	write("87-podman.conflist", "bridge")
	write("99-loopback.conflist", "loopback")
	p.isHealthy()
	write("10-aws.conflist", "aws-cni")
	p.ok(os.Rename(p.path("conf/00-multus.conflist"), p.path("conf/00-multus.conflist.cilium_bak")))
	p.finds("warning cni-file-hidden|05-cilium.conflist (cilium-cni) wins over|10-aws.conflist", "error cni-file-renamed|00-multus.conflist.cilium_bak")

	p.ok(os.RemoveAll(p.path("conf")))
	p.network(p.referenceList(`"type": "aws-cni"`, portmapPlugin), p.path("bin"))
	p.finds("error plugin-missing|plugin host-local|not in "+p.path("bin"), "error plugin-missing|plugin portmap")
}

func TestDoctorOnTheKubelet(t *testing.T) {
	p := newPatient(t)
	p.flags = []string{"--kubelet-dir", p.path("kubelet")}
	spec := siteSpec("") + "\nservices: {dns: [10.96.0.10]}"
	p.mustUp(spec, p.flags...)
	p.isHealthy(p.spec(spec))
	p.findsWith([]string{"--ip-family=ipv4"}, "note not-inspected|clusterDNS|--cluster-dns")
	p.findsWith([]string{"--ip-family=ipv4", "--service-cidr=172.20.0.0/16"}, "error kubelet-dns-differs|10.96.0.10|50-plumbline.conf|172.20.0.0/16")

	p.site.write(p.path("kubelet/90-mine.conf"), "clusterDNS: [169.254.20.10]")
	p.isHealthy(p.spec(spec))
	p.site.write(p.path("kubelet/90-mine.conf"), "clusterDNS: [10.100.0.10]")
	p.site.write(p.path("kubelet/kubelet.env"), "KUBELET_EXTRA_ARGS=--node-ip=10.0.2.99")
	wrongDNS := "error kubelet-dns-differs|is 10.100.0.10|90-mine.conf|finds 10.96.0.10"
	p.findsWith([]string{p.spec(spec)}, wrongDNS, "error kubelet-node-ip-differs|10.0.2.99|kubelet.env|no link")

	// A kubelet that runs has what it was started with.
	p.ok(os.Symlink("/bin/sh", p.path("bin/kubelet")))
	p.site.plug(p.Host, "eth1", 2)
	p.Address("eth1", "10.0.2.99/24")
	kubelet := exec.CommandContext(t.Context(), p.path("bin/kubelet"), "-c", "read line", "--node-ip", "10.0.2.99", "--cluster-dns=10.96.0.10")
	_, err := kubelet.StdinPipe()
	p.ok(err)
	p.Must(kubelet.Start)
	t.Cleanup(func() { _ = kubelet.Wait() })
	p.findsWith([]string{p.spec(spec + "\nnetwork: {subnets: [{name: a, cidrs: [10.0.1.0/24, 'fd00:1::/64']}]}")},
		"warning kubelet-node-ip-differs|is 10.0.2.99|running kubelet|finds 10.0.1.10")
}

// No test can take a feature out of the kernel, so this one changes what the kernel's files say.
func TestDoctorOnKernelFeatures(t *testing.T) {
	p := newPatient(t)
	p.join("")
	config := "CONFIG_" + strings.ReplaceAll(fullKernel, " ", "=y\nCONFIG_") + "=y\n"
	p.buildKernel(strings.NewReplacer("CONFIG_BRIDGE=y", "", "CONFIG_VXLAN=y", "CONFIG_VXLAN=m").Replace(config))
	p.site.write(p.path("root/lib/modules/"+p.release()+"/modules.dep"), "kernel/drivers/net/vxlan/vxlan.ko.zst: kernel/net/ipv4/udp_tunnel.ko.zst\n")
	p.isHealthy()
	p.site.write(p.path("root/lib/modules/"+p.release()+"/modules.dep"), "kernel/drivers/net/veth.ko:\n")
	p.buildKernel(strings.Replace(config, "CONFIG_NFT_FIB_INET=y", "CONFIG_NFT_FIB_INET=m", 1))
	if modules, _ := os.ReadFile("/proc/modules"); strings.Contains(string(modules), "nft_fib_inet ") {
		p.isHealthy() // it is loaded, whatever the files say
	} else {
		p.finds("error kernel-lacks-feature|mapped ports|nft_fib_inet is not installed")
	}
	p.buildKernel(strings.Replace(config, "CONFIG_VXLAN=y", "# CONFIG_VXLAN is not set", 1))
	p.finds("error kernel-lacks-feature|the tunnel|CONFIG_VXLAN")
}

// The limit is the whole machine's, so a file stands in for it. The connections are real.
func TestDoctorOnConntrack(t *testing.T) {
	const limit = "/proc/sys/net/netfilter/nf_conntrack_max"
	p := newPatient(t)
	p.join("")
	p.Must(func() error {
		socket, err := net.ListenUDP("udp4", nil)
		for port := 0; port < 950 && err == nil; port++ {
			_, err = socket.WriteToUDPAddrPort(nil, netip.AddrPortFrom(siteOutside[0], uint16(20000+port)))
		}
		return errors.Join(err, socket.Close())
	})
	p.isHealthy()
	file := p.site.file("1000")
	p.Must(func() error { return unix.Mount(file, limit, "", unix.MS_BIND, "") })
	t.Cleanup(func() { p.Must(func() error { return unix.Unmount(limit, 0) }) })
	p.finds("warning conntrack-nearly-full|holds 9|nf_conntrack_max is 1000")
	p.site.write(file, "950")
	p.finds("error conntrack-nearly-full|nf_conntrack_max=1900")
}

func TestDoctorOnDrift(t *testing.T) {
	p := newPatient(t)
	p.findsWith([]string{p.spec(siteSpec(""))}, "warning spec-drift|has not been set up", "note not-inspected|found no pod")
	p.join("")
	pod := p.start(webPort(80))
	changed := p.spec("pods:\n  cidrs: [10.244.0.0/16, 'fd00:244::/48']\n  hairpin: false\n  masquerade: {except: [192.168.0.0/16]}\n")
	p.findsWith([]string{changed, p.site.members(p.machine)}, "warning spec-drift|input.yaml:4 hairpin is true on this node, and false",
		"warning spec-drift|input.yaml:5 IPv4 is masqueraded on this node, and not by the spec, towards 192.168.0.0/16", "warning spec-drift|routes to other nodes|10.244.1.0/24")
	p.findsWith([]string{p.spec("pods: {cidrs: [10.250.0.0/16]}")}, "warning spec-drift|10.244.0.0/24")

	port := p.portOf(pod)
	p.Must(func() error {
		var conn nftables.Conn
		conn.FlushChain(&nftables.Chain{Name: "port_maps", Table: &nftables.Table{Name: "plumbline", Family: nftables.TableFamilyINet}})
		route := func(to string) *netlink.Route {
			return &netlink.Route{Dst: netipx.PrefixIPNet(netip.MustParsePrefix(to)), Scope: netlink.SCOPE_NOWHERE}
		}
		return errors.Join(conn.Flush(), netlink.RouteDel(route("10.244.1.0/24")), netlink.RouteDel(route(pod.addrs[0].String()+"/32")))
	})
	p.finds("error kernel-drift|changed: port_maps", "error kernel-drift|route 10.244.1.0/24 via|"+pod.addrs[0].String()+" on "+port.Attrs().Name)
}

func TestDoctorsCommandLine(t *testing.T) {
	p := newPatient(t)
	p.join("")
	p.Bridge("br\x1b[2J")
	p.Address("br\x1b[2J", "10.244.9.1/24")
	run := func(code int, words string, args ...string) {
		t.Helper()
		result := p.Exec(sandbox.Command{Args: p.command(args...)})
		if text := result.Stdout + result.Stderr; result.Code != code || !strings.Contains(text, words) || strings.Contains(text, "\x1b") {
			t.Errorf("%q: want exit %d and %q, got %+v", args, code, words, result)
		}
	}
	run(0, "[bridge-covers-range]")
	run(1, "0 errors, 1 warning", "--fail-on", "warning")
	run(0, "ignored: a test rig", "--fail-on", "warning", p.spec(siteSpec("")+"\nignore: [{id: bridge-covers-range, reason: a test rig}]"))
	run(2, `did you mean "bridge-covers-range"`, p.spec(siteSpec("")+"\nignore: [{id: bridge-cover-range}]"))
	run(2, "no use without a spec", "--pool", "workers")
	run(2, "no such file", filepath.Join(p.dir, "absent.yaml"))
}

func TestDoctorSaysWhatItCouldNotInspect(t *testing.T) {
	p := newPatient(t)
	p.join("")
	p.start()
	// In a further user namespace it has no privilege over the node's network.
	cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), p.command()[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
	var out []byte
	p.Must(func() (err error) {
		out, err = cmd.Output()
		return err
	})
	for _, words := range []string{"could not inspect the rules of nftables", "could not inspect Plumbline's plans", "could not inspect the pods' own", "as root", "0 errors"} {
		if !strings.Contains(string(out), words) {
			t.Errorf("%q is not in:\n%s", words, out)
		}
	}

	p.site.write(p.path("state/plan.json"), "{")
	p.finds("warning not-inspected|plan.json")
}
