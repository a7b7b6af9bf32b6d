# The bridge has an IPv6 range too.
# https://github.com/hashicorp/nomad/issues/14101
# https://github.com/hashicorp/nomad/issues/13824
# want: check 0
# want: pod -> internet ipv6 delivered node
# want: lab
apiVersion: plumbline/v1
name: nomad-ipv6-cured
orchestrator: nomad
network:
  subnets:
    - {name: lan, cidrs: [192.168.10.0/24, "2a01:4f8:10:1::/64"], egress: nat-gateway, egress6: internet-gateway}
pods:
  dataplane: nomad-bridge
  cidrs: [172.26.64.0/20, "fd00:a110:c8::/80"]
expect:
  - {from: pod, to: internet, family: ipv6}
