# External SNAT is the usual advice for reaching pods over a peering. In a public subnet it costs them the internet.
# https://github.com/aws/amazon-vpc-cni-k8s/issues/390
# https://github.com/aws/amazon-vpc-cni-k8s/issues/777
# want: check 1
# want: peer:other-vpc -> pod delivered peer
# want: pod -> internet dropped
# want: lab
apiVersion: plumbline/v1
name: vpc-cni-external-snat-broken
network:
  provider: aws
  cidrs: [172.16.12.0/22]
  subnets:
    - {name: a, cidrs: [172.16.12.0/23], egress: internet-gateway}
  peers:
    - {name: other-vpc, cidrs: [10.0.52.0/22]}
nodes:
  - {name: workers, instanceType: m5.large}
pods:
  dataplane: amazon-vpc
  options: {AWS_VPC_K8S_CNI_EXTERNALSNAT: "true"}
expect:
  - {from: "peer:other-vpc", to: pod}
