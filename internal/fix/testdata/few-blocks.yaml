# The range cannot be widened without leaving private address space.
apiVersion: plumbline/v1
network:
  subnets:
    - {name: lan, cidrs: [10.0.0.0/20], egress: nat-gateway}
nodes:
  - {name: workers, count: 300}
pods: {cidrs: [192.168.0.0/16]}
