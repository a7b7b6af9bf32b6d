# The bridge plugin's ipMasq is one switch. IPv4 needs it, so routed, public IPv6 addresses are hidden too.
# https://github.com/containernetworking/plugins/issues/398
# want: check 1
# want: pod -> internet ipv6 delivered node
# want: lab
apiVersion: plumbline/v1
name: bridge-ipv6-masquerade-broken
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
  masquerade: {ipv4: true, ipv6: true}
expect:
  - {from: pod, to: internet, family: ipv6, seenAs: pod}
