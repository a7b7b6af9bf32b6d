# By default Cilium renames every other CNI's file, so Multus is never called and logs nothing.
# https://github.com/siderolabs/talos/issues/10468
# want: check 1
apiVersion: plumbline/v1
name: cilium-multus-broken
network:
  subnets:
    - {name: lan, cidrs: [192.168.1.0/24], egress: nat-gateway}
pods:
  dataplane: cilium
  cidrs: [10.244.0.0/16]
  alongside: [multus]
