# The list of what to masquerade that those reports ask for.
# https://github.com/kubernetes-sigs/ip-masq-agent/issues/9
# https://github.com/kubernetes-sigs/ip-masq-agent/issues/198
# https://github.com/kubernetes-sigs/ip-masq-agent/pull/206
# want: check 0
# want: pod -> peer:strict delivered node
# want: pod -> peer:open delivered pod
# want: lab
apiVersion: plumbline/v1
name: masquerade-one-range-cured
network:
  provider: gcp
  subnets:
    - {name: main, cidrs: [10.4.0.0/21], egress: nat-gateway}
  peers:
    - {name: strict, cidrs: [10.8.0.0/16], routesBack: [10.4.0.0/21]}
    - {name: open, cidrs: [10.9.0.0/16], routesBack: [10.4.0.0/16]}
nodes:
  - {name: workers}
pods:
  dataplane: gke
  cidrs: [10.4.8.0/21]
  masquerade: {except: [0.0.0.0/0], always: [10.8.0.0/16]}
expect:
  - {from: pod, to: "peer:open", seenAs: pod}
