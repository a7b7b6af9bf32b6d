//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// An instance has three ENIs in one subnet. ENI n has the host number 10+n, and 50+n and 60+n for pods.
type instance struct {
	*machine
	vpc  *sandbox.VPC
	enis []ec2sim.ENI
}

func inSubnet(host int) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(fmt.Sprint("10.0.1.", host)), netip.MustParseAddr(fmt.Sprint("fd00:1::", host))}
}

func newInstance(t *testing.T) *instance {
	t.Helper()
	vpc := sandbox.NewVPC(t, prefixes.Must("10.0.0.0/16", "fd00::/16"), ec2sim.Subnet{ID: "subnet-a", CIDRs: prefixes.Must("10.0.1.0/24", "fd00:1::/64")})
	vpc.Router.Address("lo", "192.0.2.1/32", "2001:db8::1/128", "10.0.200.1/32", "fd00:200::1/128")
	vpc.Router.Echo(sitePort)
	eni := func(n int) ec2sim.ENI {
		return ec2sim.ENI{Subnet: "subnet-a", Device: n, Assigned: prefixes.Singles(slices.Concat(inSubnet(10+n), inSubnet(50+n), inSubnet(60+n)))}
	}
	h := sandbox.NewHost(t, "node")
	h.SetSysctl("net/ipv4/conf/all/rp_filter", "1")
	launched := vpc.Launch(h, ec2sim.Instance{Type: "t3.medium"}, eni(0))
	in := &instance{
		machine: &machine{Host: h, t: t, site: &site{t: t, router: vpc.Router}, dir: t.TempDir(), addrs: inSubnet(10), env: launched.Env},
		vpc:     vpc, enis: []ec2sim.ENI{launched.Primary},
	}
	for n := 1; n < 3; n++ {
		e := eni(n)
		e.Instance = launched.ID
		e, err := vpc.Add(e)
		if err != nil {
			t.Fatal(err)
		}
		in.enis = append(in.enis, e)
	}
	return in
}

// watchSources fails the test, at its end, for each packet that left by an ENI that does not own its source.
func (in *instance) watchSources() {
	for _, e := range in.enis {
		index, all := in.vpc.Router.Link(sandbox.PlugOf(&e)).Attrs().Index, uint16(unix.ETH_P_ALL<<8)
		var fd int
		in.vpc.Router.Must(func() (err error) {
			if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
				return err
			}
			if err := unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1); err != nil {
				return err
			}
			return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: index})
		})
		tap, seen, done := os.NewFile(uintptr(fd), "tap"), map[netip.Addr]bool{}, make(chan struct{})
		go func() {
			defer close(done)
			for packet := make([]byte, 40); ; {
				if _, err := tap.Read(packet); err != nil {
					return
				}
				switch packet[0] >> 4 {
				case 4:
					seen[netip.AddrFrom4([4]byte(packet[12:]))] = true
				case 6:
					seen[netip.AddrFrom16([16]byte(packet[8:]))] = true
				}
			}
		}()
		in.t.Cleanup(func() {
			_ = tap.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
			<-done
			_ = tap.Close()
			if !seen[inSubnet(50 + e.Device)[0]] {
				in.t.Errorf("no packet of its pod was seen on ENI %d", e.Device)
			}
			for source := range seen {
				if source.IsGlobalUnicast() && !prefixes.Contain(e.Assigned, source) {
					in.t.Errorf("a packet from %s left by ENI %d", source, e.Device)
				}
			}
		})
	}
}

// podPerENI starts a pod on each ENI. That on ENI n is mapped to port 8000+n.
func (in *instance) podPerENI() (pods []*tenant) {
	for n := range in.enis {
		own := prefixes.Singles(inSubnet(50 + n))
		pods = append(pods, in.startWith(in.runtime(), []string{own[0].String(), own[1].String()},
			sandbox.PortMapping{HostPort: 8000 + n, ContainerPort: sitePort, Protocol: "tcp"}))
	}
	return pods
}

// nodePorts does as kube-proxy: port 30000+n leads to the nth backend with the client's address, and 31000+n masqueraded.
func (in *instance) nodePorts(backends ...[]netip.Addr) {
	const mark = 0x4000
	table := nft.Table{Family: nft.Inet, Name: "proxy"}
	rules := []nft.Rule{}
	for i, f := range cluster.Families() {
		ports := nft.Set{Name: string(f), Key: []nft.Type{nft.PortType}, Data: []nft.Type{nft.AddrType(f), nft.PortType}}
		for n, backend := range backends {
			for _, port := range []int{30000 + n, 31000 + n} {
				ports.Elements = append(ports.Elements, nft.Element{Key: []nft.Value{nft.Port(uint16(port))}, Data: []nft.Value{nft.Addr(backend[i]), nft.Port(sitePort)}})
			}
			rules = append(rules, nft.Rule{nft.Protocol.Is(nft.TCP), nft.DestPort.Is(nft.Port(uint16(31000 + n))), nft.PacketMark.Set(mark, mark)})
		}
		table.Sets = append(table.Sets, ports)
		rules = append(rules, nft.Rule{nft.ToLocal, nft.Protocol.Is(nft.TCP), nft.DNATByMap(f, nft.Concat{nft.DestPort}, ports.Name)})
	}
	table.Chains = []nft.Chain{
		{Name: "in", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Prerouting, Priority: nft.DstNAT}, Rules: rules},
		{Name: "out", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Postrouting, Priority: nft.SrcNAT}, Rules: []nft.Rule{{nft.PacketMark.Is(mark, mark), nft.Masquerade}}},
	}
	in.Must(func() error { return nft.Apply(table) })
}

