apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/24], egress: none}
    - {name: b, cidrs: [10.0.1.0/24], egress: none}
  peers:
    - {name: office, cidrs: [192.168.0.0/16], subnets: [a]}
pods: {cidrs: [10.244.0.0/16]}
expect:
  - {from: pod, to: "peer:office"}
  - {from: pod, to: "cloud:sts"}
