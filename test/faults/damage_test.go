//go:build linux

package faults_test

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const codeTaken = 100

// onEachCut gives the test a way to empty files, and then one to cut them in half.
func onEachCut(t *testing.T, test func(t *testing.T, n *node, cut func(patterns ...string))) {
	t.Parallel()
	for name, halves := range map[string]int64{"emptied": 0, "halved": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			test(t, n, func(patterns ...string) {
				for _, path := range n.glob(patterns...) {
					info, err := os.Stat(path)
					must(t, err)
					must(t, os.Truncate(path, info.Size()*halves/2))
				}
			})
		})
	}
}

// wantKept checks that another pod gets the pod's address neither when it is that one's turn, nor by asking.
func (n *node) wantKept(p *pod) {
	n.t.Helper()
	must(n.t, os.RemoveAll(n.path("run/cursors")))
	other := n.start(p.network)
	if slices.ContainsFunc(other.addrs, func(a netip.Addr) bool { return slices.Contains(p.addrs, a) }) {
		n.t.Fatalf("one pod has %s, and another got %s", p.addrs, other.addrs)
	}
	must(n.t, other.del())
	other.conf.CapabilityArgs["ips"] = p.addrs[:1]
	n.wantError(other.add(), codeTaken, p.addrs[0].String())
}

func TestATruncatedLeaseIsReadFromItsCopy(t *testing.T) {
	onEachCut(t, func(t *testing.T, n *node, cut func(...string)) {
		network := n.standalone(88, "bridge")
		must(t, n.start(network).del())
		must(t, os.RemoveAll(n.path("run/cursors")))
		empty, p := n.holdings(), n.start(network)
		cut("run/leases/*")
		n.FlushRuleset()
		n.wantKept(p)
		must(t, n.serving(p))
		must(t, p.del())
		n.wantHoldings(empty)
	})
}

func TestALeaseTruncatedWithItsCopyKeepsItsAddresses(t *testing.T) {
	onEachCut(t, func(t *testing.T, n *node, cut func(...string)) {
		own, bridged, nomad := n.managed(), n.standalone(88, "bridge"), n.dropIn()
		for _, network := range []*sandbox.Runtime{bridged, nomad} {
			must(t, n.start(network).del())
		}
		empty := n.holdings()
		for _, network := range []*sandbox.Runtime{own, bridged, nomad} {
			p := n.start(network)
			had, link := p.addrs, p.Link("eth0").Attrs().Index
			for _, remedy := range []func() error{p.check, p.add} {
				cut("run/leases/*", "run/copies/plv*")
				if n.FlushRuleset(); network != nomad {
					n.wantKept(p)
				}
				must(t, remedy())
				must(t, n.serving(p))
				if !slices.Equal(p.addrs, had) || p.Link("eth0").Attrs().Index != link {
					t.Errorf("the pod had %s, and now has %s or another interface", had, p.addrs)
				}
			}
			cut("run/leases/*", "run/copies/plv*")
			must(t, p.del())
			n.wantHoldings(empty)
		}
	})
}

func TestAPodWhoseLeaseIsLostKeepsWhatItHas(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	own := n.managed()
	pods := []*pod{n.start(own), n.start(n.standalone(88, "bridge")), n.start(n.dropIn())}
	whole := n.holdings()
	for _, path := range n.glob("run/leases/*", "run/copies/*") {
		must(t, os.Truncate(path, 0))
	}
	other := n.start(own)
	must(t, other.check()) // which goes over the whole node
	must(t, other.del())
	must(t, n.serving(pods...))
	n.wantHoldings(whole)

	must(t, pods[2].del()) // which tidies the indexes up
	pods = pods[:2]
	other.conf.CapabilityArgs = pods[0].conf.CapabilityArgs
	n.wantError(other.add(), codeTaken, "host port", "damaged lease")
	report := n.Exec(n.plumbline("doctor", "--cni-conf-dir", n.path("conf"))).Stdout
	if strings.Count(report, "[lease-damaged]") != len(pods) || strings.Contains(report, "[kernel-drift]") {
		t.Errorf("doctor says:\n%s", report)
	}
	n.describe("link: bridge")
	n.wantRefused(n.upCommand(), "drain the node first", "damaged lease")
}

