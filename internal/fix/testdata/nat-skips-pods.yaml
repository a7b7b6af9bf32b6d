apiVersion: plumbline/v1
network:
  subnets:
    - {name: lan, cidrs: [10.0.0.0/24], egress: nat-gateway}
pods: {cidrs: [10.244.0.0/16], masquerade: false}
