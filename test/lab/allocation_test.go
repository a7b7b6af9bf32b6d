//go:build linux

package lab

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/lab"
)

func TestAliasBlocksMayLieInTheInterfacesRange(t *testing.T) {
	t.Parallel()
	const spec = "testdata/alias-from-the-interface-range.yaml"
	if r := plumbline(t, "check", spec); r.code != 0 {
		t.Errorf("check exits %d:\n%s%s", r.code, r.stdout, r.stderr)
	}
	result := mustAgree(t, spec)
	for _, flow := range []string{"pod -> pod (ipv6)", "pod -> node (ipv6)"} {
		if got := observed(t, result, flow); got != "delivered as pod" {
			t.Errorf("%s was %s", flow, got)
		}
	}
}

func TestTheAgentFillsBareNodes(t *testing.T) {
	const network = `apiVersion: plumbline/v1
network:
  provider: aws
  cidrs: [10.0.0.0/16, 100.64.0.0/16, "2600:1f14::/56"]
  subnets:
    - {name: a, cidrs: [10.0.0.0/23, "2600:1f14::/64"], egress: nat-gateway, egress6: egress-only}
    - {name: pods, cidrs: [100.64.0.0/24], egress: nat-gateway}
  peers: [{name: office, cidrs: 172.31.0.0/16, routesBack: 10.0.0.0/16}]

`
	for name, c := range map[string]struct {
		pool, pods  string
		count, enis int
	}{
		"secondary addresses": {"", "families: ipv4", 15, 3},
		"both families":       {"", "families: [ipv4, ipv6], masquerade: false", 12, 3},
		"families left open":  {"", "masquerade: true", 15, 3},
		"ENIs with no pods":   {", allocation: {warm: 12}", "families: [ipv4, ipv6]", 5, 1},
		"prefixes":            {", prefixDelegation: true", "families: ipv4", 18, 1},
		"IPv6 prefixes":       {", prefixDelegation: true", "families: ipv6", 4, 1},
		"pod subnets":         {", podSubnets: [pods]", "families: ipv4", 10, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := fmt.Sprintf("%snodes: [{name: w, subnets: [a], instanceType: t3.medium%s}]\npods: {addresses: aws-eni, %s}\n",
				network, c.pool, c.pods)
			r := plumbline(t, "lab", "-o", "json", write(t, "spec.yaml", spec), fmt.Sprint("--pods-per-node=", c.count))
			var result lab.Result
			r.decode(t, &result)
			if filled := fmt.Sprintf("(pods: %d, ENIs with pods: %d,", c.count, c.enis); r.code != 0 || strings.Count(r.stderr, filled) != 2 {
				t.Errorf("exit %d, want two nodes with %s\n%s%s", r.code, filled, r.stderr, r.stdout)
			}
			if first := result.Flows[0]; first.Observed == nil || first.Observed.Connections < c.count*c.count {
				t.Errorf("%s was observed as %+v, want a connection from each pod to each", first.Flow, first.Observed)
			}
		})
	}
}
