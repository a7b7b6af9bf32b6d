apiVersion: plumbline/v1
name: depot
network:
  subnets:
    - {name: rack-a, cidrs: [10.0.1.0/24], egress: nat-gateway}
    - {name: rack-b, cidrs: [10.0.2.0/24], egress: nat-gateway}
  peers: [{name: office, cidrs: [192.168.0.0/16]}]
nodes: [{name: workers, count: 4}]
pods:
  cidrs: [10.244.0.0/16]
services: {cidrs: [10.96.0.0/16]}
