//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/lab"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const shop = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: ops, labels: {team: ops}}}
- {apiVersion: v1, kind: Pod, metadata: {name: backup, namespace: ops}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: shop}
  spec: {template: {metadata: {labels: {app: web}}, spec: {containers: [ports: [containerPort: 80]]}}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop}
  spec:
    template:
      metadata: {labels: {app: db}}
      spec: {containers: [ports: [{name: sql, containerPort: 5432}, {containerPort: 8125, protocol: UDP}]]}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: db, namespace: shop}
  spec:
    podSelector: {matchLabels: {app: db}}
    policyTypes: [Ingress, Egress]
    ingress:
    - {from: [podSelector: {matchLabels: {app: web}}], ports: [port: sql]}
    - {from: [namespaceSelector: {matchLabels: {team: ops}}], ports: [{protocol: UDP, port: 8000, endPort: 9000}]}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: web, namespace: shop}
  spec:
    podSelector: {matchLabels: {app: web}}
    policyTypes: [Egress]
    egress:
    - to: [podSelector: {}]
    - {to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}], ports: [{port: 53, protocol: UDP}]}
    - {to: [ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}], ports: [port: 443, {port: 123, protocol: UDP}]}
`

const asked = `expect:
- {from: pod:shop/web, to: internet, family: ipv4, port: 123, protocol: udp}
- {from: node, to: pod:shop/db, port: 5432, verdict: partial}
- {from: pod, to: pod:shop/db, port: 5432, verdict: dropped}
- {from: pod:shop/db, to: node, port: 10250, verdict: dropped}
- {from: pod:ops/backup, to: service, port: 81}
`

func TestWorkloadsMeetTheirPolicies(t *testing.T) {
	t.Parallel()
	enforced := map[string]string{
		"pod:shop/web -> pod:shop/db port 5432 (ipv4)":       "delivered as pod",
		"pod:shop/web -> pod:shop/db UDP port 8125 (ipv4)":   "dropped",
		"pod:ops/backup -> pod:shop/db UDP port 8125 (ipv4)": "delivered as pod",
		"pod:ops/backup -> pod:shop/db port 5432 (ipv4)":     "dropped",
		"pod:shop/web -> dns (ipv4)":                         "delivered as pod",
		"pod:shop/db -> dns (ipv4)":                          "dropped",
		"pod:shop/web -> internet UDP port 123 (ipv4)":       "delivered as nat-gateway",
		"pod:shop/web -> internet (ipv4)":                    "partial as nat-gateway",
		"node -> pod:shop/db port 5432 (ipv4)":               "partial as node",
		"pod:ops/backup -> service port 81 (ipv4)":           "delivered as pod",
	}
	const lan = "network: {subnets: [{name: lan, cidrs: [10.0.1.0/24, '2001:db8:1::/64'], egress: nat-gateway, egress6: egress-only}]}\n"
	for name, tc := range map[string]struct {
		spec string
		want map[string]string
	}{
		"both families": {lan + "pods: {cidrs: [10.244.0.0/16, 'fd00:244::/56'], networkPolicy: true}\n", enforced},
		// These nodes hold too few pods for all the workloads at once.
		"in shifts, on ENIs": {`network: {provider: aws, subnets: [{name: a, cidrs: [10.0.1.0/24], egress: nat-gateway}]}
nodes: [{name: workers, enis: {count: 2, addresses: 5}}]
pods: {addresses: aws-eni, networkPolicy: true}
`, enforced},
		"masqueraded": {lan + "pods: {cidrs: [10.244.0.0/16], networkPolicy: true, masquerade: {always: [10.244.0.0/16]}}\n", map[string]string{
			"pod:shop/web -> pod:shop/db port 5432 (ipv4)": "partial as pod", // only from its own node
		}},
		"not enforced": {lan + "pods: {cidrs: [10.244.0.0/16]}\n", map[string]string{
			"pod:ops/backup -> pod:shop/db port 5432 (ipv4)": "delivered as pod",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			folder := filepath.Dir(write(t, "shop.yaml", shop))
			if err := os.WriteFile(filepath.Join(folder, "values.yaml"), []byte("replicas: 2"), 0o600); err != nil {
				t.Fatal(err)
			}
			result := mustAgree(t, write(t, "spec.yaml", "apiVersion: plumbline/v1\n"+tc.spec+asked), folder)
			for flow, want := range tc.want {
				if got := observed(t, result, flow); got != want {
					t.Errorf("%s is %s, want %s", flow, got, want)
				}
			}
			if result.StandIn {
				t.Error("the result says that Plumbline stood in for itself")
			}
		})
	}
}

func TestTheShellIsInAWorkload(t *testing.T) {
	t.Parallel()
	spec := strings.Replace(metal, "pods: {", "pods: {networkPolicy: true, ", 1)
	cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), "lab", write(t, "all.yaml", fmt.Sprint(spec, "---\n", shop)), "--shell", "pod:shop/db", "-o", "json")
	cmd.Env = append(os.Environ(), "SHELL=/bin/sh")
	r := finish(t, cmd, "exec >&2\ncat /proc/thread-self/net/fib_trie")
	var result lab.Result
	r.decode(t, &result)
	listing, printed, _ := strings.Cut(r.stderr, "Main:")
	if !strings.Contains(listing, `[10.244.0.4], a pod of "shop/db"`) || !strings.Contains(printed, "10.244.0.4") || r.code != 0 {
		t.Errorf("exit %d, and the shell is not in a pod of the workload:\n%s", r.code, r.stderr)
	}
}
