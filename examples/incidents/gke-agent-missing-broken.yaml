# The ConfigMap was written and no agent ran to read it, so GKE's default list stayed in force.
# The report names no destination; a peer that routes only the nodes shows the effect.
# https://github.com/terraform-google-modules/terraform-google-kubernetes-engine/issues/1682
# want: check 1
# want: pod -> peer:office dropped
# want: lab
apiVersion: plumbline/v1
name: gke-agent-missing-broken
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
