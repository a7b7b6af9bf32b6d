package check_test

import (
	"fmt"
	"testing"
)

func TestPodsOverNodes(t *testing.T) {
	for _, pods := range []string{
		"addresses: node-blocks", "dataplane: cilium", "dataplane: calico", "dataplane: flannel", "dataplane: kubenet",
		"addresses: node-blocks, routing: direct", "addresses: node-blocks, routing: cross-subnet",
		"addresses: node-local", "addresses: node-local, link: bridge",
	} {
		for _, subnet := range []string{"10.0.0.0/22", "10.0.0.0/24", "10.0.0.0/12", "10.0.0.32/27"} {
			runFindingCases(t, finds(pods+" "+subnet, fmt.Sprintf(`
network: {subnets: [{name: lan, cidrs: %s, egress: nat-gateway}]}
nodes: [{name: a, count: 3}]
orchestrator: nomad
pods: {%s, cidrs: 10.0.0.0/16} # error pods-overlap-nodes`, subnet, pods), "10.0.0.0/16 => 10.244.0.0/16"))
		}
	}
	runFindingCases(t,
		finds("the last block reaches the subnet", `
network: {subnets: [{name: lan, cidrs: 10.0.8.0/24, egress: nat-gateway}]}
nodes: [{name: a, count: 9}]
pods: {cidrs: 10.0.0.0/16} # error pods-overlap-nodes`),
		finds("the blocks stop short of it", `
network: {subnets: [{name: lan, cidrs: 10.0.8.0/24, egress: nat-gateway}]}
nodes: [{name: a, count: 8}]
pods: {cidrs: 10.0.0.0/16} # warning range-overlap`, "/16 => /21"),
		finds("a stand-in subnet keeps clear", `
network: {cidrs: 10.0.0.0/8, subnets: [{name: lan, egress: nat-gateway}]}
pods: {cidrs: 10.0.0.0/16}`),
		finds("another cause beside it", `
network: {subnets: [{name: lan, cidrs: 10.0.0.0/24, egress: nat-gateway}]}
pods: {cidrs: 10.0.0.0/16, hairpin: false} # error pods-overlap-nodes # warning hairpin-off`),
	)
}

func TestOverlaps(t *testing.T) {
	runFindingCases(t,
		finds("aliases and Services", onGCP+`
services: {cidrs: 10.4.16.0/20}
pods: {addresses: gcp-alias, cidrs: 10.4.0.0/14} # error alias-overlaps-services`, "10.4.16 => 10.8.16", "gcp-alias => node-blocks"),
		finds("Services and a subnet", onLAN+`
services: {cidrs: 192.168.2.0/24} # warning range-overlap
pods: {cidrs: 10.244.0.0/16}`, "192.168.2.0 => 10.96.0.0"),
		finds("a bridge and a peer", `
network:
  subnets: [{name: lan, cidrs: 192.168.0.0/22, egress: nat-gateway}]
  peers: [{name: office, cidrs: 172.16.0.0/12}]
nodes: [{name: a, localRanges: 172.17.0.0/16}] # warning range-overlap
pods: {cidrs: 10.244.0.0/16}`, "172.17 => 10.17", "pods: => expect: [{from: pod, to: \"peer:office\", verdict: partial}]\npods:"),
		finds("a broken flow has shown it", `
network:
  subnets: [{name: lan, cidrs: 192.168.0.0/22, egress: nat-gateway}]
  peers: [{name: office, cidrs: 172.16.0.0/12}]
nodes: [{name: a, localRanges: 172.17.0.0/16}] # error shadowed-route
expect: [{from: pod, to: "peer:office"}]
pods: {cidrs: 10.244.0.0/16}`),
		finds("a peer with the network's own range", `
network:
  cidrs: [192.168.0.0/16, 10.0.0.0/16]
  subnets: [{name: lan, cidrs: 192.168.0.0/22, egress: nat-gateway}]
  peers: [{name: office, cidrs: 10.0.0.0/16}] # warning range-overlap
pods: {cidrs: 10.244.0.0/16}`, "10.0.0.0/16] => 10.0.0.0/8]"),
		finds("two peers", `
network:
  subnets: [{name: lan, cidrs: 192.168.0.0/22, egress: nat-gateway}]
  peers:
    - {name: office, cidrs: 172.16.0.0/12}
    - {name: lab, cidrs: 172.20.0.0/16} # warning range-overlap
pods: {cidrs: 10.244.0.0/16}`, "172.20 => 10.20"),
		finds("a control plane inside a subnet", `
network: {controlPlane: {cidrs: 10.0.0.16/28}, subnets: [{name: a, cidrs: 10.0.0.0/20, egress: nat-gateway}]}
pods: {addresses: aws-eni}`),
	)
}

