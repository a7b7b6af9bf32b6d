apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com}
spec:
  cloudProvider: aws
  networkCIDR: 10.8.0.0/16
  networking:
    cilium: {ipam: eni, disableMasquerade: true}
  subnets:
    - {name: open, zone: eu-west-1a, type: Public, cidr: 10.8.0.0/20}
