apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/24], egress: nat-gateway}
    - {name: b, cidrs: [10.0.1.0/24], egress: nat-gateway}
nodes:
  - {name: workers, sourceDestCheck: false}
pods: {cidrs: [10.244.0.0/16], routing: direct}
