apiVersion: plumbline/v1
network:
  provider: other
  subnets:
    - {name: a, cidrs: [10.0.0.0/24], egress: nat-gateway, natSources: unknown}
    - {name: b, cidrs: [10.0.1.0/24], egress: none}
pods: {cidrs: [10.244.0.0/16], routing: direct}
