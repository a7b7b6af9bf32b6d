# The list of ranges to exclude came later.
# https://github.com/aws/amazon-vpc-cni-k8s/issues/44
# https://github.com/aws/amazon-vpc-cni-k8s/issues/495
# want: check 0
# want: pod -> peer:other-vpc delivered pod
# want: pod -> internet delivered nat-gateway
# want: lab
apiVersion: plumbline/v1
name: vpc-cni-private-snat-cured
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
  options: {AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS: 10.0.52.0/22}
expect:
  - {from: pod, to: "peer:other-vpc", seenAs: pod}
