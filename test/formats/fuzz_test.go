package formats

import (
	"errors"
	"strings"
	"testing"
	"unicode"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// survives wants a file to be read or refused with a printable message, and what is rendered from it to be readable.
func survives(t *testing.T, text string) {
	c, err := input.Load([]input.File{{Name: "a", Data: []byte(text)}})
	if err != nil {
		if _, ok := errors.AsType[cluster.Problems](err); !ok || strings.ContainsFunc(err.Error(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("%q", err)
		}
		return
	}
	for _, target := range list("cilium", "cilium-config", "aws-node", "ip-masq-agent", "nomad", "cni") {
		if out, err := render(target, c); err == nil {
			if _, err := input.Describe([]input.File{{Name: target, Data: []byte(out)}}); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		}
	}
}

func FuzzNomad(f *testing.F) {
	for _, text := range hairpinForms {
		f.Add(text)
	}
	f.Fuzz(survives)
}

func FuzzDocuments(f *testing.F) {
	for _, text := range list(
		ciliumConfig+"  ipam: cluster-pool\n  enable-ipv6: \"true\"\n  cluster-pool-ipv4-cidr: 10.0.0.0/8\n  tunnel: disabled\n  mtu: \"1400\"\n",
		"eni: {enabled: true}\nbpf: {masquerade: true}\nipMasqAgent: {enabled: true, config: {nonMasqueradeCIDRs: [1.0.0.0/8]}}\nextraConfig: {a: b}",
		"ipam: {mode: kubernetes}\nannotations: {plumbline.cni/addresses: gcp-alias, plumbline.cni/pod-cidrs: 10.4.0.0/14, plumbline.cni/families: ipv6 ipv4}",
		awsNode(`AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS, value: "1.0.0.0/8,x"`, "ENABLE_IPv6, valueFrom: {}"),
		masqSet("ip-masq-agent-v2", "--enable-ipv6")+"\n---\n"+masqMap("config: |\n    nonMasqueradeCIDRs: [10.0.0.0/8]\n    cidrLimit: 1"),
		bridgeList(`"isGateway": true, "ipMasq": true`),
		cniList(`{"type": "plumbline-cni", "cidrs": ["10.9.0.0/24"], "masquerade": {"always": ["1.0.0.0/8"], "ipv4": false}}`),
		`{"cniVersion": "0.3.1", "type": "multus", "delegates": [{"type": "flannel", "delegate": {}}]}`,
	) {
		f.Add(text)
	}
	f.Fuzz(survives)
}