func masquerading(on bool) string {
	return eniSpec(fmt.Sprintf("families: [ipv4, ipv6], masquerade: {ipv4: %t, ipv6: %[1]t}", on))
}

// dialFrom connects from one of the router's addresses, which would otherwise pick one in the subnet.
func dialFrom(t *testing.T, h *sandbox.Host, from netip.Addr, to netip.AddrPort) (conn net.Conn) {
	t.Helper()
	h.Must(func() (err error) {
		dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0)), Timeout: 10 * time.Second}
		conn, err = dialer.DialContext(t.Context(), "tcp", to.String())
		return err
	})
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestMasqueradeSwitchesUnderTrafficOnEveryENI(t *testing.T) {
	t.Run("node up", func(t *testing.T) {
		t.Parallel()
		in := newInstance(t)
		in.switchUnderTraffic(func(on bool) { in.mustUp(masquerading(on)) })
	})
	t.Run("agent", func(t *testing.T) {
		t.Parallel()
		in := newInstance(t)
		var agent *sandbox.Daemon
		in.switchUnderTraffic(func(on bool) {
			in.site.write(in.path("spec.yaml"), "apiVersion: plumbline/v1\n"+masquerading(on))
			if agent == nil {
				agent = in.startAgent(in.path("spec.yaml"))
			}
			awaitObserved(t, agent, "masquerade-ipv4", on)
			awaitObserved(t, agent, "ready", true)
		})
	})
}

func (m *machine) startAgent(spec string) *sandbox.Daemon {
	return m.Start("agent", sandbox.Command{Env: m.env, Args: []string{
		sandbox.Plumbline(m.t), "agent", spec, "--members", m.site.file("[]"), "--resync=200ms", "--listen=",
		"--state-dir", m.path("state"), "--run-dir", m.path("run"), "--cni-conf-dir", m.path("conf"), "--cni-bin-dir", m.path("bin"),
	}})
}

// awaitObserved waits until the agent's last word on a capability is the one wanted.
func awaitObserved(t *testing.T, agent *sandbox.Daemon, key string, want bool) {
	t.Helper()
	said := func(value bool) string { return fmt.Sprintf(" %s=%t", key, value) }
	sandbox.Await(t, said(want), func() error {
		if log := agent.Output(); strings.LastIndex(log, said(want)) <= strings.LastIndex(log, said(!want)) {
			return errors.New("the agent has not observed that")
		}
		return nil
	})
}

