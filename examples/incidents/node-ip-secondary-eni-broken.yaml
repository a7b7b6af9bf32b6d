# Without --node-ip, a node may register an address that the CNI added, and logs and exec time out.
# It strikes at random, so it is a warning.
# https://github.com/kubernetes/kops/issues/4218
# https://github.com/kubernetes/cloud-provider-aws/issues/890
# want: check 0 warning
apiVersion: plumbline/v1
name: node-ip-secondary-eni-broken
network:
  provider: aws
  cidrs: [10.103.0.0/16]
  subnets:
    - {name: private, cidrs: [10.103.20.0/22], egress: nat-gateway}
nodes:
  - {name: workers, instanceType: m5.large, nodeIP: unpinned}
pods:
  dataplane: amazon-vpc
