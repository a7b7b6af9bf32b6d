//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestNodeFillsTheTemplateAndAppendsTheChain(t *testing.T) {
	t.Parallel()
	m := newSite(t, 1).machines[0]
	m.site.write(m.path("spec/net.tmpl"), `{"cniVersion": "1.0.0", "name": "{{.Name}}", "plugins": [{{.Plugin}},
		{"type": "tuning", "dataDir": "{{.StateDir}}/tuning", "sysctl": {"net.core.somaxconn": "{{.MTU}}"}}]}`)
	m.site.write(m.path("spec/spec.yaml"), `apiVersion: plumbline/v1
orchestrator: nomad
pods:
  mtu: 1400
  template: net.tmpl
  chain: [{type: bandwidth, ingressRate: 8000000, ingressBurst: 80000}]`)
	result := m.run("up", m.path("spec/spec.yaml"))
	if result.Code != 0 || !strings.Contains(result.Stderr, "the plugin bandwidth, which is not in") {
		t.Fatalf("%+v", result)
	}
	written := m.Run("cat", m.conflistPath())
	pod := m.startWith(m.Runtime(written, m.path("bin"), sandbox.ReferenceDir(t)), nil)
	wantSources(t, pod.Host, siteOutside[:1], m.addrs)
	if got := pod.Sysctl("net/core/somaxconn"); got != "1400" {
		t.Errorf("the template's plugin set %s", got)
	}
	veth := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: pod.Link("eth0").Attrs().ParentIndex}}
	m.Must(func() error {
		queues, err := netlink.QdiscList(veth)
		if len(queues) == 0 || queues[0].Type() != "tbf" {
			t.Errorf("the chained plugin left the queues %v", queues)
		}
		return err
	})

	before := m.kernelState()
	m.site.write(m.path("spec/net.tmpl"), `{"cniVersion": "1.0.0", "name": "x", "plugins": [{{.Plugin}},]}`)
	m.refused(m.run("up", m.path("spec/spec.yaml")), "spec.yaml:5:3", "net.tmpl", "line 1", "trailing commas")
	m.refused(m.run("up", m.path("spec/spec.yaml"), "--dry-run"), "net.tmpl")
	if m.Run("cat", m.conflistPath()) != written || fmt.Sprint(m.kernelState()) != fmt.Sprint(before) {
		t.Error("a bad template changed the node")
	}
	m.changes(m.run("down", "--force", "-o", "json"))
	if _, err := os.Stat(m.conflistPath()); err == nil {
		t.Error("node down left the CNI file")
	}
}

func (p *rigPod) asking(hairpin string) *rigPod {
	p.conf.Args = [][2]string{{"IgnoreUnknown", "true"}, {"PLUMBLINE_HAIRPIN", hairpin}}
	return p
}

func TestAJobChoosesItsOwnHairpin(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		network := func(hairpin, allowed bool) *sandbox.Runtime {
			return r.network(fmt.Sprintf(`%s, "hairpin": %t, "jobHairpin": %t`, settings, hairpin, allowed))
		}
		on, off := r.add(network(false, true), r.pod(80).asking("true")), r.add(network(false, true), r.pod(81).asking("false"))
		plain := r.add(network(false, true), r.pod(82))
		r.reaches(on.Host, rigNode, 80, rigGateways)
		r.cutOff(plain.Host, rigNode[:1], 82)

		r.node.FlushRuleset()
		r.add(network(true, true), r.pod())
		r.reaches(on.Host, rigNode, 80, rigGateways)
		r.reaches(plain.Host, rigNode, 82, rigGateways)
		r.cutOff(off.Host, rigNode[1:], 81)

		r.add(network(true, false), r.pod().asking("true"))
		r.ok(network(true, false).Check(off.conf))
		r.reaches(off.Host, rigNode, 81, rigGateways)
		r.refuses(network(true, false), r.pod().asking("false"), types.ErrInvalidNetworkConfig, "pods.jobHairpin")
		r.refuses(network(true, true), r.pod().asking("yes"), types.ErrInvalidEnvironmentVariables, "PLUMBLINE_HAIRPIN", `"yes"`)
		r.refuses(network(true, true), r.pod().asking("true;PLUMBLINE_HAIRPIN=false"), types.ErrInvalidEnvironmentVariables, "once")
	})
}

func TestAJobChoosesItsOwnHairpinOnTheDropIn(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList(`, "hairpinMode": false`, "", ""))
	_, err := nomad.Add(r.pod().asking("true").conf)
	r.wantError(err, types.ErrInvalidNetworkConfig, "pods.jobHairpin")

	r.up("jobHairpin: true")
	for want, pod := range map[bool]*rigPod{true: r.pod(80).asking("true"), false: r.pod(81)} {
		port := r.node.Link(r.add(nomad, pod).result.Interfaces[1].Name)
		r.node.Must(func() error {
			flags, err := netlink.LinkGetProtinfo(port)
			if flags.Hairpin != want {
				t.Errorf("the port's hairpin flag is not %t", want)
			}
			return err
		})
	}
	r.reaches(r.outside, rigNode, 80, rigOutside)
}
