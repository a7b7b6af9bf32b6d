apiVersion: plumbline/v1
name: alias-dual-stack
network:
  provider: gcp
  subnets:
    - {name: nodes, cidrs: [10.0.0.0/24, "fd20:0:0:1::/64"], egress: nat-gateway}
pods:
  addresses: gcp-alias
  cidrs: [10.4.0.0/14, "fd20:0:0:1::/64"]
