//go:build e2e

package lab

import (
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m, sandbox.ReferencePlugins) }

// The lists that Nomad and kubenet give the reference plugins, with the ips capability added.
const (
	nomadList = `{"cniVersion": "0.4.0", "name": "nomad", "plugins": [{"type": "loopback"},
		{"type": "bridge", "bridge": "nomad", "ipMasq": true, "isGateway": true, "forceAddress": true, "hairpinMode": %v,
		 "capabilities": {"ips": true}, "ipam": %s},
		{"type": "firewall", "backend": "iptables", "iptablesAdminChainName": "NOMAD-ADMIN"},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}`
	kubenetList = `{"cniVersion": "0.4.0", "name": "kubenet", "plugins": [{"type": "loopback"},
		{"type": "bridge", "bridge": "cbr0", "ipMasq": false, "isGateway": true, "hairpinMode": %v,
		 "capabilities": {"ips": true}, "ipam": %s},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`
)

// TestProfilesAgainstTheReferencePlugins runs the lab with nothing of ours on
// its nodes, so that the profiles have a witness that we did not write.
func TestProfilesAgainstTheReferencePlugins(t *testing.T) {
	const (
		lan     = `{name: lan, cidrs: [192.168.10.0/24, "2001:db8:10::/64"], egress: nat-gateway, egress6: internet-gateway}`
		office  = "peers: [{name: office, cidrs: 172.31.0.0/16, routesBack: 0.0.0.0/0}]"
		nomad   = "orchestrator: nomad\nnodes: [{name: old}, {name: new, pods: {hairpin: true}}]\nnetwork: {subnets: [" + lan + "], " + office + "}\n"
		vpc     = "subnets: [{name: a, cidrs: 10.0.0.0/24, egress: internet-gateway}, {name: b, cidrs: 10.0.1.0/24, egress: nat-gateway}], " + office
		kubenet = "pods: {dataplane: kubenet, cidrs: 100.96.0.0/16}\n"
	)
	for name, c := range map[string]struct{ list, spec string }{
		"Nomad":                      {nomadList, nomad + "pods: {dataplane: nomad-bridge}\nexpect: [{from: pod, to: pod}, {from: node, to: self}]"},
		"Nomad, dual-stack":          {nomadList, nomad + `pods: {dataplane: nomad-bridge, cidrs: [172.26.64.0/20, "fd00:26::/64"]}`},
		"kubenet with cloud routes":  {kubenetList, kubenet + "nodes: [{sourceDestCheck: false}]\nnetwork: {provider: aws, routesPods: true, " + vpc + "}"},
		"kubenet and a source check": {kubenetList, kubenet + "network: {provider: aws, routesPods: true, " + vpc + "}"},
		"kubenet with no routes":     {kubenetList, kubenet + "nodes: [{sourceDestCheck: false}]\nnetwork: {provider: gcp, " + vpc + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			files := []input.File{{Name: "spec.yaml", Data: []byte("apiVersion: plumbline/v1\n" + c.spec)}}
			l, err := build(Request{Files: files}, filepath.Join("/run", t.Name()), io.Discard)
			if err != nil {
				t.Fatal(err)
			}
			for _, n := range l.Nodes {
				startWithReference(t, l, n, c.list)
			}
			result, err := l.probeAll()
			if err != nil {
				t.Fatal(err)
			}
			for _, o := range result.Flows {
				if len(o.Disagreements) > 0 || o.Observed == nil {
					t.Errorf("%s: %q %s", o.Flow, o.Disagreements, o.Skipped)
				}
			}
		})
	}
}

func startWithReference(t *testing.T, l *lab, n *fleet.Node, template string) {
	pods, node, dir := &n.Pool.Pods, l.nodes[n], t.TempDir()
	node.sysctl("bridge/bridge-nf-call-iptables", "1")
	node.sysctl("bridge/bridge-nf-call-ip6tables", "1")
	blocks := pods.CIDRs.Values()
	if template == kubenetList {
		blocks = n.Blocks
		// The kubelet's own rule, which kubenet has in place of ipMasq.
		rule := exec.CommandContext(t.Context(), "iptables", "-t", "nat", "-A", "POSTROUTING", "!", "-d", pods.CIDRs.Items[0].V.String(),
			"-m", "addrtype", "!", "--dst-type", "LOCAL", "-j", "MASQUERADE")
		node.try("run iptables", func() error { return node.Do(rule.Run) })
	}
	var ranges [][]map[string]string
	var routes []map[string]string
	for _, b := range blocks {
		ranges = append(ranges, []map[string]string{{"subnet": b.String()}})
		routes = append(routes, map[string]string{"dst": map[bool]string{true: "0.0.0.0/0", false: "::/0"}[b.Addr().Is4()]})
	}
	ipam, err := json.Marshal(map[string]any{"type": "host-local", "dataDir": dir, "ranges": ranges, "routes": routes})
	if err != nil || l.err != nil {
		t.Fatal(err, l.err)
	}
	list, err := libcni.NetworkConfFromBytes(fmt.Appendf(nil, template, pods.Hairpin.V, ipam))
	if err != nil {
		t.Fatal(err)
	}
	runtime := libcni.NewCNIConfigWithCacheDir([]string{sandbox.ReferenceDir(t)}, dir, nil)
	for i, pod := range n.Pods {
		if err := l.attach(runtime, list, pod, fmt.Sprint("pod-", i)); err != nil {
			t.Fatal(err)
		}
	}
}
