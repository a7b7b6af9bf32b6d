//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/probe"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// brief is for probes in which some flow is dropped.
const brief = "--probe-timeout=2s"

// A probing is what doctor --probe printed.
type probing struct {
	Probe    probe.Result
	Findings []check.Finding
	sandbox.Result
}

// cniFile writes the network's file, with these plugins.
func (r *rig) cniFile(name string, plugins ...string) {
	sandbox.WriteFile(r.t, r.dir+"/conf/"+name+".conflist", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [%s]}`, name, strings.Join(plugins, ", ")))
}

func (r *rig) ownPlugin(settings string) string {
	return fmt.Sprintf(`{%s, "capabilities": {"portMappings": true}}`, r.entry(settings))
}

func (r *rig) referenceBridge(settings string) string {
	return fmt.Sprintf(`{"type": "bridge", "isDefaultGateway": true, %s,
		"ipam": {"type": "host-local", "dataDir": %q, "ranges": [[{"subnet": "10.88.0.0/24"}]]}}`, settings, r.dir+"/cni")
}

func (r *rig) probeCommand(flags ...string) sandbox.Command {
	c := r.command(append([]string{"doctor", "--probe"}, flags...)...)
	c.Args[len(c.Args)-1] += ":" + sandbox.ReferenceDir(r.t)
	return c
}

// probe also checks that nothing of the pods is left.
func (r *rig) probe(flags ...string) (p probing) {
	r.t.Helper()
	before := r.traces()
	p.Result = r.node.Exec(r.probeCommand(append(flags, "-o", "json")...))
	if err := json.Unmarshal([]byte(p.Stdout), &p); err != nil {
		r.t.Fatalf("%v: %+v", err, p.Result)
	}
	r.same("what is on the node", before, r.traces())
	return p
}

// traces lists the node's veths, and its files and set elements that belong to one pod.
func (r *rig) traces() []string {
	return slices.DeleteFunc(r.state(), func(line string) bool {
		return !slices.ContainsFunc([]string{
			" plv", " pld", " veth", " self", " sources", " ports", "/leases/", "/addresses/", "/ports/", "/run/probe", "/10.88.0.",
		}, func(mark string) bool { return strings.Contains(line, mark) })
	})
}

func (p probing) flows() (lines []string) {
	for _, f := range p.Probe.Flows {
		line := fmt.Sprintf("%s>%s %s", f.From, f.To, f.Outcome)
		if f.Source.IsValid() {
			line += fmt.Sprintf(" %s %s", f.SeenAs, f.Source)
		}
		lines = append(lines, line)
	}
	return lines
}

func (p probing) failures() (lines []string) {
	for _, f := range p.Probe.Flows {
		if f.Outcome != probe.Delivered {
			lines = append(lines, fmt.Sprintf("%s>%s %s %s", f.From, f.To, f.Family, f.Outcome))
		}
	}
	return lines
}

// wantFindings checks the probe's own, each given as "severity id: some of its words".
func (r *rig) wantFindings(p probing, want ...string) {
	r.t.Helper()
	own := slices.DeleteFunc(slices.Clone(p.Findings), func(f check.Finding) bool { return !strings.HasPrefix(string(f.ID), "probe-") })
	if len(own) != len(want) {
		r.t.Fatalf("want the findings %q, got %+v\n%s", want, own, p.Stderr)
	}
	for i, f := range own {
		head, words, _ := strings.Cut(want[i], ": ")
		r.same("the finding", head, fmt.Sprint(f.Severity, " ", f.ID))
		r.says(f.Message, words)
		if f.Severity == check.Error && p.Code != 1 {
			r.t.Errorf("exit %d with an error: %s", p.Code, p.Stderr)
		}
	}
}

func drop(h *sandbox.Host, point nft.Point, when ...nft.Term) {
	chain := nft.Chain{Name: "wall", Hook: &nft.Hook{Type: nft.Filter, Point: point}, Rules: []nft.Rule{append(when, nft.Drop)}}
	h.Must(func() error { return nft.Apply(nft.Table{Family: nft.Inet, Name: "wall", Chains: []nft.Chain{chain}}) })
}

func TestProbeTellsEachFlowAndItsSource(t *testing.T) {
	for link, mapped := range map[string][2]string{"routed": {"pod 10.88.0.4", "pod fd00:88::4"}, "bridge": {"node 10.88.0.1", "node fd00:88::1"}} {
		t.Run(link, func(t *testing.T) {
			r := newRig(t)
			tenant := r.add(r.managed(`cidrs: [10.88.0.0/24, "fd00:88::/64"], masquerade: {ipv6: false}, link: `+link), r.pod(8080))
			p := r.probe("--to", "192.0.2.1:7000", "--to", "[2001:db8::1]:7000")
			r.same("the flows", []string{
				"pod>node delivered pod 10.88.0.3", "node>pod delivered node 10.88.0.1", "pod>neighbor delivered pod 10.88.0.3",
				"node>hostport delivered node 192.0.2.10", "neighbor>hostport delivered " + mapped[0], "pod>self delivered node 10.88.0.1",
				"pod>node delivered pod fd00:88::3", "node>pod delivered node fd00:88::1", "pod>neighbor delivered pod fd00:88::3",
				"node>hostport delivered node 2001:db8::10", "neighbor>hostport delivered " + mapped[1], "pod>self delivered node fd00:88::1",
				"pod>address delivered node 192.0.2.10", "pod>address delivered pod fd00:88::3",
			}, p.flows())
			r.wantFindings(p)
			r.same("the exit code", 0, p.Code)
			r.reaches(r.outside, rigNode, 8080, rigOutside)
			r.reaches(r.node, tenant.addrs, rigPort, rigGateways)
		})
	}
}

// wantNomadsListToPass probes the list of Nomad's bridge mode, with whichever plugins come first.
func (r *rig) wantNomadsListToPass() {
	r.t.Helper()
	sandbox.WriteFile(r.t, r.dir+"/conf/nomad.conflist", r.nomadList("", "", ""))
	p := r.probe("--probe-timeout=1m")
	r.same("the pod", rigAddrs("10.88.0.2", "fd00:88::2"), p.Probe.Pod)
	r.same("the flows", 12, len(p.flows()))
	r.same("the failures", []string(nil), p.failures())
	r.wantFindings(p)
}

func TestProbePassesOnTheDropIn(t *testing.T) {
	r := newRig(t)
	r.install()
	r.wantNomadsListToPass()
}

func TestProbeNoticesThatAnotherTakesTheConnection(t *testing.T) {
	r := newRig(t)
	r.cniFile("apps", r.ownPlugin(`"cidrs": ["10.88.0.0/24"]`))
	pod := netip.MustParseAddr("10.88.0.2")
	steal := nft.Chain{
		Name: "steal", Hook: &nft.Hook{Type: nft.NAT, Point: nft.Output, Priority: nft.DstNAT - 10},
		Rules: []nft.Rule{{nft.Dest(cluster.IPv4).Is(nft.Addr(pod)), nft.DNAT(pod.Next())}},
	}
	r.node.Must(func() error { return nft.Apply(nft.Table{Family: nft.Inet, Name: "thief", Chains: []nft.Chain{steal}}) })
	p := r.probe()
	r.same("the failures", []string{"node>pod ipv4 misrouted"}, p.failures())
	r.wantFindings(p, "error probe-flow-failed: 10.88.0.2:7000 was answered by something else")
}

func TestProbeFindsTheFlowsThatAFirewallDrops(t *testing.T) {
	pods := netip.MustParsePrefix("10.88.0.0/24")
	for name, c := range map[string]struct {
		point              nft.Point
		when               []nft.Term
		failures, findings []string
	}{
		"forward": {
			nft.Forward, []nft.Term{nft.From(pods)},
			[]string{"pod>neighbor ipv4 timed-out", "neighbor>hostport ipv4 timed-out", "pod>self ipv4 timed-out"},
			[]string{"error probe-flow-failed: another on its node: 10.88.0.3:7000 timed out", "error probe-flow-failed: neighbor's mapped port", "error probe-hairpin-failed: meant to be on"},
		},
		"output": {
			nft.Output, []nft.Term{nft.To(pods), nft.DestPort.Is(nft.Port(7000))},
			[]string{"node>pod ipv4 timed-out", "node>hostport ipv4 timed-out"},
			[]string{"error probe-flow-failed: the node cannot reach its pod", "error probe-flow-failed: the node cannot reach a pod's mapped port"},
		},
		"input": {
			nft.Input, []nft.Term{nft.From(pods), nft.SourcePort.IsNot(nft.Port(7000))},
			[]string{"pod>node ipv4 timed-out"}, []string{"error probe-flow-failed: a pod cannot reach its node"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.cniFile("apps", r.ownPlugin(rigDualStack))
			drop(r.node, c.point, c.when...)
			p := r.probe(brief)
			r.same("the failures", c.failures, p.failures())
			r.wantFindings(p, c.findings...)
		})
	}
}

func TestProbeTellsWhyANamedAddressFails(t *testing.T) {
	r := newRig(t)
	r.cniFile("apps", r.ownPlugin(`"cidrs": ["10.99.0.0/24"], "masquerade": {"except": ["198.51.100.1/32"]}, "hairpin": false`))
	r.outside.Address("lo", "198.51.100.1/32") // with no route back to these pods
	drop(r.outside, nft.Input, nft.DestPort.Is(nft.Port(2)))
	p := r.probe(brief, "--to=192.0.2.1:1", "--to=192.0.2.1:2", "--to=198.51.100.1:7000", "--to=[2001:db8::1]:7000", "--to=192.0.2.1:1")
	r.same("the failures", []string{
		"pod>self ipv4 timed-out", "pod>address ipv4 refused", "pod>address ipv4 timed-out", "pod>address ipv4 timed-out", "pod>address ipv6 unreachable",
		"node>address ipv4 refused", "node>address ipv4 timed-out",
	}, p.failures())
	r.same("why self may fail", "hairpin is off on purpose", p.Probe.Flows[5].Reason)
	r.wantFindings(p,
		"error probe-address-failed: 192.0.2.1:1 refused the connection, and the node does not reach it either",
		"error probe-address-failed: 192.0.2.1:2 timed out, and the node does not",
		"error probe-address-failed: 198.51.100.1:7000 timed out, though the node reaches it; the pod's packets keep their source, 10.99.0.2",
		"error probe-address-failed: [2001:db8::1]:7000 is unreachable, though the node reaches it")
}

func TestProbeSendsNothingBeyondTheNodeUnasked(t *testing.T) {
	r := newRig(t)
	r.cniFile("apps", r.ownPlugin(`"cidrs": ["10.88.0.0/24"]`))
	r.node.SetSysctl("net/ipv6/conf/eth0/disable_ipv6", "1") // or the kernel would send of its own accord
	sent := func() uint64 { return r.node.Link("eth0").Attrs().Statistics.TxPackets }
	before := sent()
	r.says(r.node.Run(r.probeCommand().Args...), "apps.conflist", "pod       self      ipv4    192.0.2.10:", "delivered  node (10.88.0.1)")
	r.same("the packets sent", before, sent())
}

func TestProbeUsesTheFileThatTheRuntimeWouldOrThatIsNamed(t *testing.T) {
	r := newRig(t)
	r.node.Must(func() error { return netlink.LinkDel(r.node.Link("eth0")) }) // which leaves the node only its pods' gateway
	result := r.node.Exec(r.probeCommand())
	r.same("the exit code without a file", 2, result.Code)
	r.says(result.Stderr, "no CNI file", "--cni-conf-dir")

	sandbox.WriteFile(t, r.dir+"/conf/a.conf", r.referenceBridge(`"cniVersion": "0.3.1", "name": "old"`))
	r.cniFile("b", r.ownPlugin(`"cidrs": ["10.89.0.0/24"]`))
	p := r.probe()
	r.same("the network", "old", p.Probe.Network)
	r.same("its flows", []string{
		"pod>node delivered pod 10.88.0.2", "node>pod delivered node 10.88.0.1", "pod>neighbor delivered pod 10.88.0.2",
		"node>hostport skipped", "neighbor>hostport skipped", "pod>self skipped",
	}, p.flows())
	r.says(p.Probe.Flows[5].Reason, "portMappings")
	r.wantFindings(p)

	p = r.probe("--network", "b")
	r.same("the named one's pod", rigAddrs("10.89.0.2"), p.Probe.Pod)
	r.same("its failures", []string(nil), p.failures())
	r.says(r.node.Exec(r.probeCommand("--network", "c")).Stderr, `"c"`, `"old", "b"`)
	r.needsRoot(r.probeCommand())
	r.ok(syscall.Mkfifo(r.dir+"/conf/0.conflist", 0o600))
	r.says(r.node.Exec(r.probeCommand()).Stderr, "0.conflist, the first CNI file", "--network")
}

func TestProbeAnswersOnAFullPool(t *testing.T) {
	r := newRig(t)
	runtime := r.managed("cidrs: [10.88.0.0/30]")
	p := r.probe()
	r.same("the failures", []string{"pod>neighbor ipv4 skipped", "neighbor>hostport ipv4 skipped"}, p.failures())
	r.wantFindings(p, "warning probe-not-attached: no address is free")
	r.add(runtime, r.pod())
	p = r.probe()
	r.same("the flows", []string(nil), p.flows())
	r.wantFindings(p, "error probe-not-attached: no address is free in 10.88.0.0/30")
}

// script chains a plugin of shell commands after the reference bridge, which reclaims nothing by itself.
func (r *rig) script(onAdd, onDel string) {
	r.bin = r.t.TempDir()
	path := sandbox.WriteFile(r.t, r.bin+"/script", fmt.Sprintf("#!/bin/sh\ncd %q\ncase $CNI_COMMAND in\nADD) %s\n"+
		`echo '{"cniVersion": "1.0.0", "ips": [{"address": "10.88.0.2/24"}]}';;`+"\nDEL) %s;;\nesac\n", r.bin, onAdd, onDel))
	r.ok(os.Chmod(path, 0o700))
	r.cniFile("apps", r.referenceBridge(`"bridge": "cni0"`), `{"type": "script"}`)
}

func TestProbeCleansUpAfterPluginsThatFail(t *testing.T) {
	const fail = `echo '{"code": 999, "msg": "out of order"}'; exit 1`
	r := newRig(t)
	r.script(fail, ":")
	r.wantFindings(r.probe(), "error probe-not-attached: out of order")
	r.cniFile("apps", r.referenceBridge(`"bridge": "cni0"`), `{"type": "absent"}`)
	r.wantFindings(r.probe(), `error probe-not-attached: failed to find plugin "absent"`)

	r.script(fail, fail)
	r.says(r.node.Exec(r.probeCommand()).Stdout, "[probe-left-behind]", "the next probe tries once more")
	r.same("the addresses of the plugin before it", []string(nil), r.reservations("apps"))
	r.cniFile("apps", r.ownPlugin(`"cidrs": ["10.89.0.0/24"]`))
	r.bin = ""
	r.says(r.node.Exec(r.probeCommand()).Stdout, "[probe-left-behind]", "an earlier probe", "out of order")
	r.same("what is left", []string(nil), r.traces())
}

func TestProbeCleansUpWhenItIsStopped(t *testing.T) {
	// Each stops it in the middle of an ADD. The child is the process that calls the plugins.
	for name, stop := range map[string]func(r *rig, command *sandbox.Daemon, child int, resume func()){
		"interrupt": func(r *rig, command *sandbox.Daemon, _ int, resume func()) {
			r.ok(command.Signal(syscall.SIGINT))
			resume()
			r.same("the exit code", 2, command.Stop(syscall.SIGINT))
			r.says(command.Output(), "the probe was interrupted")
		},
		"terminate both": func(r *rig, command *sandbox.Daemon, child int, resume func()) {
			r.ok(syscall.Kill(child, syscall.SIGTERM))
			r.ok(command.Signal(syscall.SIGTERM))
			resume()
			command.AwaitLine("the probe was interrupted")
		},
		"kill": func(r *rig, command *sandbox.Daemon, _ int, resume func()) {
			command.Stop(syscall.SIGKILL)
			resume()
			sandbox.Await(r.t, "the child to clean up", func() error {
				if left, _ := filepath.Glob(r.dir + "/run/probe*"); left != nil {
					return fmt.Errorf("%q are left", left)
				}
				return nil
			})
		},
		"kill the child": func(r *rig, command *sandbox.Daemon, child int, _ func()) {
			r.ok(syscall.Kill(child, syscall.SIGKILL))
			command.AwaitLine("the probe ended early")
		},
		"kill both": func(r *rig, command *sandbox.Daemon, child int, _ func()) {
			r.ok(command.Signal(syscall.SIGSTOP))
			r.ok(syscall.Kill(-child, syscall.SIGKILL))
			command.Stop(syscall.SIGKILL)
			r.same("the addresses left", 1, len(r.reservations("apps")))
			r.ok(os.RemoveAll(r.dir + "/conf")) // the record is enough
			r.says(r.node.Exec(r.probeCommand()).Stderr, "no CNI file")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.script("echo $PPID >child; for i in $(seq 2400); do [ -e go ] && break; sleep 0.05; done", ":")
			drop(r.outside, nft.Input)
			command := r.node.Start("probe", r.probeCommand("--to=192.0.2.1:1", "--probe-timeout=1m"))
			var child int
			sandbox.Await(t, "the ADD", func() (err error) {
				text, _ := os.ReadFile(r.bin + "/child")
				child, err = strconv.Atoi(strings.TrimSpace(string(text)))
				return err
			})
			stop(r, command, child, func() { sandbox.WriteFile(t, r.bin+"/go", "") })
			r.same("what is left", []string(nil), r.traces())
		})
	}
}

func TestProbeRefusesBadFlagsBeforeItAttaches(t *testing.T) {
	r := newRig(t)
	r.cniFile("apps", r.ownPlugin(rigDualStack))
	before := r.state()
	for flags, words := range map[string]string{
		"--to=example.invalid:443": "host names are not resolved", "--to=192.0.2.1": "with a port", "--to=192.0.2.1:0": "with a port",
		"--to=127.0.0.1:80": "neither loopback", "--to=224.0.0.1:80": "unicast", "--to=[fe80::1%eth0]:80": "link-local",
		"--as-pod=web": "default/probe", "--as-pod=a/b;IP=x": "not the name of a Pod", "--as-pod=a/b --as-pod=a/b": "different names",
		"--probe-timeout=0s": "at most a minute", "--probe=false --to=192.0.2.1:80": "add --probe",
	} {
		result := r.node.Exec(r.probeCommand(strings.Fields(flags)...))
		r.same(flags, 2, result.Code)
		r.says(result.Stderr, words)
	}
	r.wantState(before)
}
