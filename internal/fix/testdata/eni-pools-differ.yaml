# One pool is public, with a name that YAML would read as a number. Its option overrules the field.
apiVersion: plumbline/v1
network:
  provider: aws
  cidrs: [10.0.0.0/16]
  subnets:
    - {name: public, zone: a, cidrs: [10.0.0.0/20], egress: internet-gateway}
    - {name: "no", zone: a, cidrs: [10.0.16.0/20], egress: nat-gateway}
nodes:
  - name: "010"
    subnets: [public]
    instanceType: m5.large
    pods: {options: {AWS_VPC_K8S_CNI_EXTERNALSNAT: "true"}}
  - {name: inner, subnets: ["no"], instanceType: m5.large}
pods: {dataplane: amazon-vpc}
