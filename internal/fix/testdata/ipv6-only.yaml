apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/20, "2600:1f14::/64"], egress: nat-gateway, egress6: egress-only, dns64: true}
  peers:
    - {name: office, cidrs: [192.168.0.0/16]}
nodes:
  - {name: workers, instanceType: m5.large}
pods: {dataplane: amazon-vpc, families: [ipv6], ipv4Egress: false}
