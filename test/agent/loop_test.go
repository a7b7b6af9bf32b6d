//go:build linux

package agent_test

import (
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func (n *node) flush() {
	n.Must(func() error { return nft.Apply(nft.Table{Family: nft.Inet, Name: datapath.TableName}) })
}

func (n *node) veth() (veth netlink.Link) {
	n.Must(func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			if strings.HasPrefix(link.Attrs().Name, "plv") {
				veth = link
			}
		}
		return err
	})
	return veth
}

func TestTheNodeIsSetUpAndStaysSoAfterAStop(t *testing.T) {
	s := newSite(t)
	n := s.node(nomadSpec) // and no Nomad answers
	systemd, err := net.ListenPacket("unixgram", "/run/notify-"+n.Name())
	must(t, err)
	defer systemd.Close()
	n.env = []string{"NOTIFY_SOCKET=" + systemd.LocalAddr().String()}
	n.start()
	word := make([]byte, 64)
	must(t, systemd.SetDeadline(time.Now().Add(time.Minute)))
	if size, _, err := systemd.ReadFrom(word); string(word[:size]) != "READY=1" {
		t.Fatalf("systemd heard %q, %v", word[:size], err)
	}
	p := n.pod() // so the CNI file is there by then
	n.awaitStatus("/healthz", http.StatusOK)
	n.awaitMetric("pods", 1)
	n.awaitMetric(`capability{name="hairpin"}`, 1)
	n.awaitMetric(`capability{name="masquerade-ipv6"}`, 0)
	n.awaitPasses()
	if repairs := n.metric("repairs_total"); repairs != 0 {
		t.Errorf("%v repairs of a node that nothing harmed", repairs)
	}
	if log := n.agent.Output(); strings.Index(log, "nftables table") > strings.Index(log, "10-plumbline.conflist") {
		t.Errorf("the CNI file came before the rules:\n%s", log)
	}
	if _, err := s.router.Dial("tcp", netip.AddrPortFrom(n.address, 9477)); err == nil {
		t.Error("the metrics can be reached from outside the node")
	}
	if second := n.Exec(n.command()); second.Code != 2 || !strings.Contains(second.Stderr, "if another agent runs here") {
		t.Errorf("a second agent: %+v", second)
	}

	if code := n.agent.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("exit %d", code)
	}
	reaches(t, p.Host, routerEcho)
	reaches(t, p.Host, n.mapped())
	n.up()
	n.awaitPasses()
	if log := n.agent.Output(); strings.Contains(log, "change=") {
		t.Errorf("a restart changed the node:\n%s", log)
	}
}

