# Cilium is told to leave the other files alone.
# https://github.com/siderolabs/talos/issues/10468
# want: check 0
# want: pod -> pod delivered pod
# want: lab
apiVersion: plumbline/v1
name: cilium-multus-cured
network:
  subnets:
    - {name: lan, cidrs: [192.168.1.0/24], egress: nat-gateway}
pods:
  dataplane: cilium
  cidrs: [10.244.0.0/16]
  alongside: [multus]
  options: {cni-exclusive: "false"}
