//go:build linux

package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestNodeUpWritesTheCNIFileLast(t *testing.T) {
	home := newSite(t, 1).machines[0]
	changes := home.mustUp(siteSpec(""))
	want := []string{"wrote " + home.path("bin/plumbline-cni"), "wrote " + home.conflistPath()}
	if len(changes) < 3 || !slices.Equal(changes[len(changes)-2:], want) {
		t.Errorf("the changes do not end with %q:\n%s", want, strings.Join(changes, "\n"))
	}
	if entries, err := os.ReadDir(home.path("conf")); err != nil || len(entries) != 1 {
		t.Errorf("the CNI directory holds %v, %v", entries, err)
	}
	data, err := os.ReadFile(home.conflistPath())
	if err != nil {
		t.Fatal(err)
	}
	wantFile := `{"cniVersion":"1.0.0","name":"plumbline","plugins":[{"type":"plumbline-cni","managed":true,` +
		`"stateDir":"` + home.path("state") + `","capabilities":{"ips":true,"mac":true,"portMappings":true}}]}`
	if got := strings.Join(strings.Fields(string(data)), ""); got != wantFile {
		t.Errorf("the CNI file is\n%s\nwant\n%s", got, wantFile)
	}
}

func TestNodeUpThatFailsWritesNoCNIFile(t *testing.T) {
	s := newSite(t, 1, 1)
	home := s.machines[0]
	// Another program's tunnel has taken our port and number.
	home.Must(func() error {
		return netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "theirs"}, VxlanId: 4200, Port: home.planOf(siteSpec("")).Tunnel.Port})
	})
	home.refused(home.up(siteSpec(""), s.members(s.machines...)), plan.TunnelLink)
	if _, err := os.Stat(home.conflistPath()); err == nil {
		t.Error("pods may start on a node that is not ready")
	}
}

func TestNodeUpChecksItsDirectoriesFirst(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	for _, flag := range []string{"--state-dir", "--run-dir", "--cni-conf-dir", "--cni-bin-dir"} {
		home.wantUntouched(func() { home.refused(home.up(siteSpec(""), flag, s.file("")+"/below"), "cannot write", flag) })
	}
}

func TestNodeUpASecondTimeChangesNothing(t *testing.T) {
	for _, settings := range []string{"routing: tunnel", "routing: direct, link: bridge"} {
		s := newSite(t, 1, 1)
		s.up(siteSpec(settings))
		home := s.machines[0]
		again := func() {
			if result := home.up(siteSpec(settings), s.members(s.machines...)); result != (sandbox.Result{Stdout: "nothing changed\n"}) {
				t.Errorf("%s: %+v", settings, result)
			}
		}
		home.wantUntouched(again)
		home.start(sandbox.PortMapping{HostPort: 8080, ContainerPort: sitePort, Protocol: "udp"})
		home.wantUntouched(again)
	}
}

func TestNodeUpReplacesAnotherVersionOfThePlugin(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	home.mustUp(siteSpec(""))
	s.write(home.path("bin/plumbline-cni"), "an older plugin")
	if changes := home.mustUp(siteSpec("")); len(changes) != 1 {
		t.Errorf("the changes are %q, want only the plugin", changes)
	}
	wantSources(t, home.start().Host, siteOutside, home.addrs)
}

func TestNodeRefusesWhatNeedsPodsReplaced(t *testing.T) {
	for setting, changed := range map[string]string{
		"link":      "pods: {cidrs: [10.244.0.0/16], link: bridge}",
		"cidrs":     "pods: {cidrs: [10.99.0.0/16]}",
		"addresses": "pods: {cidrs: [10.244.0.0/16], addresses: node-local}",
	} {
		t.Run(setting, func(t *testing.T) {
			home := newSite(t, 1).machines[0]
			home.mustUp("pods: {cidrs: [10.244.0.0/16]}")
			pod := home.start()
			home.wantUntouched(func() { home.refused(home.up(changed), setting) })
			wantSources(t, pod.Host, siteOutside[:1], home.addrs)

			pod.stop()
			home.mustUp(changed)
			wantSources(t, home.start().Host, siteOutside[:1], home.addrs)
		})
	}
}

