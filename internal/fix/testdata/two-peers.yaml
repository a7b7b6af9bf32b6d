# The pool's own list replaces the cluster's, and must keep what it has.
apiVersion: plumbline/v1
network:
  provider: gcp
  subnets:
    - {name: main, cidrs: [10.128.0.0/20], egress: nat-gateway}
  peers:
    - {name: "a: b, [c]", cidrs: [192.168.1.0/24], routesBack: [10.128.0.0/20]}
    - {name: "null", cidrs: [192.168.2.0/24], routesBack: [10.128.0.0/20]}
    - {name: cured, cidrs: [192.168.3.0/24], routesBack: [10.128.0.0/20]}
nodes:
  - {name: workers, pods: {masquerade: {always: [192.168.3.0/24]}}}
pods: {dataplane: gke, cidrs: [10.4.0.0/14]}
