package spec

import (
	"bytes"
	"text/template"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const starter = `# Change the ranges to your own, then run: plumbline check FILE
apiVersion: plumbline/v1
name: example
orchestrator: {{.Orchestrator}}

network:
  provider: {{.Provider}}
  cidrs: [10.0.0.0/16]
  subnets:
    # egress is internet-gateway, nat-gateway, peer:NAME, none or unknown.
    - {name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}
    - {name: b, cidrs: [10.0.16.0/20], egress: nat-gateway}
  # Networks behind peering or a VPN:
  # peers: [{name: office, cidrs: [192.168.0.0/16]}]

nodes:
  - {name: workers, count: 6}

pods:
  # To check a cluster that keeps its own dataplane, name that one here.
  dataplane: plumbline
{{- if eq .Orchestrator "nomad"}}
  cidrs: [172.26.64.0/20]
{{- else}}
  cidrs: [10.244.0.0/16]
{{- end}}
  hairpin: true
  masquerade: true
{{if eq .Orchestrator "kubernetes"}}
services:
  cidrs: [10.96.0.0/16]
{{end}}
# Pods are expected to reach each other, and whatever their node reaches. Add what else must hold.
expect:
  - {from: pod, to: internet, seenAs: nat-gateway}
`

// Starter returns a small, commented spec that passes the check.
func Starter(orchestrator cluster.Orchestrator, provider cluster.Provider) ([]byte, error) {
	var out bytes.Buffer
	err := template.Must(template.New("").Parse(starter)).Execute(&out, struct {
		Orchestrator cluster.Orchestrator
		Provider     cluster.Provider
	}{orchestrator, provider})
	return out.Bytes(), err
}
