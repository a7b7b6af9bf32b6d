// Package awsnode reads and renders the DaemonSet of the Amazon VPC CNI.
package awsnode

import (
	"regexp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

// name is that of the target, the DaemonSet and its container.
const name = "aws-node"

// policyAgent is the container that enforces NetworkPolicy.
const policyAgent = "aws-eks-nodeagent"

// The variables that bear on flows.
const (
	externalSNAT     = "AWS_VPC_K8S_CNI_EXTERNALSNAT"
	excludedRanges   = "AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS"
	customNetworking = "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG"
	prefixDelegation = "ENABLE_PREFIX_DELEGATION"
	enableIPv4       = "ENABLE_IPv4"
	enableIPv6       = "ENABLE_IPv6"
	ipv4Egress       = "ENABLE_V4_EGRESS"
	ipv6Egress       = "ENABLE_V6_EGRESS"
	podENIs          = "ENABLE_POD_ENI"
	linkMTU          = "AWS_VPC_ENI_MTU"
	podMTU           = "POD_MTU"
)

func switches() []string {
	return []string{externalSNAT, customNetworking, prefixDelegation, enableIPv4, enableIPv6, ipv4Egress, ipv6Egress, podENIs}
}

func variables() []string { return append(switches(), excludedRanges, linkMTU, podMTU) }

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{Name: "the aws-node DaemonSet", IsDocument: recognize, Together: true, Read: read}}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{convert.PerPool(name, "a patch for the DaemonSet of the Amazon VPC CNI", render).Installing(cluster.AmazonVPC)}
}

// expansion matches what the kubelet rewrites in a variable's value: $$, and a reference to another variable.
var expansion = regexp.MustCompile(`\$\$|\$\([A-Z][A-Za-z0-9_]*\)`)

func escape(value string) string {
	return expansion.ReplaceAllStringFunc(value, func(match string) string { return strings.ReplaceAll(match, "$", "$$") })
}
