# A host route in the main table, as DHCP gives for the metadata service, must
# not pull the pods of a secondary ENI out of the primary one.
# want: pod -> metadata delivered pod
# want: lab
apiVersion: plumbline/v1
network:
  provider: aws
  subnets:
    - {name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}
pods: {addresses: aws-eni, masquerade: false}