func TestDriftIsRepaired(t *testing.T) {
	for name, c := range map[string]struct {
		pods string
		harm func(*node, *pod)
	}{
		"a flushed ruleset": {"", func(n *node, _ *pod) { n.flush() }},
		"forwarding off":    {"", func(n *node, _ *pod) { n.SetSysctl("net/ipv4/ip_forward", "0") }},
		"a veth down":       {"", func(n *node, _ *pod) { v := n.veth(); n.Must(func() error { return netlink.LinkSetDown(v) }) }},
		"a pod's route": {"", func(n *node, p *pod) {
			n.Must(func() error {
				return netlink.RouteDel(&netlink.Route{Dst: netipx.AddrIPNet(p.echo.Addr()), Scope: netlink.SCOPE_NOWHERE})
			})
		}},
		"the CNI file": {"", func(n *node, _ *pod) { n.write(cniFile, "{") }},
		"the plugin":   {"", func(n *node, _ *pod) { must(n.t, os.Remove(n.path("bin/plumbline-cni"))) }},
		"a port's hairpin flag": {"link: bridge", func(n *node, _ *pod) {
			v := n.veth()
			n.Must(func() error { return netlink.LinkSetHairpin(v, false) })
		}},
		"the bridge": {"link: bridge", func(n *node, _ *pod) {
			bridge := n.Link(datapath.BridgeName(plan.NetworkName))
			n.Must(func() error { return netlink.LinkDel(bridge) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			n := s.node(nomadSpec + "pods: {" + c.pods + "}")
			n.up()
			p := n.pod()
			c.harm(n, p)
			n.agent.AwaitLine("repaired the node")
			reaches(t, p.Host, routerEcho)
			reaches(t, p.Host, n.mapped())
			reaches(t, s.router, n.mapped())
			n.awaitStatus("/readyz", http.StatusOK)
			must(t, p.remove())
		})
	}
}

func TestAFlushIsSeenBetweenPasses(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	n.up("--resync", "1h")
	p := n.pod()
	n.flush()
	n.awaitMetric("repairs_total", 1)
	reaches(t, p.Host, routerEcho)
}

// setPolicy makes the chain if need be.
func (n *node) setPolicy(chain *nftables.Chain, policy nftables.ChainPolicy) {
	n.Must(func() error {
		var c nftables.Conn
		chain.Policy = &policy
		c.AddTable(chain.Table)
		c.AddChain(chain)
		return c.Flush()
	})
}

func TestAChangedPolicyIsSeenBetweenPasses(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	n.up("--resync", "1h")
	p := n.pod()
	n.setPolicy(&nftables.Chain{Table: &nftables.Table{Family: nftables.TableFamilyINet, Name: datapath.TableName}, Name: "guard"}, nftables.ChainPolicyDrop)
	n.agent.AwaitLine("repaired the node", "chain guard")
	reaches(t, p.Host, routerEcho)
}

func TestBesideDockerTheAgentOpensTheFirewallAndRests(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	n.up("--resync", "1h")
	p := n.pod()
	n.setPolicy(&nftables.Chain{
		Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "filter"}, Name: "FORWARD",
		Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	}, nftables.ChainPolicyDrop)
	const passes = `passes_total{kind="full"}`
	n.awaitMetric(passes, 2)
	reaches(t, p.Host, routerEcho)
	time.Sleep(1600 * time.Millisecond) // three glances
	if now := n.metric(passes); now != 2 {
		t.Errorf("there have been %v full passes", now)
	}
}

func TestTheSpecIsReloaded(t *testing.T) {
	const on, off = nomadSpec + "pods: {hairpin: true }", nomadSpec + "pods: {hairpin: false}"
	n := newSite(t).node("")
	// As the kubelet lays a ConfigMap out.
	swap := func(version, text string) {
		n.write(version+"/spec.yaml", text)
		must(t, os.Symlink(version, n.path("..next")))
		must(t, os.Rename(n.path("..next"), n.path("..data")))
	}
	swap("..1", on)
	must(t, os.Remove(n.path("spec.yaml")))
	must(t, os.Symlink("..data/spec.yaml", n.path("spec.yaml")))
	n.up("--resync", "1h")
	p := n.pod()
	hairpin := func(want float64) {
		t.Helper()
		n.awaitMetric(`capability{name="hairpin"}`, want)
		awaitBlocked(t, p.Host, n.mapped(), want == 0)
	}
	hairpin(1)
	swap("..2", off)
	hairpin(0)
	n.write("spec.yaml", on)
	hairpin(1)

	// Only the signal can reveal an edit that keeps the size and the time.
	before, err := os.Stat(n.path("spec.yaml"))
	must(t, err)
	must(t, n.agent.Signal(syscall.SIGSTOP))
	must(t, os.Chtimes(n.write("spec.yaml", off), before.ModTime(), before.ModTime()))
	must(t, n.agent.Signal(syscall.SIGCONT))
	must(t, n.agent.Signal(syscall.SIGHUP))
	hairpin(0)
}

func TestABadSpecKeepsTheLastGoodState(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	n.up()
	p := n.pod()
	conn, err := p.Dial("tcp", routerEcho)
	must(t, err)
	for _, c := range [][2]string{
		{nomadSpec + "pods: {hairpn: false}", "spec.yaml:3:8"},
		{"", "empty"},
		{blocksSpec, "restart the agent"},
		{nomadSpec + "pods: {mtu: 9000}", "eth0 carries 1500"},
		{nomadSpec + "pods: {link: bridge}", "drain the node first"},
	} {
		n.write("spec.yaml", c[0])
		n.agent.AwaitLine("keeping the last good state", c[1])
	}
	_, err = conn.Seen()
	must(t, err)
	n.flush()
	n.agent.AwaitLine("repaired the node")
	reaches(t, p.Host, n.mapped())
	n.awaitStatus("/readyz", http.StatusOK)
	n.awaitMetric(`failing{part="spec"}`, 1)
	n.awaitPasses()
	if count := strings.Count(n.agent.Output(), "drain the node first"); count != 1 {
		t.Errorf("the refusal was logged %d times", count)
	}

	must(t, p.remove())
	n.awaitMetric(`failing{part="spec"}`, 0)
	n.Link(datapath.BridgeName(plan.NetworkName))
}

func TestMembersFollowTheirFile(t *testing.T) {
	s := newSite(t)
	a, b := s.node(blocksSpec), s.node(blocksSpec)
	members := a.write("members.yaml", memberA)
	a.up("--members", members)
	b.start("--members", members)
	b.agent.AwaitLine("add the node's entry")
	b.awaitStatus("/readyz", http.StatusServiceUnavailable)
	if _, err := os.Stat(b.path(cniFile)); err == nil {
		t.Error("a node with no block has a CNI file")
	}

	a.write("members.yaml", memberA+memberB+"- {name: stray, addresses: [10.0.1.99], podCIDRs: [192.168.0.0/24]}\n")
	b.awaitStatus("/readyz", http.StatusOK)
	a.agent.AwaitLine("refused", "stray", "outside pods.cidrs")
	podA, podB := a.pod(), b.pod()
	reaches(t, podA.Host, podB.echo)

	a.write("members.yaml", "- {name: [")
	a.agent.AwaitLine("keeping the last good state", "members.yaml")
	tunnel := a.Link(plan.TunnelLink)
	a.Must(func() error { return netlink.LinkDel(tunnel) })
	a.agent.AwaitLine("added link plumbline.vx", "repaired")
	reaches(t, podA.Host, podB.echo)

	a.write("members.yaml", memberA)
	awaitBlocked(t, podA.Host, podB.echo, true)
}

func TestBadInputEndsTheStart(t *testing.T) {
	n := newSite(t).node("")
	for _, c := range []struct{ spec, flags, env, want string }{
		{nomadSpec + "pods: {mtu: large}", "", "", "spec.yaml:3:13"},
		{nomadSpec, "--pool nope", "", `there is no pool "nope"`},
		{nomadSpec, "--resync 1ms", "", "too short"},
		{nomadSpec, "--pod-cidr 10.0.0.0", "", "--pod-cidr"},
		{nomadSpec, "--listen nowhere", "", "--listen"},
		{nomadSpec, "-", "", "name an ordinary file"},
		{nomadSpec, "", "NOMAD_ADDR=user:secret@127.0.0.1:4646", "NOMAD_ADDR is not an address"},
		{nomadSpec, "", "NOMAD_CACERT=/run/missing.pem", "check NOMAD_CACERT"},
		{blocksSpec, "--members /run/missing.yaml", "", "no such file"},
	} {
		n.write("spec.yaml", c.spec)
		n.env = strings.Fields(c.env)
		if got := n.Exec(n.command(strings.Fields(c.flags)...)); got.Code != 2 || !strings.Contains(got.Stderr, c.want) || strings.Contains(got.Stderr, "secret") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
	if _, err := os.Stat(n.path("state")); err == nil {
		t.Error("a plan was stored")
	}
}

func TestAnotherDataplaneIsLeftAlone(t *testing.T) {
	n := newSite(t).node(nomadSpec + "pods: {dataplane: nomad-bridge}")
	n.up()
	n.awaitMetric(`capability{name="ready"}`, 0)
	if _, err := os.Stat(n.path("conf")); err == nil {
		t.Error("a CNI file was written")
	}
}
