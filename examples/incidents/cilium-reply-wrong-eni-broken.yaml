# With masquerade on, a pod on a secondary ENI answers a client outside the VPC by the primary ENI.
# The report's clients come in through Elastic IPs, which aren't modelled; a peer takes their place.
# https://github.com/cilium/cilium/issues/20554
# want: check 1
# want: peer:other-vpc -> pod partial
# want: lab
apiVersion: plumbline/v1
name: cilium-reply-wrong-eni-broken
network:
  provider: aws
  cidrs: [10.10.0.0/16]
  subnets:
    - {name: private, cidrs: [10.10.0.0/20], egress: nat-gateway}
  peers:
    - {name: other-vpc, cidrs: [10.20.0.0/16]}
nodes:
  - {name: workers, instanceType: m5.large}
pods:
  dataplane: cilium
  addresses: aws-eni
  options: {enable-bpf-masquerade: "true", kube-proxy-replacement: "true"}
expect:
  - {from: "peer:other-vpc", to: pod}
