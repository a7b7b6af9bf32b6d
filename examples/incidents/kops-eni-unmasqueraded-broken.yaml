# kOps's test cluster stood in public subnets. Without masquerade, packets left and nothing came back, STS included.
# https://github.com/kubernetes/kops/pull/14694
# https://github.com/kubernetes/kops/issues/18427
# https://github.com/kubernetes/kops/pull/18432
# want: check 1
# want: pod -> internet dropped
# want: pod -> cloud:sts dropped
# want: node -> internet delivered public-ip
# want: lab
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com}
spec:
  cloudProvider: aws
  networkCIDR: 172.20.0.0/16
  networking:
    cilium: {ipam: eni, disableMasquerade: true, enableBPFMasquerade: false}
  subnets:
    - {name: a, zone: us-east-1a, type: Public, cidr: 172.20.32.0/19}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec: {role: Node, machineType: m5.large, maxSize: 4, subnets: [a]}
