# Everything outside the VPC sees the node, even a private network that could route the pods.
# https://github.com/aws/amazon-vpc-cni-k8s/issues/44
# want: check 1
# want: pod -> peer:other-vpc delivered node
# want: lab
apiVersion: plumbline/v1
name: vpc-cni-private-snat-broken
network:
  provider: aws
  cidrs: [172.16.12.0/22]
  subnets:
    - {name: a, cidrs: [172.16.12.0/23], egress: nat-gateway}
  peers:
    - {name: other-vpc, cidrs: [10.0.52.0/22]}
nodes:
  - {name: workers, instanceType: m5.large}
pods:
  dataplane: amazon-vpc
expect:
  - {from: pod, to: "peer:other-vpc", seenAs: pod}
