# The kubelet is given the primary address.
# https://github.com/kubernetes/kops/issues/4218
# https://github.com/kubernetes/cloud-provider-aws/issues/890
# want: check 0
# want: node -> node delivered node
# want: lab
apiVersion: plumbline/v1
name: node-ip-secondary-eni-cured
network:
  provider: aws
  cidrs: [10.103.0.0/16]
  subnets:
    - {name: private, cidrs: [10.103.20.0/22], egress: nat-gateway}
nodes:
  - {name: workers, instanceType: m5.large, nodeIP: primary}
pods:
  dataplane: amazon-vpc
