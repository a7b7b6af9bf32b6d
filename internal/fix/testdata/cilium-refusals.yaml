apiVersion: plumbline/v1
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}
pods: {dataplane: cilium, addresses: aws-eni}
nodes:
  - {name: a, pods: {options: {enable-bpf-masquerade: true, enable-node-port: true, egress-masquerade-interfaces: eth0}}}
  - {name: b, pods: {options: {enable-bpf-masquerade: false}}}
  - {name: c, pods: {options: {enable-ip-masq-agent: true}}}
  - {name: d, pods: {options: {ipv4-native-routing-cidr: 172.16.0.0/16}}}
  - {name: e, pods: {options: {enable-bpf-masquerade: true}}}
