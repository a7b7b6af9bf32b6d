apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  cloudProvider: aws
  kubernetesVersion: v1.35.0
  networkCIDR: 10.8.0.0/16
  additionalNetworkCIDRs: [10.9.0.0/16]
  nonMasqueradeCIDR: 100.64.0.0/10
  kubelet: {maxPods: 20}
  masterKubelet: {maxPods: 10}
  networking:
    cilium:
      ipam: eni
      disableMasquerade: true
  subnets:
    - {name: open, zone: eu-west-1a, type: Public, cidr: 10.8.0.0/20}
    - {name: closed, zone: eu-west-1a, type: Private, cidr: 10.8.16.0/20}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Master
  machineType: m5.large
  associatePublicIp: true
  subnets: [closed]
---
apiVersion: kops/v1alpha2
kind: InstanceGroup
metadata:
  name: web
spec:
  role: Node
  machineType: m5.xlarge
  maxSize: 12
  associatePublicIp: false
  instanceMetadata: {httpPutResponseHopLimit: 3}
  subnets: [open]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: jump
spec:
  role: Bastion
  subnets: [open]
