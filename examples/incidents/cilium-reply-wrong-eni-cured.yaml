# Without masquerade, all of a pod's packets leave by its own ENI. The subnet then needs a NAT gateway.
# https://github.com/cilium/cilium/issues/20554
# want: check 0
# want: peer:other-vpc -> pod delivered peer
# want: lab
apiVersion: plumbline/v1
name: cilium-reply-wrong-eni-cured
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
  masquerade: false
expect:
  - {from: "peer:other-vpc", to: pod}