// reboot keeps the machine's disk and its link's MAC.
func (m *machine) reboot() {
	m.t.Helper()
	eth0 := m.Link("eth0")
	m.Must(func() error { return netlink.LinkDel(eth0) })
	m.boot()
	m.Must(func() error { return netlink.LinkSetHardwareAddr(m.Link("eth0"), eth0.Attrs().HardwareAddr) })
}

func TestNodeIsRestoredByTheFirstAddAfterAReboot(t *testing.T) {
	s := newSite(t, 1, 2)
	s.up(siteSpec(""))
	home := s.machines[0]
	home.start()
	other := s.machines[1].start()

	home.reboot()
	pod := home.start()
	wantSources(t, pod.Host, siteOutside, home.addrs)
	wantSources(t, pod.Host, other.addrs, pod.addrs)
	if changes := home.mustUp(siteSpec(""), s.members(s.machines...)); len(changes) > 0 {
		t.Errorf("the plugin left this to node up: %q", changes)
	}
}

func TestNodePlanOutranksAStaleCNIFile(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	s.router.Route("10.244.0.0/24", "10.0.1.10")
	s.router.Route("fd00:244::/64", "fd00:1::10")
	s.up(siteSpec("masquerade: true"))
	stale := home.runtime()
	s.up(siteSpec("masquerade: false"))
	pod := home.startWith(stale, nil)
	wantSources(t, pod.Host, siteOutside, pod.addrs)

	home.changes(home.run("down", "--force", "-o", "json"))
	before := home.kernelState()
	if _, err := stale.Add(sandbox.Attachment(sandbox.NewPod(t, "late"))); err == nil || !strings.Contains(err.Error(), "node up") {
		t.Errorf("ADD after node down gave %v", err)
	}
	if diff := cmp.Diff(before, home.kernelState()); diff != "" {
		t.Errorf("ADD after node down changed the node:\n%s", diff)
	}
}

// planOf returns the plan of a dry run.
func (m *machine) planOf(spec string, args ...string) *plan.Node {
	m.t.Helper()
	result := m.up(spec, append(args, "--dry-run", "-o", "json")...)
	var outcome struct{ Plan *plan.Node }
	if err := json.Unmarshal([]byte(result.Stdout), &outcome); err != nil || outcome.Plan == nil || len(m.changes(result)) > 0 {
		m.t.Fatalf("%v: %+v", err, result)
	}
	return outcome.Plan
}

func TestNodeDryRunPrintsThePlan(t *testing.T) {
	s := newSite(t, 1, 2)
	home := s.machines[0]
	home.wantUntouched(func() {
		result := home.up(siteSpec(""), s.members(s.machines...), "--dry-run")
		for _, word := range []string{"10.244.1.0/24", "10.0.2.11", "masquerade"} {
			if result.Code != 0 || !strings.Contains(result.Stdout, word) {
				t.Errorf("no %q in %+v", word, result)
			}
		}
		if got := home.planOf(siteSpec(""), s.members(s.machines...)).Tunnel.Local; got != home.addrs[0] {
			t.Errorf("the tunnel starts at %s", got)
		}
	})
}

func TestNodeFindsItsPoolAndBlock(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	const pods = "pods: {cidrs: [10.244.0.0/16]}\n"
	const pools = pods + "nodes: [{name: web}, {name: batch, pods: {mtu: 1300}}]"
	listed := "--members=" + s.file("[{name: me, pool: batch, addresses: [10.0.1.10], podCIDRs: [10.244.7.0/24]}]")
	for _, test := range []struct {
		spec  string
		args  []string
		block string
		mtu   int
	}{
		{pools, []string{listed}, "10.244.7.0/24", 1300},
		{pools, []string{listed, "--pool=web", "--pod-cidr=10.244.8.0/24"}, "10.244.8.0/24", 1450},
		{pods + "services: {cidrs: [10.244.0.0/20]}", nil, "10.244.16.0/24", 1450},
	} {
		network := home.planOf(test.spec, test.args...).Network
		if block := network.Stacks[0].Blocks[0].Prefix; block != netip.MustParsePrefix(test.block) || network.MTU != test.mtu {
			t.Errorf("%q: block %s and MTU %d, want %s and %d", test.args, block, network.MTU, test.block, test.mtu)
		}
	}
	if result := home.up(pods, "--dry-run"); !strings.Contains(result.Stderr, "lone node") {
		t.Errorf("a guessed block goes unmentioned: %+v", result)
	}
	home.wantUntouched(func() {
		home.refused(home.up(pools), "--pool")
		home.refused(home.up(pools, "--pool=web"), "--pod-cidr", "--members")
		home.refused(home.up(pods, "--members", s.file("[]")), "10.0.1.10", "--pod-cidr")
		home.refused(home.up(pods, "--members", s.file("[{name: me, addresses: [10.0.1.10]}]")), `"me"`, "podCIDRs")
		home.refused(home.up(pods, "--members", s.file("[{name: a, addresses: [10.0.1.10]}, {name: b, addresses: [10.0.1.10]}]")), `"a" and "b"`)
		home.refused(home.up(pods, "--pod-cidr=10.244.8.1/24"), "10.244.8.0/24")
		home.refused(home.up(pods, "--pod-cidr=10.9.8.0/24"), "pods.cidrs")
		home.refused(home.up("orchestrator: nomad", "--pod-cidr=172.26.64.0/24"), "node-local")
	})
}

