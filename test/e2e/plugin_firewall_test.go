//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// dropForwarding gives the node the outline of Docker's rules.
func (r *rig) dropForwarding() { dropForwarding(r.node) }

func dropForwarding(node *sandbox.Host) {
	node.Run("sh", "-ec", `for t in iptables ip6tables; do
		printf '%s\n' '*filter' ':FORWARD DROP' ':DOCKER-USER -' '-A FORWARD -j DOCKER-USER' \
			'-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT' '-A FORWARD -i docker0 -j ACCEPT' COMMIT | $t-restore -n
	done`)
}

// forwardRules fails the test if iptables cannot list the table.
func (r *rig) forwardRules() string { return r.node.Run("sh", "-ec", "iptables -S; ip6tables -S") }

func (r *rig) down(flags ...string) {
	r.t.Helper()
	r.node.Run(append([]string{
		sandbox.Plumbline(r.t), "node", "down", "--state-dir", r.dir + "/state", "--run-dir", r.dir + "/run", "--cni-conf-dir", r.dir + "/conf",
	}, flags...)...)
}

// passes checks that the pod is served, and that nobody outside can dial it.
func (r *rig) passes(pod, neighbor *rigPod) {
	r.t.Helper()
	r.reaches(r.outside, rigNode, 80, rigOutside)
	r.reaches(pod.Host, rigNode, 80, rigGateways)
	r.reaches(pod.Host, rigOutside, rigPort, rigNode)
	r.reaches(neighbor.Host, pod.addrs, rigPort, neighbor.addrs)
	r.cutOff(r.outside, pod.addrs, rigPort)
}

func TestPluginWorksBesideDocker(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		r.dropForwarding()
		before := r.forwardRules()
		apps := r.network(settings)
		pod, neighbor := r.add(apps, r.pod(80)), r.add(apps, r.pod())
		r.passes(pod, neighbor)
		opened := r.forwardRules()
		if n := strings.Count(opened, `--comment "plumbline:`); n != 4 {
			r.t.Errorf("there are %d marked rules, want two per family:\n%s", n, opened)
		}

		r.node.Run("sh", "-ec", "iptables-save | iptables-restore; iptables -A DOCKER-USER -d 192.0.2.1 -j DROP")
		r.add(apps, r.pod())
		r.cutOff(pod.Host, rigOutside[:1], rigPort)
		r.node.Run("iptables", "-F", "DOCKER-USER")
		if now := r.forwardRules(); strings.Count(now, "plumbline:") != 4 {
			r.t.Errorf("after a restore the rules are:\n%s", now)
		}

		r.down("--force")
		if after := r.forwardRules(); after != before {
			r.t.Errorf("node down left\n%s\nin place of\n%s", after, before)
		}
	})
}

func TestPluginFollowsTheFirewall(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	pod := r.add(apps, r.pod(80))
	if tables := r.node.Run("nft", "list", "tables"); strings.Contains(tables, "filter") {
		t.Errorf("without a firewall, there are the tables\n%s", tables)
	}
	r.dropForwarding()
	r.cutOff(pod.Host, rigOutside[:1], rigPort)
	neighbor := r.add(apps, r.pod())
	r.passes(pod, neighbor)

	// The classic rules of Red Hat, with one of the operator's own.
	r.node.Run("sh", "-ec", `for t in iptables ip6tables; do $t -F FORWARD; $t -P FORWARD ACCEPT; $t -A FORWARD -j REJECT; done
		iptables -I FORWARD -d 10.88.0.3 -j ACCEPT`)
	r.ok(apps.Check(pod.conf))
	r.passes(pod, neighbor)
	r.reaches(r.outside, neighbor.addrs[:1], rigPort, rigOutside)

	r.add(r.network(rigDualStack+`, "openFirewall": false`), r.pod())
	if rules := r.forwardRules(); strings.Contains(rules, "plumbline") {
		t.Errorf("with openFirewall off:\n%s", rules)
	}
	r.cutOff(pod.Host, rigOutside, rigPort)
}

