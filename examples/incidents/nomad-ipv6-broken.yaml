# The clients have IPv6, and the built-in bridge gave tasks none.
# https://github.com/hashicorp/nomad/issues/14101
# https://github.com/hashicorp/nomad/issues/13824
# want: check 1
# want: pod -> internet ipv6 dropped
# want: node -> internet ipv6 delivered node
# want: lab
apiVersion: plumbline/v1
name: nomad-ipv6-broken
orchestrator: nomad
network:
  subnets:
    - {name: lan, cidrs: [192.168.10.0/24, "2a01:4f8:10:1::/64"], egress: nat-gateway, egress6: internet-gateway}
pods:
  dataplane: nomad-bridge
expect:
  - {from: pod, to: internet, family: ipv6}