func TestNodeDownLeavesNothing(t *testing.T) {
	for _, settings := range []string{"routing: tunnel", "routing: direct, link: bridge"} {
		s := newSite(t, 1, 1)
		home := s.machines[0]
		s.write(home.path("conf/99-other.conflist"), "{}")
		before := home.kernelState()
		s.up(siteSpec(settings))
		home.start(sandbox.PortMapping{HostPort: 8080, ContainerPort: sitePort, Protocol: "tcp"})
		home.wantUntouched(func() { home.refused(home.run("down"), "--force") })

		if changes := home.changes(home.run("down", "--force", "-o", "json")); changes[0] != "removed "+home.conflistPath() {
			t.Errorf("the CNI file did not go first: %q", changes)
		}
		if diff := cmp.Diff(before, home.kernelState()); diff != "" {
			t.Errorf("%s: the kernel is not as it was (-before +after):\n%s", settings, diff)
		}
		var left []string
		for _, line := range home.diskState() {
			left = append(left, strings.Fields(line)[0])
		}
		if want := []string{"bin/plumbline-cni", "conf/99-other.conflist"}; !slices.Equal(left, want) {
			t.Errorf("%s: the disk holds %q, want %q", settings, left, want)
		}
		if changes := home.changes(home.run("down", "-o", "json")); len(changes) > 0 {
			t.Errorf("a second node down did %q", changes)
		}
	}
}

func TestNodeDownLeavesAnOperatorsFile(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	s.write(home.conflistPath(), `{"name": "apps", "plugins": [{"type": "plumbline-cni", "cidrs": ["172.26.64.0/20"]}]}`)
	result := home.run("down")
	if _, err := os.Stat(home.conflistPath()); err != nil || result.Code != 0 || !strings.Contains(result.Stderr, "stays") {
		t.Errorf("%v: %+v", err, result)
	}
}

func TestNodeRefusesWhatDoesNotFitItsLinks(t *testing.T) {
	home := newSite(t, 1).machines[0]
	home.wantUntouched(func() {
		home.refused(home.up("pods: {cidrs: 10.0.0.0/16}", "--pod-cidr", "10.0.1.0/24"), "10.0.1.0/24 overlaps 10.0.1.0/24 on eth0")
		home.refused(home.up("pods: {cidrs: 10.244.0.0/16, mtu: 1500}"), "the tunnel carries 1450")
		home.refused(home.up("pods: {cidrs: 10.244.0.0/16, tunnel: geneve}"), "only vxlan")
		home.refused(home.up("pods: {cidrs: 10.244.0.0/26}"), "no room for a node's block")
		home.refused(home.up("network: {mtu: 1300}\npods: {cidrs: \"fd00:244::/56\"}", "--stand-in"), "IPv6 needs an MTU of 1280, and pods would have 1230")
	})
}

func TestNodeTellsOfMembersThatItCannotRoute(t *testing.T) {
	s := newSite(t, 1, 2)
	result := s.machines[0].up(siteSpec("routing: direct"), s.members(s.machines...), "--dry-run")
	if result.Code != 0 || !strings.Contains(result.Stderr, "no route to the pods of 1 of the members") {
		t.Errorf("got %+v", result)
	}
}
