//go:build linux && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestProbeJudgesHairpinOnTheReferencePlugins(t *testing.T) {
	const spec = "{apiVersion: plumbline/v1, orchestrator: nomad, pods: {dataplane: nomad-bridge%s}}"
	for name, c := range map[string]struct {
		hairpin  bool
		spec     string
		findings []string
	}{
		"on":             {hairpin: true},
		"off by default": {spec: fmt.Sprintf(spec, ""), findings: []string{"warning probe-hairpin-failed: timed out"}},
		"off on purpose": {spec: fmt.Sprintf(spec, ", hairpin: false")},
		"off by mistake": {spec: fmt.Sprintf(spec, ", hairpin: true"), findings: []string{"error probe-hairpin-failed: meant to be on"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.node.SetSysctl("net/bridge/bridge-nf-call-iptables", "1")
			r.cniFile("nomad", r.referenceBridge(fmt.Sprintf(`"ipMasq": true, "hairpinMode": %t`, c.hairpin)), `{"type": "portmap", "capabilities": {"portMappings": true}}`)
			flags, self := []string{"--to=192.0.2.1:7000"}, "pod>self delivered node 10.88.0.1"
			if !c.hairpin {
				flags, self = append(flags, brief, sandbox.WriteFile(t, r.dir+"/spec.yaml", c.spec)), "pod>self timed-out"
			}
			p := r.probe(flags...)
			r.same("the flows", []string{
				"pod>node delivered pod 10.88.0.2", "node>pod delivered node 10.88.0.1", "pod>neighbor delivered pod 10.88.0.2",
				"node>hostport delivered node 192.0.2.10", "neighbor>hostport delivered node 10.88.0.1", self, "pod>address delivered node 192.0.2.10",
			}, p.flows())
			r.wantFindings(p, c.findings...)
			if rules := r.node.Run("iptables-save"); strings.Contains(rules, "plumbline-probe") {
				t.Errorf("rules are left:\n%s", rules)
			}
		})
	}
}

func TestProbePassesOnTheReferencePluginsInBothFamilies(t *testing.T) {
	newRig(t).wantNomadsListToPass()
}