func TestUnusable(t *testing.T) {
	runFindingCases(t,
		finds("a gateway", `
network:
  subnets:
    - {name: a, cidrs: 10.0.0.0/20, egress: internet-gateway} # warning gateway-unusable
    - {name: balancers, cidrs: 10.0.16.0/20, egress: internet-gateway}
nodes: [{name: a, subnets: a, publicIP: false}]
pods: {addresses: aws-eni}`,
			"false => true", "internet-gateway => none", "pods: => expect: [{from: pod, to: internet, verdict: dropped}]\npods:"),
		finds("a gateway whose cause is an error", `
network: {subnets: [{name: a, cidrs: 10.0.0.0/20, egress: internet-gateway}]}
nodes: [{name: a, publicIP: false}] # error no-public-address
expect: [{from: pod, to: internet}]
pods: {addresses: aws-eni}`),
		finds("a peer", `
network:
  subnets: [{name: a, cidrs: 10.0.0.0/20, egress: nat-gateway}, {name: b, cidrs: 10.0.16.0/20}]
  peers: [{name: office, cidrs: 192.168.0.0/16, subnets: b}] # warning peer-unusable
nodes: [{name: a, subnets: a}]
pods: {addresses: aws-eni}`, "subnets: b => subnets: a", "pods: => expect: [{from: pod, to: \"peer:office\", verdict: dropped}]\npods:"),
		finds("an endpoint", `
network:
  subnets: [{name: a, cidrs: 10.0.0.0/20, egress: none}, {name: b, cidrs: 10.0.16.0/20}]
  endpoints: [{name: s3, subnets: b}] # warning endpoint-unusable
nodes: [{name: a, subnets: a}]
pods: {addresses: aws-eni}`, "subnets: b => subnets: a", "s3 => sts"),
		finds("an endpoint that the NAT stands in for", `
network:
  subnets: [{name: a, cidrs: 10.0.0.0/20, egress: nat-gateway}, {name: b, cidrs: 10.0.16.0/20}]
  endpoints: [{name: s3, subnets: b}] # warning endpoint-unusable
nodes: [{name: a, subnets: a}]
pods: {addresses: aws-eni}`, "subnets: b => subnets: a"),
		finds("an IPv4 peer of IPv6 pods", `
network:
  subnets: [{name: a, cidrs: [10.0.0.0/20, "2001:db8::/64"], egress: nat-gateway, egress6: egress-only}]
  peers: [{name: office, cidrs: 192.168.0.0/16}] # warning only-nodes-reach
pods: {addresses: aws-eni, families: ipv6}`, "ipv6} => ipv6, ipv4Egress: true}", "ipv6} => [ipv6, ipv4]}"),
		finds("an IPv4 internet of IPv6 pods", `
network: {subnets: [{name: a, cidrs: [10.0.0.0/20, "2001:db8::/64"], egress: nat-gateway, egress6: none}]}
pods: {addresses: aws-eni, families: ipv6} # warning only-nodes-reach`, "none => egress-only", "none => none, dns64: true, nat64: true"),
	)
}
