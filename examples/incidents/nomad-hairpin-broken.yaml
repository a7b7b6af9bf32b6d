# A clustered task, such as Loki, dials every member at its mapped port, and times out on its own.
# https://github.com/hashicorp/nomad/issues/13352
# https://github.com/hashicorp/nomad/pull/13834
# want: check 1
# want: pod -> self dropped
# want: pod -> hostport delivered node
# want: lab
apiVersion: plumbline/v1
name: nomad-hairpin-broken
orchestrator: nomad
network:
  subnets:
    - {name: lan, cidrs: [192.168.10.0/24], egress: nat-gateway}
pods:
  dataplane: nomad-bridge
expect:
  - {from: pod, to: self}