func TestATruncatedPlanIsWrittenAgain(t *testing.T) {
	onEachCut(t, func(t *testing.T, n *node, cut func(...string)) {
		network := n.managed()
		p, coming := n.start(network), n.pod(network)
		whole, leaving := n.holdings(), n.start(network)
		cut("state/plan.json")
		n.wantUntouched(func() {
			n.wantError(coming.add(), types.ErrIOFailure, "plan.json", "damaged", "plumbline node up")
			n.wantError(n.pod(n.standalone(88, "routed")).add(), types.ErrIOFailure, "plan.json")
			n.describe("link: bridge")
			n.wantRefused(n.upCommand(), "drain the node first", p.Name())
		})
		must(t, n.serving(p))
		must(t, leaving.del())
		n.describe("")
		n.managed()
		n.wantHoldings(whole)
		n.wantKept(p)

		cut("state/members-*")
		n.FlushRuleset()
		n.wantError(coming.add(), types.ErrTryAgainLater, "members-", "damaged", "plumbline node up")
		cut("state/plan.json")
		agent := n.startAgent()
		agent.AwaitLine("observed the node", "ready=true")
		must(t, coming.add())
		must(t, n.serving(p, coming))
	})
}

func TestNodeDownNeedsNoWholeFile(t *testing.T) {
	onEachCut(t, func(_ *testing.T, n *node, cut func(...string)) {
		fresh := n.holdings()
		n.start(n.managed())
		cut("state/*", "run/*.json", "run/*/*.json")
		n.Run(n.downCommand().Args...)
		must(n.t, os.RemoveAll(n.path("bin")))
		n.wantHoldings(fresh)
	})
}

func TestATruncatedRecordCostsNoNetworkItsRules(t *testing.T) {
	onEachCut(t, func(t *testing.T, n *node, cut func(...string)) {
		bridged, nomad := n.start(n.standalone(88, "bridge")), n.start(n.dropIn())
		cut("run/applied.json")
		other := n.start(n.standalone(89, "routed"))
		must(t, n.serving(bridged, nomad, other))

		cut("run/applied.json", "run/applied-copy.json")
		n.wantError(n.pod(n.standalone(88, "routed")).add(), types.ErrInvalidNetworkConfig, "drain the node first", bridged.Name())
		for _, p := range []*pod{other, bridged, nomad} {
			must(t, p.check())
		}
		must(t, n.serving(bridged, nomad, other))
		n.wantKept(bridged)
	})
}

func TestTruncatedFilesOfTheDropIn(t *testing.T) {
	onEachCut(t, func(t *testing.T, n *node, cut func(...string)) {
		network := n.dropIn()
		p, coming := n.start(network), n.pod(network)
		cut("bin/.plumbline.json", "cni/nomad/*")
		n.wantUntouched(func() { n.wantError(coming.add(), types.ErrIOFailure, ".plumbline.json", "damaged", "node install") })
		n.dropIn()
		must(t, coming.add())
		if coming.addrs[0] == p.addrs[0] || coming.addrs[1] == p.addrs[1] {
			t.Errorf("one pod has %s, and another got %s", p.addrs, coming.addrs)
		}
		must(t, n.serving(p, coming))
	})
}

func TestAFlushedRulesetComesBackForEveryNetwork(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	own := n.managed()
	pods := []*pod{n.start(own), n.start(own), n.start(n.standalone(88, "bridge")), n.start(n.dropIn())}
	whole := n.holdings()
	for _, restore := range []func(){
		func() { must(t, n.start(own).del()) },
		func() { must(t, n.start(pods[3].network).del()) },
		func() { must(t, pods[2].check()) },
		func() { must(t, pods[3].check()) },
		func() { n.managed() },
		func() { n.startAgent().AwaitLine("observed the node", "ready=true") },
	} {
		// A steady client, whose flow must not stay with the node once the port is mapped again.
		client, err := n.router.Dial("udp", netip.AddrPortFrom(n.addrs[0], pods[0].port))
		must(t, err)
		if n.FlushRuleset(); !client.Cut() {
			t.Fatal("the flush left the port mapped")
		}
		restore()
		_, err = client.Seen()
		must(t, err)
		must(t, n.serving(pods...))
		n.wantHoldings(whole)
	}
}