func TestPluginWorksBehindAnNftablesFirewall(t *testing.T) {
	r := newRig(t)
	r.node.Run("nft", "table inet filter { chain forward { type filter hook forward priority 0; policy drop; counter drop; }; }")
	apps := r.network(rigDualStack)
	r.passes(r.add(apps, r.pod(80)), r.add(apps, r.pod()))

	// Its links have the same prefix as the first network's.
	closed := r.add(r.list("1.1.0", "closed", "", `"cidrs": "10.89.0.0/24", "openFirewall": false`, ""), r.pod())
	r.cutOff(closed.Host, rigOutside[:1], rigPort)
	r.reaches(r.outside, rigNode, 80, rigOutside)
}

func TestDropInWorksBesideDocker(t *testing.T) {
	r := newRig(t)
	r.dropForwarding()
	nomad := r.dropIn(r.nomadList("", "", ""))
	pod, neighbor := r.add(nomad, r.pod(80)), r.add(nomad, r.pod())
	r.passes(pod, neighbor)

	r.node.Run("iptables", "-A", "NOMAD-ADMIN", "-d", "192.0.2.1", "-j", "DROP")
	r.cutOff(pod.Host, rigOutside[:1], rigPort)
	r.node.Run("sh", "-ec", "iptables -F; iptables -X")
	r.passes(pod, r.add(nomad, r.pod()))

	r.up("openFirewall: false")
	if rules := r.forwardRules(); strings.Count(rules, "plumbline:") != 2 || strings.Count(rules, "-j NOMAD-ADMIN") != 2 {
		t.Errorf("with openFirewall off:\n%s", rules)
	}
	r.node.Run("nft", "table inet firewalld { chain filter_FORWARD { type filter hook forward priority 10; }; }")
	_, err := r.dropIn(r.nomadList("", `, "backend": ""`, "")).Add(r.pod().conf)
	r.wantError(err, 2, "firewalld")

	r.down("--force")
	if rules := r.forwardRules(); strings.Contains(rules, "plumbline") {
		t.Errorf("node down left\n%s", rules)
	}
}

func TestNodesRouteToEachOthersPodsBesideDocker(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, 2)
	a, b := s.machines[0], s.machines[1]
	dropForwarding(a.Host)
	dropForwarding(b.Host)
	s.up(siteSpec("routing: tunnel"))
	from, to := a.start(), b.start()
	wantSources(t, from.Host, to.addrs, from.addrs)
	if changes := b.mustUp(siteSpec("routing: tunnel"), s.members(a, b)); len(changes) > 0 {
		t.Errorf("a second run changed %q", changes)
	}
	b.mustUp(siteSpec("openFirewall: false"), s.members(a, b))
	wantCutOff(t, from.Host, to.addrs, sitePort)
}

func TestNodeUpTellsHowToOpenIptablesLegacy(t *testing.T) {
	t.Parallel()
	m := newSite(t, 1).machines[0]
	const spec = "orchestrator: nomad"
	m.Run("iptables-legacy", "-P", "FORWARD", "ACCEPT")
	if result := m.up(spec); strings.Contains(result.Stderr, "legacy") {
		t.Errorf("nothing drops, and yet: %s", result.Stderr)
	}
	m.Run("iptables-legacy", "-P", "FORWARD", "DROP")
	result := m.up(spec)
	_, commands, told := strings.Cut(result.Stderr, "until you run: ")
	if result.Code != 0 || !told {
		t.Fatalf("%+v", result)
	}
	pod := m.start()
	wantCutOff(t, pod.Host, siteOutside[:1], sitePort)
	m.Run("sh", "-ec", commands)
	wantSources(t, pod.Host, siteOutside[:1], m.addrs)
	if result := m.up(spec); strings.Contains(result.Stderr, "legacy") {
		t.Errorf("it is open now, and yet: %s", result.Stderr)
	}
}
