# Nobody expects the internet to reach the mapped ports, but it does, and a NAT gateway would end that.
apiVersion: plumbline/v1
orchestrator: nomad
network:
  provider: aws
  subnets:
    - {name: public, cidrs: [10.0.0.0/20], egress: internet-gateway}
expect:
  - {from: pod, to: internet, seenAs: nat-gateway}
