# The node asks the cluster where its DNS is.
# https://github.com/awslabs/amazon-eks-ami/issues/887
# want: check 0
# want: pod -> dns delivered pod
# want: lab
apiVersion: plumbline/v1
name: eks-ipv6-dns-cured
network:
  provider: aws
  cidrs: [10.0.0.0/16, "2600:1f14:abc:de00::/56"]
  subnets:
    - {name: private, cidrs: [10.0.0.0/20, "2600:1f14:abc:de00::/64"], egress: nat-gateway, egress6: egress-only}
nodes:
  - {name: workers, instanceType: m5.large, prefixDelegation: true}
pods:
  dataplane: amazon-vpc
services:
  cidrs: ["fd12:3456:789a::/108"]
