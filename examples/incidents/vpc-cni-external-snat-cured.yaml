# Excluding only the peer's range keeps both.
# https://github.com/aws/amazon-vpc-cni-k8s/issues/390
# https://github.com/aws/amazon-vpc-cni-k8s/issues/495
# want: check 0
# want: peer:other-vpc -> pod delivered peer
# want: pod -> internet delivered public-ip
# want: lab
apiVersion: plumbline/v1
name: vpc-cni-external-snat-cured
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
  options: {AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS: 10.0.52.0/22}
expect:
  - {from: "peer:other-vpc", to: pod}
