# The client sets bridge_network_hairpin_mode.
# https://github.com/hashicorp/nomad/issues/13352
# https://github.com/hashicorp/nomad/pull/13834
# https://github.com/hashicorp/nomad/pull/15961
# want: check 0
# want: pod -> self delivered
# want: lab
apiVersion: plumbline/v1
name: nomad-hairpin-cured
orchestrator: nomad
network:
  subnets:
    - {name: lan, cidrs: [192.168.10.0/24], egress: nat-gateway}
pods:
  dataplane: nomad-bridge
  hairpin: true
expect:
  - {from: pod, to: self}
