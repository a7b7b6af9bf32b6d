# The only way out is a transit gateway that knows the nodes' range and not the pods'.
# The report doesn't give its SNAT setting; external SNAT is the one that fits its symptom.
# https://github.com/aws/amazon-vpc-cni-k8s/issues/1359
# want: check 1
# want: pod -> internet dropped
# want: node -> internet delivered peer
# want: lab
apiVersion: plumbline/v1
name: vpc-cni-unroutable-pods-broken
network:
  provider: aws
  cidrs: [192.168.7.0/24, 100.64.0.0/16]
  subnets:
    - {name: nodes, cidrs: [192.168.7.0/25], egress: "peer:transit"}
    - {name: pods, cidrs: [100.64.0.0/20], egress: none}
  peers:
    - {name: transit, cidrs: [192.168.128.0/17], subnets: [nodes], routesBack: [192.168.7.0/24]}
nodes:
  - {name: workers, instanceType: m5.large, subnets: [nodes], podSubnets: [pods]}
pods:
  dataplane: amazon-vpc
  options: {AWS_VPC_K8S_CNI_EXTERNALSNAT: "true"}
