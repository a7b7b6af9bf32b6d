package formats

import (
	"strings"
	"testing"
)

// awsNode has its first variable on line 10.
func awsNode(variables ...string) string {
	return `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: aws-node}
spec:
  template:
    spec:
      containers:
        - name: aws-node
          env:
          - {name: ` + strings.Join(variables, "}\n          - {name: ") + "}\n"
}

func TestReadAWSNode(t *testing.T) {
	const snat, exclude = "AWS_VPC_K8S_CNI_EXTERNALSNAT, ", "AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS, "
	readAll(t, []reading{
		{name: "defaults", files: list(publicVPC, awsNode("AWS_SECRET_ACCESS_KEY, value: hunter2", `ENABLE_V4_EGRESS, value: "true"`)),
			want: list("dataplane=amazon-vpc", "masq4=true;", "mtu=9001;", "pod internet ipv4: delivered public-ip", "!hunter2", "!warning")},
		{name: "external SNAT", files: list(publicVPC, awsNode(snat+`value: "true"`)), want: list("pod internet ipv4: dropped", "b:10:50: pods cannot reach the internet")},
		{name: "bad ranges are skipped", files: list(awsNode(exclude + `value: "192.168.1.1/16, nonsense,172.16.0.0/12"`)),
			want: list("except=[192.168.0.0/16 172.16.0.0/12]", "key-ignored a:10:56", `"`+" nonsense"+`"`)},
		{name: "a word that the CNI does not know", files: list(awsNode(snat + `value: "yes"`)), want: list("masq4=true;", "neither true nor false")},
		{name: "the wrong letter case", files: list(awsNode(`ENABLE_IPV6, value: "true"`)), want: list("families=[ipv4]", "write ENABLE_IPv6")},
		{name: "IPv6", files: list(awsNode(`ENABLE_IPv6, value: "true"`, `ENABLE_PREFIX_DELEGATION, value: "true"`, snat+`value: "false"`)),
			want: list("families=[ipv6] a:10", "prefixes=true a:11", "!no-effect", "!error")},
		{name: "a value from elsewhere", files: list(publicVPC, awsNode(snat+"valueFrom: {configMapKeyRef: {name: x, key: y}}")), want: list("masq4=unknown", "pod internet ipv4: unknown")},
		{name: "a patch", files: list(awsNode(snat+`value: "true"`, "POD_MTU, value: '1400'"), awsNode(snat+`value: "false"`)), want: list("masq4=true b:10", "mtu=1400 a:11")},
		{name: "policy", files: list(awsNode("A") + "        - {name: aws-eks-nodeagent, args: [--enable-network-policy=true]}\n"), want: list("policy=true a:11:44")},
		{name: "a template", files: list(awsNode(snat + `value: "${snat}"`)), refused: true, want: list("a:10:57", "unrendered template")},
		{name: "custom networking", files: list(awsNode(`AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG, value: "true"`)), want: list("until podSubnets gives them")},
	})
}

func TestRenderAWSNode(t *testing.T) {
	const pods = publicVPC + "pods:\n  dataplane: amazon-vpc\n  "
	variable := func(name, value string) string { return "name: " + name + "\n              value: " + value + "\n" }
	renderAll(t, []rendering{
		{"masquerade is written out", "aws-node", pods, list(variable("AWS_VPC_K8S_CNI_EXTERNALSNAT", `"false"`), "!nodeagent")},
		{"always is the complement", "aws-node", pods + "masquerade: {ipv4: false, always: 192.0.0.0/2}",
			list(variable("AWS_VPC_K8S_CNI_EXTERNALSNAT", `"false"`), variable("AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS", "0.0.0.0/1,128.0.0.0/2"))},
		{"link-local", "aws-node", pods + "masquerade: {linkLocal: false}", list(variable("AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS", "169.254.0.0/16"))},
		{"options come last, and the kubelet expands none", "aws-node", pods + "options: {TAG: $(CLUSTER_NAME) $$ $5}", list(variable("TAG", "$$(CLUSTER_NAME) $$$$ $5") + "      initContainers")},
		{"policy", "aws-node", pods + "networkPolicy: true", list("--enable-network-policy=true")},
		{"always within the VPC", "aws-node", pods + "masquerade: {always: 10.0.128.0/24}", list("refused:", "aws-node cannot express masquerade.always")},
		{"blocks", "aws-node", publicVPC + "pods: {cidrs: 10.244.0.0/16}", list("refused:", "cannot express addresses: node-blocks")},
	})
}
