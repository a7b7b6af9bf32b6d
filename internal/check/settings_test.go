package check_test

import "testing"

func TestMTU(t *testing.T) {
	runFindingCases(t,
		finds("a tunnel", onLAN+`
pods: {cidrs: 10.244.0.0/16, mtu: 1451} # error mtu-does-not-fit`,
			"1451 => 1450", "1451 => 1480, tunnel: ipip", "1451 => 1500, routing: direct", "1451 => 1500, routing: cross-subnet"),
		finds("a tunnel over IPv6", `
network: {subnets: [{name: lan, cidrs: "2001:db8::/64", egress6: internet-gateway}]}
pods: {cidrs: "fd00::/56", mtu: 1431} # error mtu-does-not-fit`, "1431 => 1430"),
		finds("one subnet's own", `
network: {mtu: 9000, subnets: [{name: a, cidrs: 10.0.0.0/24, egress: none}, {name: b, cidrs: 10.0.1.0/24, egress: none, mtu: 1500}]}
pods: {cidrs: 10.244.0.0/16, mtu: 8950} # error mtu-does-not-fit`, ", mtu: 1500 => "),
		finds("too little for IPv6", `
network: {mtu: 1349, subnets: [{name: lan, cidrs: "2001:db8::/64", egress6: internet-gateway}]} # error mtu-does-not-fit
pods: {cidrs: "fd00::/56"}`, "1349 => 1350"),
		finds("Cilium's option is the link's", onLAN+`
pods: {dataplane: cilium, cidrs: 10.244.0.0/16, options: {mtu: 1501}} # error mtu-does-not-fit`, "1501 => 1500"),
		finds("an unknown provider's link", `
network: {provider: other, subnets: [{name: lan, cidrs: 10.0.0.0/24, egress: none}]}
pods: {cidrs: 10.244.0.0/16, mtu: 8950} # warning mtu-does-not-fit`, "other => other, mtu: 9000"),
	)
}

func TestFamilies(t *testing.T) {
	runFindingCases(t,
		finds("DNS64 alone", `
network:
  subnets:
    - {name: a, cidrs: [10.0.0.0/20, "2001:db8::/64"], egress: nat-gateway, egress6: egress-only,
       dns64: true} # error dns64-without-nat64
pods: {addresses: aws-eni, families: ipv6}`, "true => true, nat64: true", "ipv6} => ipv4}"),
		finds("DNS64 alone, and a flow that it breaks", `
network: {subnets: [{name: a, cidrs: "2001:db8::/64", egress6: egress-only, dns64: true}]} # error dns64-without-nat64
expect: [{from: pod, to: internet, family: ipv4}]
pods: {addresses: aws-eni}`, "true => true, nat64: true"),
		finds("the VPC CNI without prefixes", onDualStackAWS+`
nodes: [{name: a, prefixDelegation: false}] # error prefixes-required
pods: {dataplane: amazon-vpc, families: ipv6}`, "false => true", "dataplane: amazon-vpc => addresses: aws-eni"),
		finds("the VPC CNI on Xen", onDualStackAWS+`
nodes: [{name: a, prefixDelegation: true, instanceType: m4.large}] # error prefixes-required
pods: {dataplane: amazon-vpc, families: ipv6}`, "m4 => m5"),
		finds("taken from the subnets", onDualStackAWS+`
pods: {dataplane: amazon-vpc} # warning families-guessed`, "vpc} => vpc, families: ipv4}", "pods: => services: {cidrs: 172.20.0.0/16}\npods:"),
	)
}

func TestSharingANode(t *testing.T) {
	runFindingCases(t,
		finds("two dataplanes", onLAN+`
pods: {cidrs: 10.244.0.0/16, dataplane: cilium, alongside: flannel} # error cni-conflict`,
			"flannel => flannel, options: {cni-chaining-mode: generic-veth}"),
		finds("kubenet", onLAN+`
pods: {cidrs: 10.244.0.0/16, dataplane: kubenet, alongside: multus} # error cni-conflict`, "kubenet => calico"),
		finds("an exclusive Cilium", onLAN+`
nodes: [{name: a}, {name: b}]
pods: {cidrs: 10.244.0.0/16, dataplane: cilium, alongside: multus} # error cni-conflict`, "multus => multus, options: {cni-exclusive: false}"),
		finds("an unpinned node IP", onLAN+`
nodes:
  - nodeIP: unpinned # warning node-ip-unpinned
    interfaces: [{name: eth1, cidr: 172.16.0.0/24}]
pods: {cidrs: 10.244.0.0/16}`, "unpinned => primary", "[{name: eth1, cidr: 172.16.0.0/24}] => []"),
		finds("an unpinned node IP beside ENIs", `
network: {provider: aws, subnets: [{name: a, cidrs: 10.0.0.0/20, egress: nat-gateway}]}
nodes: [{nodeIP: unpinned}] # warning node-ip-unpinned
pods: {addresses: aws-eni}`, "unpinned => primary"),
	)
}

