# The kubelet is told the tenth address of the real range.
# https://github.com/awslabs/amazon-eks-ami/issues/636
# https://github.com/awslabs/amazon-eks-ami/issues/2263
# want: check 0
# want: pod -> dns delivered pod
# want: lab
apiVersion: plumbline/v1
name: eks-service-range-dns-cured
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: private, cidrs: [10.0.0.0/20], egress: nat-gateway}
nodes:
  - {name: workers, instanceType: m5.large, clusterDNS: 192.168.0.10}
pods:
  dataplane: amazon-vpc
services:
  cidrs: [192.168.0.0/16]
