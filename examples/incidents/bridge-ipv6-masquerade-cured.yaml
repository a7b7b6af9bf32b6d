# A switch for each family.
# https://github.com/containernetworking/plugins/issues/398
# want: check 0
# want: pod -> internet ipv6 delivered pod
# want: pod -> internet ipv4 delivered nat-gateway
# want: lab
apiVersion: plumbline/v1
name: bridge-ipv6-masquerade-cured
orchestrator: nomad
network:
  routesPods: {ipv6: true}
  subnets:
    - {name: lan, cidrs: [192.168.10.0/24, "2a01:4f8:10:1::/64"], egress: nat-gateway, egress6: internet-gateway}
pods:
  cidrs: [172.26.64.0/20, "2a01:4f8:20::/56"]
  addresses: node-blocks
  routing: direct
  link: bridge
  masquerade: {ipv4: true, ipv6: false}
expect:
  - {from: pod, to: internet, family: ipv6, seenAs: pod}
