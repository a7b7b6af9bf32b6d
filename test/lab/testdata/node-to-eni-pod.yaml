# A node reaches its own ENI pods from its address, not from their link-local gateway.
# want: node -> neighbor ipv4 delivered node
# want: node -> neighbor ipv6 delivered node
# want: lab
apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/20, "2001:db8:1:1::/64"], egress: nat-gateway, egress6: egress-only}
pods: {addresses: aws-eni, families: [ipv4, ipv6]}
