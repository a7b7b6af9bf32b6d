package check_test

import "testing"

func TestBlockCapacity(t *testing.T) {
	runFindingCases(t,
		finds("one node too many", onLAN+`
nodes: [{name: a, count: 17}]
pods: {cidrs: 10.244.0.0/20} # error too-few-blocks`,
			"17 => 16", ", count: 17 => ", "/20} => /20, blockSize: {ipv4: 25}}"),
		finds("the fleet is short too", onLAN+`
nodes: [{name: a, count: 3}, {name: b, count: 3}]
pods: {cidrs: 10.244.0.0/24} # error too-few-blocks`, "/24 => /21"),
		finds("blocks skip the service range", onLAN+`
nodes: [{name: a, count: 9}]
services: {cidrs: 10.244.0.0/21}
pods: {cidrs: 10.244.0.0/20} # error too-few-blocks`, "count: 9 => count: 8"),
		finds("pools with unlike blocks add up", onLAN+`
nodes: [{name: a, count: 8}, {name: b, count: 17, pods: {blockSize: {ipv4: 25}}}]
pods: {cidrs: 10.244.0.0/20} # error too-few-blocks`, "17 => 16"),
		finds("a pool's range inside the others'", onLAN+`
nodes: [{name: a, count: 13}, {name: b, count: 4, pods: {cidrs: 10.244.8.0/21}}]
pods: {cidrs: 10.244.0.0/20} # error too-few-blocks`, "13 => 12"),
		finds("only IPv6 is short", `
network: {subnets: [{name: lan, cidrs: [10.0.0.0/16, "2001:db8::/64"], egress: nat-gateway, egress6: internet-gateway}]}
nodes: [{name: a, count: 257}]
pods:
  cidrs:
    - 10.128.0.0/9
    - fd00::/56 # error too-few-blocks`, "257 => 256"),
		finds("Calico's further blocks", onLAN+`
nodes: [{name: a, count: 9}]
pods: {dataplane: calico, cidrs: 10.244.0.0/22} # warning addresses-may-run-out`, "count: 9 => count: 8", "count: 9 => count: 16, maxPods: 66"),
		finds("no count, and no room for two", onLAN+`
nodes: [{name: a}, {name: b}]
pods: {cidrs: 10.244.0.0/23} # warning range-exhausted`, "/23 => /22", "a}, {name: b} => a, count: 1}, {name: b, count: 1}"),
		finds("a lone node", onLAN+`
nodes: [{name: a, count: 2}]
pods: {cidrs: 10.244.0.0/24} # error too-few-blocks`, "count: 2 => count: 1"),
		finds("the service range leaves nothing", onLAN+`
services: {cidrs: 10.96.0.0/12}
expect: [{from: pod, to: internet}]
pods: {cidrs: 10.100.0.0/16} # error range-exhausted`, "10.100 => 10.244"),
	)
}

func TestMaxPods(t *testing.T) {
	runFindingCases(t,
		finds("a block", onLAN+`
nodes: [{name: a, maxPods: 64}] # error max-pods-too-high
pods: {cidrs: 10.244.0.0/16, blockSize: {ipv4: 26}}`, "64 => 63", "{cidrs: 10.244 => {dataplane: calico, cidrs: 10.244"),
		finds("a node-local range", onLAN+`
nodes: [{name: a, maxPods: 256}] # error max-pods-too-high
orchestrator: nomad
pods: {cidrs: 10.244.0.0/24}`, "256 => 255"),
		finds("ENIs", onAWS+`
nodes: [{name: a, instanceType: m5.large, maxPods: 30}] # error max-pods-too-high
pods: {addresses: aws-eni}`, "30 => 29", "30 => 434, prefixDelegation: true", "m5.large => z99.unlisted"),
		finds("prefixes", onAWS+`
nodes: [{name: a, instanceType: m5.large, prefixDelegation: true, maxPods: 435}] # error max-pods-too-high
pods: {addresses: aws-eni}`),
		finds("Xen has no prefixes", onAWS+`
nodes:
  - instanceType: t2.medium
    prefixDelegation: true # warning no-effect
    maxPods: 110 # error max-pods-too-high
pods: {addresses: aws-eni}`, "t2 => t3"),
		finds("an IPv6 prefix has no limit", onDualStackAWS+`
nodes: [{name: a, instanceType: t3.nano, prefixDelegation: true, maxPods: 110}] # error max-pods-too-high
pods: {addresses: aws-eni, families: ipv4}`, "ipv4 => ipv6, ipv4Egress: true"),
		finds("pod subnets", `
network: {subnets: [{name: a, cidrs: 10.0.0.0/24, egress: nat-gateway}, {name: p, cidrs: 10.1.0.0/20, egress: nat-gateway}]}
nodes: [{name: a, podSubnets: p, enis: {count: 4, addresses: 15}, maxPods: 45}] # error max-pods-too-high
pods: {addresses: aws-eni}`, "45 => 44"),
		finds("ENIs that hold no pod", onAWS+`
nodes: [{name: a, enis: {count: 2, addresses: 1}}] # error range-exhausted
pods: {addresses: aws-eni}`, "addresses: 1 => addresses: 2"),
		finds("pod subnets and one ENI", `
network: {subnets: [{name: a, cidrs: 10.0.0.0/24, egress: nat-gateway}, {name: p, cidrs: 10.1.0.0/20, egress: nat-gateway}]}
nodes: [{name: a, podSubnets: p, enis: {count: 1, addresses: 15}, maxPods: 10}] # error max-pods-too-high
pods: {addresses: aws-eni}`, "count: 1 => count: 2"),
	)
}

func TestSubnetCapacity(t *testing.T) {
	runFindingCases(t,
		finds("nodes of two pools", `
network: {provider: aws, subnets: [{name: a, cidrs: 10.0.0.0/27, egress: nat-gateway}]} # error subnet-too-small
nodes: [{name: a, count: 20}, {name: b, count: 8}]
pods: {cidrs: 10.244.0.0/16}`, "count: 8 => count: 7", "aws => gcp", "cidrs: 10.0.0.0/27,  => "),
		finds("the fleet is short too", `
network: {provider: aws, subnets: [{name: a, cidrs: 10.0.0.0/29, egress: nat-gateway}]} # error subnet-too-small
nodes: [{name: a, count: 2}, {name: b, count: 2}]
pods: {cidrs: 10.244.0.0/16}`, "/29 => /28"),
		finds("full ENIs", `
network: {subnets: [{name: a, cidrs: 10.0.0.0/24, egress: nat-gateway}]} # warning addresses-may-run-out
nodes: [{name: a, count: 9, instanceType: m5.large}]
pods: {addresses: aws-eni}`, "count: 9 => count: 8", "count: 9 => count: 9, maxPods: 20", "count: 9,  => "),
		finds("a prefix for each node", `
network:
  subnets:
    - {name: a, cidrs: 10.0.0.0/24, egress: nat-gateway}
    - {name: p, cidrs: 10.1.0.0/24, egress: nat-gateway} # error subnet-too-small
nodes: [{name: a, count: 15, podSubnets: p, prefixDelegation: true, maxPods: 12}]
pods: {addresses: aws-eni}`, "count: 15 => count: 14", "true => false"),
	)
}
