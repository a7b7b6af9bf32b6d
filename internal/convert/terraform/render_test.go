package terraform_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

const gkeSpec = "apiVersion: plumbline/v1\nnetwork: {subnets: [{name: nodes, cidrs: [10.0.0.0/20], egress: nat-gateway}]}\npods: {dataplane: gke, cidrs: [10.4.0.0/14]}\n---\napiVersion: plumbline/v1\n"

// awkward is text that HCL would take for templates, escapes and the end of a string.
const awkward = `a ${file("x")} %{ if true }b%{ endif } $${c} %%{d} \n " # é`

func render(t *testing.T, overlay string) (code int, text, stderr string) {
	t.Helper()
	return run("render", "gke", "--force", write(t, "spec.yaml", []byte(gkeSpec+overlay)))
}

func TestRender(t *testing.T) {
	quoted := "'" + awkward + "'"
	for overlay, want := range map[string][]string{
		"":                            {"configure_ip_masq=true", "network_policy=false", "disable_default_snat=false", "ip_masq_link_local=false", `"100.64.0.0/10"`, `subnetwork="nodes"`, "installs no ip-masq-agent"},
		"pods: {networkPolicy: true}": {"configure_ip_masq=true", "network_policy=true", "!installs no"},
		"pods: {masquerade: false}":   {"configure_ip_masq=false", "network_policy=false", "disable_default_snat=true", "!non_masquerade_cidrs"},
		"pods: {masquerade: false, networkPolicy: true}":                                                   {"configure_ip_masq=false", "network_policy=true"},
		"pods: {masquerade: {except: 10.0.0.0/12, linkLocal: true}}":                                       {`non_masquerade_cidrs=["10.0.0.0/12"]`, "ip_masq_link_local=true"},
		"pods: {masquerade: {except: []}}":                                                                 {`non_masquerade_cidrs=["255.255.255.255/32"]`},
		"pods: {masquerade: {ipv4: false, always: 64.0.0.0/2}}":                                            {"configure_ip_masq=true", `non_masquerade_cidrs=["0.0.0.0/2","128.0.0.0/1"]`},
		"pods: {dataplane: plumbline, addresses: gcp-alias}":                                               {`non_masquerade_cidrs=["10.0.0.0/20","10.4.0.0/14"]`},
		"pods: {cidrs: [100.64.0.0/14]}":                                                                   {"configure_ip_masq=true", "!installs no"},
		"pods: {cidrs: [10.4.0.0/14, 'fd20::/48']}":                                                        {`stack_type="IPV4_IPV6"`, `datapath_provider="ADVANCED_DATAPATH"`},
		"pods: {cidrs: [10.4.0.0/14, 'fd20::/48'], networkPolicy: true, options: {network_policy: false}}": {`network_policy="false"`},
		"pods: {blockSize: {ipv4: 26}}":                                                                    {"default_max_pods_per_node=32"},
		"nodes: [{name: a, maxPods: 16}, {name: b}]":                                                       {"!default_max_pods_per_node", "set max_pods_per_node"},
		"pods: {options: {network_policy: true, name: other}}\nname: shop":                                 {`network_policy="true"`, `name="other"`},
		"name: " + quoted + "\npods: {options: {description: " + quoted + "}}":                             {fmt.Sprintf("name=%q", awkward), fmt.Sprintf("description=%q", awkward)},
	} {
		code, text, errs := render(t, overlay)
		file, diagnostics := hclsyntax.ParseConfig([]byte(text), "f", hcl.InitialPos)
		if code != 0 || diagnostics.HasErrors() {
			t.Fatalf("%s: exit %d, %v\n%s%s", overlay, code, diagnostics, text, errs)
		}
		var facts strings.Builder
		facts.WriteString(text)
		for name, attribute := range file.Body.(*hclsyntax.Body).Attributes {
			value, diagnostics := attribute.Expr.Value(nil)
			encoded, err := ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
			if diagnostics.HasErrors() || err != nil {
				t.Fatalf("%s is no literal: %v, %v", name, diagnostics, err)
			}
			fmt.Fprintf(&facts, "%s=%s\n", name, encoded)
		}
		for _, fact := range want {
			if fact, absent := strings.CutPrefix(fact, "!"); strings.Contains(facts.String(), fact) == absent {
				t.Errorf("%s: found is %t for %s in\n%s", overlay, absent, fact, facts.String())
			}
		}
	}
}

func TestRenderRefuses(t *testing.T) {
	for overlay, want := range map[string]string{
		"pods: {addresses: node-blocks}": "addresses node-blocks",
		"orchestrator: nomad":            "nomad",
		"pods: {cidrs: ['fd20::/48']}":   "primary family is IPv6",
		"pods: {cidrs: [10.4.0.0/14, 'fd20::/48'], masquerade: {ipv6: true}}":          "IPv6 masquerade",
		"pods: {cidrs: [10.4.0.0/14, 'fd20::/48'], networkPolicy: true}":               "Dataplane V2",
		"pods: {networkPolicy: true, options: {datapath_provider: ADVANCED_DATAPATH}}": "Dataplane V2",
		"pods: {hairpin: false}":                                   "hairpin off",
		"pods: {mtu: 1300}":                                        "MTU of 1300",
		"pods: {alongside: multus}":                                "another CNI",
		"pods: {blockSize: {ipv4: 25}}\nnodes: [{maxPods: 16}]":    "blocks of /25 with 16 pods",
		"pods: {blockSize: {ipv4: 30}}":                            "2 pods on a node",
		"pods: {options: {'a = 1\\nb': x}}":                        "option",
		"nodes: [{name: a}, {name: b, pods: {masquerade: false}}]": "two sets of settings",
		"pods: {masquerade: {ipv4: unknown}}":                      "nothing says whether IPv4",
		"pods: {masquerade: {ipv4: false, always: [1.1.1.1/32, 99.1.1.1/32, 200.1.1.1/32]}}": "limit of 64",
	} {
		if code, text, errs := render(t, overlay); code != 2 || text != "" || !strings.Contains(errs, want) || !strings.Contains(errs, "gke ") {
			t.Errorf("%s: exit %d, want %q in\n%s%s", overlay, code, want, text, errs)
		}
	}
}
