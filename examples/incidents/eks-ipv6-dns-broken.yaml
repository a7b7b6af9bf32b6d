# Given the CA and the endpoint, the bootstrap script took an IPv6 cluster for IPv4, and made up a DNS address.
# https://github.com/awslabs/amazon-eks-ami/issues/887
# want: check 1
# want: pod -> dns dropped
# want: pod -> pod delivered pod
# want: lab
apiVersion: plumbline/v1
name: eks-ipv6-dns-broken
network:
  provider: aws
  cidrs: [10.0.0.0/16, "2600:1f14:abc:de00::/56"]
  subnets:
    - {name: private, cidrs: [10.0.0.0/20, "2600:1f14:abc:de00::/64"], egress: nat-gateway, egress6: egress-only}
nodes:
  - {name: workers, instanceType: m5.large, prefixDelegation: true, clusterDNS: 172.20.0.10}
pods:
  dataplane: amazon-vpc
services:
  cidrs: ["fd12:3456:789a::/108"]
