# With the agent running, only the two listed ranges are spared.
# https://github.com/terraform-google-modules/terraform-google-kubernetes-engine/issues/1682
# want: check 0
# want: pod -> peer:office delivered node
# want: pod -> pod delivered pod
# want: lab
apiVersion: plumbline/v1
name: gke-agent-missing-cured
network:
  provider: gcp
  subnets:
    - {name: main, cidrs: [10.4.0.0/21], egress: nat-gateway}
  peers:
    - {name: office, cidrs: [10.20.0.0/16], routesBack: [10.4.0.0/21]}
nodes:
  - {name: workers}
pods:
  dataplane: gke
  cidrs: [10.4.8.0/21]
  masquerade: {except: [10.4.8.0/21, 10.4.16.0/21]}
