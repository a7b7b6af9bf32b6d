# The networking parts of a kOps manifest: Cilium with ENI addresses, and nodes in a public subnet.
# want: check 0
# want: pod -> internet delivered public-ip
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  cloudProvider: aws
  networkCIDR: 172.20.0.0/16
  kubeProxy:
    enabled: false
  networking:
    cilium:
      ipam: eni
      enableNodePort: true
  subnets:
    - name: eu-west-1a
      zone: eu-west-1a
      cidr: 172.20.32.0/19
      type: Public
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: nodes
spec:
  role: Node
  machineType: m5.large
  maxSize: 6
  subnets: [eu-west-1a]
