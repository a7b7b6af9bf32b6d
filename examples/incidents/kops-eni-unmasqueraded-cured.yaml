# Behind a NAT gateway the same settings work, though kOps 1.26 to 1.35 refuse them.
# https://github.com/kubernetes/kops/pull/14694
# https://github.com/kubernetes/kops/issues/18427
# https://github.com/kubernetes/kops/pull/18432
# want: check 0
# want: pod -> internet delivered nat-gateway
# want: pod -> cloud:sts delivered nat-gateway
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
    - {name: a, zone: us-east-1a, type: Private, cidr: 172.20.32.0/19}
    - {name: utility-a, zone: us-east-1a, type: Utility, cidr: 172.20.0.0/22}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec: {role: Node, machineType: m5.large, maxSize: 4, subnets: [a]}
