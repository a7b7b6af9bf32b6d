# The cluster has a service range of its own, and the bootstrap script guessed the DNS address from the VPC's.
# https://github.com/awslabs/amazon-eks-ami/issues/636
# https://github.com/awslabs/amazon-eks-ami/issues/2263
# want: check 1
# want: pod -> dns dropped
# want: pod -> service delivered pod
# want: lab
apiVersion: plumbline/v1
name: eks-service-range-dns-broken
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: private, cidrs: [10.0.0.0/20], egress: nat-gateway}
nodes:
  - {name: workers, instanceType: m5.large, clusterDNS: 172.20.0.10}
pods:
  dataplane: amazon-vpc
services:
  cidrs: [192.168.0.0/16]
