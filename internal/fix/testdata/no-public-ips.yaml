apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/24], egress: internet-gateway}
nodes:
  - {name: workers, publicIP: false}
pods: {cidrs: [10.244.0.0/16]}
expect:
  - {from: pod, to: internet}