func TestCiliumAgent(t *testing.T) {
	const eni = onAWS + "\npods:\n  dataplane: cilium\n  addresses: aws-eni\n  options:\n    kube-proxy-replacement: true"
	runFindingCases(t,
		finds("BPF masquerade with nothing to do", eni+`
    enable-bpf-masquerade: true
  masquerade: false # error cilium-bpf-masquerade-idle`, "bpf-masquerade: true => bpf-masquerade: false", "false => true"),
		finds("no NodePort", onLAN+`
pods: {dataplane: cilium, cidrs: 10.244.0.0/16, options: {enable-bpf-masquerade: true}} # warning cilium-node-port-missing`,
			"true => true, enable-node-port: true", "true => true, kube-proxy-replacement: strict"),
		finds("interfaces with BPF", eni+`
    enable-bpf-masquerade: true
    egress-masquerade-interfaces: eth+ # error cilium-bpf-masquerade-conflict`, "bpf-masquerade: true => bpf-masquerade: false"),
		finds("route source with BPF", eni+`
    enable-bpf-masquerade: true
    enable-masquerade-to-route-source: true # error cilium-bpf-masquerade-conflict`, "source: true => source: false"),
		finds("the agent without BPF", eni+`
    enable-bpf-masquerade: false
    enable-ip-masq-agent: true # error cilium-masq-agent-without-bpf`, "false => true"),
		finds("the agent, and BPF unstated", eni+`
    enable-ip-masq-agent: true # warning cilium-masq-agent-without-bpf`),
		finds("no interfaces", eni+`
    enable-bpf-masquerade: false # warning cilium-masquerade-interfaces-missing`,
			"false => false\n    egress-masquerade-interfaces: ens+", "enable-bpf-masquerade: false => "),
		finds("a foreign native range", eni+`
    ipv4-native-routing-cidr: 172.16.0.0/12 # error cilium-native-cidr-outside-vpc`, "172.16.0.0/12 => 10.0.0.0/8"),
		finds("no native range", onLAN+`
pods: {dataplane: cilium, cidrs: 10.244.0.0/16, options: {routing-mode: native}} # warning cilium-native-cidr-missing`,
			"native} => native, ipv4-native-routing-cidr: 10.244.0.0/16}", "options: {routing-mode: native} => routing: direct"),
	)
}

func TestCiliumAgentOnKops(t *testing.T) {
	const head = `
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: c}
spec:
  cloudProvider: aws
  subnets: [{name: a, zone: a, type: Private, cidr: 172.20.32.0/19}]
  networking:
    cilium:`
	runFindingCases(t,
		finds("bare ENI", head+`
      ipam: eni # warning cilium-node-port-missing`,
			"eni => eni\n      enableNodePort: true", "eni => eni\n      extraConfig: {kube-proxy-replacement: true}", "eni => kubernetes"),
		finds("masquerade off", head+`
      ipam: eni
      disableMasquerade: true # warning cilium-bpf-masquerade-idle`, "eni => eni\n      enableBPFMasquerade: false"),
		finds("iptables masquerade", head+`
      ipam: eni
      enableBPFMasquerade: false # warning cilium-masquerade-interfaces-missing`,
			"eni => eni\n      extraConfig: {egress-masquerade-interfaces: ens+}"),
	)
}

func TestNoEffect(t *testing.T) {
	runFindingCases(t,
		finds("AWS's fields on metal", onLAN+`
nodes:
  - instanceType: m5.large # warning no-effect
    metadataHopLimit: 1 # warning no-effect
    prefixDelegation: true # warning no-effect
    enis: {count: 3, addresses: 10} # warning no-effect
pods: {cidrs: 10.244.0.0/16}`),
		finds("blocks' fields with ENIs", `
network:
  routesPods: true # warning no-effect
  subnets: [{name: a, cidrs: 10.0.0.0/20, egress: nat-gateway}]
pods:
  addresses: aws-eni
  routing: tunnel # warning no-effect
  tunnel: geneve # warning no-effect
  blockSize: {ipv4: 26} # warning no-effect`),
		finds("a field that one pool uses", onAWS+`
nodes: [{name: a, pods: {addresses: aws-eni}}]
pods: {cidrs: 10.244.0.0/16} # warning no-effect`, "aws-eni => node-blocks"),
		finds("settings that all pools inherit", onAWS+`
nodes: [{prefixDelegation: true}, {name: a}, {name: b}] # warning no-effect
pods: {cidrs: 10.244.0.0/16}`, "cidrs: 10.244.0.0/16 => addresses: aws-eni"),
		finds("another dataplane's option", onAWS+`
pods: {dataplane: cilium, addresses: aws-eni, options: {WARM_IP_TARGET: 2}} # warning no-effect`,
			"cilium => amazon-vpc", "WARM_IP_TARGET: 2 => routing-mode: native, tunnel-protocol: vxlan"),
		finds("policy without an enforcer", onLAN+`
pods: {dataplane: flannel, cidrs: 10.244.0.0/16, networkPolicy: true} # warning no-effect`, "flannel => calico", "true => false"),
		finds("a family that is not there", `
network: {subnets: [{name: a, cidrs: 10.0.0.0/24, egress: none, egress6: egress-only}]} # warning no-effect
pods:
  cidrs: 10.244.0.0/16
  ipv4Egress: true # warning no-effect
  masquerade: {ipv6: true} # warning no-effect`),
		finds("Kubernetes's fields on Nomad", onLAN+`
orchestrator: nomad
pods: {cidrs: 10.244.0.0/16}
nodes: [{clusterDNS: 10.96.0.10}] # warning no-effect
services: {cidrs: 10.96.0.0/12} # warning no-effect`, "nomad => kubernetes"),
	)
}
