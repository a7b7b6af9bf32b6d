# On GCP a public IP wins over Cloud NAT only in the subnet of the interface that has it.
# want: internet -> node dropped
# want: lab
apiVersion: plumbline/v1
network:
  provider: gcp
  subnets:
    - {name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}
    - {name: storage, cidrs: [10.0.64.0/24], egress: nat-gateway}
nodes:
  - name: workers
    subnets: [a]
    publicIP: true
    sourceDestCheck: false
    interfaces: [{name: eth1, subnet: storage, defaultRoute: true}]
pods: {addresses: gcp-alias, cidrs: [10.244.0.0/16]}
