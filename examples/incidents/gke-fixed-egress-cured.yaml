# A pod that keeps its alias address has no public IP, so Cloud NAT translates it.
# https://github.com/terraform-google-modules/terraform-google-kubernetes-engine/issues/1203
# want: check 0
# want: pod -> internet delivered nat-gateway
# want: node -> internet delivered public-ip
# want: lab
apiVersion: plumbline/v1
name: gke-fixed-egress-cured
network:
  provider: gcp
  subnets:
    - {name: main, cidrs: [10.4.0.0/21], egress: nat-gateway}
nodes:
  - {name: workers, publicIP: true}
pods:
  dataplane: gke
  cidrs: [10.4.8.0/21]
  masquerade: {except: [0.0.0.0/0]}
expect:
  - {from: pod, to: internet, seenAs: nat-gateway}
