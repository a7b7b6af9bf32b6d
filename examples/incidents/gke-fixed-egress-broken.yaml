# A remote allows only Cloud NAT's address. Masqueraded pods take their node's public IP, which bypasses the NAT.
# https://github.com/terraform-google-modules/terraform-google-kubernetes-engine/issues/1203
# want: check 1
# want: pod -> internet delivered public-ip
# want: lab
apiVersion: plumbline/v1
name: gke-fixed-egress-broken
network:
  provider: gcp
  subnets:
    - {name: main, cidrs: [10.4.0.0/21], egress: nat-gateway}
nodes:
  - {name: workers, publicIP: true}
pods:
  dataplane: gke
  cidrs: [10.4.8.0/21]
expect:
  - {from: pod, to: internet, seenAs: nat-gateway}
