# Masquerade would cure the internet, and hide pods from the peer.
apiVersion: plumbline/v1
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: public, cidrs: [10.0.0.0/20], egress: internet-gateway}
  peers:
    - {name: office, cidrs: [192.168.0.0/16]}
nodes:
  - {name: workers, instanceType: m5.large}
pods: {addresses: aws-eni, masquerade: false}
expect:
  - {from: pod, to: "peer:office", seenAs: pod}