func (in *instance) switchUnderTraffic(set func(masquerade bool)) {
	t := in.t
	in.watchSources()
	set(true)
	pods := in.podPerENI()
	elsewhere := []netip.Addr{netip.MustParseAddr("10.0.200.1"), netip.MustParseAddr("fd00:200::1")}
	in.nodePorts(pods[0].addrs, pods[1].addrs, pods[2].addrs, elsewhere)

	// Each connection talks on from when it is opened, through every later switch.
	var talkers sync.WaitGroup
	over := make(chan struct{})
	defer talkers.Wait()
	defer close(over)
	talk := func(what string, conn *sandbox.Conn, want netip.Addr) {
		talkers.Go(func() {
			for last := false; ; {
				if seen, err := conn.Seen(); err != nil || want.IsValid() && seen != want {
					t.Errorf("%s is seen as %v, %v; want %s", what, seen, err, want)
					return
				} else if last {
					return
				}
				select {
				case <-over:
					last = true
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
	}
	for _, on := range []bool{true, false, true} {
		set(on)
		for i, outside := range siteOutside {
			inbound := func(to netip.Addr, port int, want netip.Addr) {
				at := netip.AddrPortFrom(to, uint16(port))
				talk(fmt.Sprintf("a connection to %s (masquerade %t)", at, on), sandbox.Over(dialFrom(t, in.vpc.Router, outside, at)), want)
			}
			for n, pod := range pods {
				for _, network := range []string{"tcp", "udp"} {
					conn, err := pod.Dial(network, netip.AddrPortFrom(outside, sitePort))
					if err != nil {
						t.Fatal(err)
					}
					want := map[bool]netip.Addr{true: in.addrs[i], false: pod.addrs[i]}[on]
					if _, err := conn.Seen(); err != nil { // UDP begins with its first packet
						t.Fatal(err)
					}
					talk(fmt.Sprintf("%s from ENI %d (masquerade %t)", network, n, on), conn, want)
				}
				inbound(pod.addrs[i], sitePort, outside)
				for _, node := range []netip.Addr{inSubnet(10)[i], inSubnet(11)[i]} {
					inbound(node, 8000+n, outside)
					inbound(node, 30000+n, outside)
					inbound(node, 31000+n, netip.Addr{})
				}
			}
			inbound(inSubnet(10)[i], 31003, in.addrs[i])
			inbound(inSubnet(12)[i], 31003, in.addrs[i])
		}
		for _, pod := range pods {
			wantSources(t, pod.Host, elsewhere, pod.addrs)
		}
	}
}

func TestStrayPacketsLeaveByNoOtherENI(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	in.watchSources()
	in.mustUp(masquerading(true))
	send := func(h *sandbox.Host, network string, to netip.Addr, packet []byte) {
		h.Must(func() error {
			conn, err := new(net.Dialer).DialContext(t.Context(), network, to.String())
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write(packet)
			return err
		})
	}
	// A FIN of a connection that the node has forgotten.
	fin := []byte{0x30, 0x39, 0, 80, 0, 0, 0, 1, 0, 0, 0, 1, 5 << 4, 0x11, 0, 1, 0, 0, 0, 0}
	for _, pod := range in.podPerENI() {
		wantSources(t, pod.Host, siteOutside, in.addrs) // so that every neighbor is known
		for i, outside := range siteOutside {
			send(pod.Host, "ip:tcp", outside, fin)
			unused := inSubnet(61)[i]
			send(pod.Host, "ip:253", unused, fin)
			send(in.vpc.Router, "ip:253", unused, fin)
		}
		wantAnswers(t, in.vpc.Router, pod.addrs, sitePort)
	}
}

func TestTheHostIsPreparedForENIs(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	if changes := strings.Join(in.mustUp(masquerading(true)), "\n"); strings.Contains(changes, "systemd") {
		t.Errorf("with the directories moved and no --host-root:\n%s", changes)
	}
	if got := in.Sysctl("net/ipv4/conf/eth0/rp_filter"); got != "2" {
		t.Errorf("rp_filter is %s on the primary ENI", got)
	}
	root := "--host-root=" + in.path("root")
	in.site.write(in.path("root/usr/lib/udev/rules.d/99-vpc-policy-routes.rules"), "")
	in.site.write(in.path("root/etc/cloud/cloud.cfg.d/05_logging.cfg"), "")
	files := map[string]string{
		"etc/systemd/networkd.conf.d/50-plumbline.conf":     "ManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no",
		"etc/systemd/network/05-plumbline.link":             "MACAddressPolicy=none",
		"etc/systemd/network/05-plumbline-enis.network":     fmt.Sprintf("MACAddress=%s %s\n", in.enis[2].MAC, in.enis[1].MAC),
		"run/systemd/network/05-plumbline-new-enis.network": "Name=!eth0\n",
		"etc/udev/rules.d/99-vpc-policy-routes.rules":       "#",
		"etc/cloud/cloud.cfg.d/99-plumbline.cfg":            "boot-new-instance",
	}
	wantNone := func(when string) {
		for name := range files {
			if _, err := os.Stat(in.path("root/" + name)); err == nil {
				t.Errorf("%s is there after %s", name, when)
			}
		}
	}
	if result := in.up(masquerading(true), root, "--dry-run"); !strings.Contains(result.Stdout, "Unmanaged=yes") {
		t.Errorf("the dry run shows no file of the host: %+v", result)
	}
	wantNone("a dry run")
	if result := in.up(masquerading(true), root); result.Code != 0 || !strings.Contains(result.Stderr, "systemctl try-restart systemd-networkd") {
		t.Fatalf("%+v", result)
	}
	for name, want := range files {
		if got, _ := os.ReadFile(in.path("root/" + name)); !strings.Contains(string(got), want) {
			t.Errorf("%s lacks %q:\n%s", name, want, got)
		}
	}
	if changes := in.mustUp(masquerading(true), root); len(changes) > 0 {
		t.Errorf("a second run did %q", changes)
	}
	in.refused(in.up(masquerading(true), "--host-root="+in.conflistPath()), "--host-root")

	in.Address("eth0", "10.0.1.60/32")
	if result := in.up(masquerading(true), root); result.Code != 0 || !strings.Contains(result.Stderr, "10.0.1.60/32 on eth0 swallows") {
		t.Errorf("with a pod's address on the link: %+v", result)
	}
	in.changes(in.run("down", root, "-o", "json"))
	wantNone("node down")
}
