apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/24], egress: nat-gateway}
nodes:
  - {name: workers, metadataHopLimit: 1}
pods: {cidrs: [10.244.0.0/16]}
expect:
  - {from: pod, to: metadata}
