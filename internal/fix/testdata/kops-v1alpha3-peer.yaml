apiVersion: kops.k8s.io/v1alpha3
kind: Cluster
metadata: {name: shop.example.com}
spec:
  cloudProvider: {aws: {}}
  kubeProxy: {enabled: false}
  networking:
    networkCIDR: 10.8.0.0/16
    cilium: {ipam: eni, enableNodePort: true}
    subnets:
      - {name: closed, zone: eu-west-1a, type: Private, cidr: 10.8.0.0/20}
---
apiVersion: plumbline/v1
network:
  peers:
    - {name: office, cidrs: [192.168.0.0/16]}
expect:
  - {from: pod, to: "peer:office", seenAs: pod}
