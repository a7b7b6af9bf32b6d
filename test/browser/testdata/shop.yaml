apiVersion: plumbline/v1
name: shop
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: public-a, cidrs: [10.0.0.0/20], egress: internet-gateway}
    - {name: private-b, cidrs: [10.0.16.0/20], egress: nat-gateway}
  endpoints: [s3]
  peers:
    - {name: office, cidrs: [192.168.0.0/16], routesBack: [10.0.0.0/16]}
nodes:
  - {name: ingress, count: 2, instanceType: m5.large, subnets: [public-a]}
  - {name: workers, count: 6, instanceType: m5.large, subnets: [private-b]}
pods:
  addresses: aws-eni
  masquerade: false
