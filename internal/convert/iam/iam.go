// Package iam renders the least IAM policy with which the agent allocates ENI addresses.
package iam

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/eni"
)

// A Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// A Statement allows actions on resources. Condition goes by operator, and then by key.
type Statement struct {
	Sid, Effect      string
	Action, Resource []string
	Condition        map[string]map[string]string `json:",omitempty"`
}

// Targets returns the target iam.
func Targets() []convert.Target {
	partition := "aws"
	return []convert.Target{{
		Name: "iam", Summary: "the least IAM policy with which the agent allocates ENI addresses",
		Options: []convert.Option{{Name: "partition", Usage: "the AWS `partition`, such as aws-cn or aws-us-gov", Value: &partition}},
		Render: func(_ *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
			policy, err := For(pools, partition)
			if err != nil {
				return nil, err
			}
			text, err := json.MarshalIndent(policy, "", "  ")
			return append(text, '\n'), err
		},
	}}
}

// needs is what the pools' agents do, between them.
type needs struct {
	reads, addresses, groups []string
	// onPrimary means that pods get addresses of the primary ENI, which has no tag of ours.
	onPrimary bool
}

func (n *needs) add(pool *cluster.Pool) {
	n.reads = append(n.reads, "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets")
	if !pool.ENIs.Count.Known() || !pool.ENIs.Addresses.Known() {
		n.reads = append(n.reads, "ec2:DescribeInstanceTypes")
	}
	if pool.Pods.Has(cluster.IPv4) {
		n.addresses = append(n.addresses, "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses")
	}
	if pool.Pods.Has(cluster.IPv6) {
		n.addresses = append(n.addresses, "ec2:AssignIpv6Addresses", "ec2:UnassignIpv6Addresses")
	}
	if n.groups = append(n.groups, pool.Allocation.SecurityGroups.Values()...); len(pool.Allocation.SecurityGroups.Items) == 0 {
		n.groups = append(n.groups, "*")
	}
	n.onPrimary = n.onPrimary || len(pool.PodSubnets.Items) == 0
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// For returns the policy for those of the pools whose agents allocate.
func For(pools []*cluster.Pool, partition string) (*Policy, error) {
	if valid, _ := regexp.MatchString(`^aws(-[a-z]+)*$`, partition); !valid {
		return nil, fmt.Errorf("--partition %q is not an AWS partition\n\twrite one like aws, aws-cn or aws-us-gov", partition)
	}
	var n needs
	for _, pool := range pools {
		if pool.Allocates() && pool.Pods.Dataplane.V.Profile().Ours {
			n.add(pool)
		}
	}
	if n.reads == nil {
		return nil, whyNone(pools[0])
	}
	arns := func(kind string, ids ...string) (all []string) {
		if slices.Contains(ids, "*") {
			ids = []string{"*"}
		}
		for _, id := range distinct(ids) {
			all = append(all, "arn:"+partition+":ec2:*:*:"+kind+"/"+id)
		}
		return all
	}
	enis, instances, groups := arns("network-interface", "*"), arns("instance", "*"), arns("security-group", n.groups...)
	tagged := func(where string) map[string]map[string]string {
		return map[string]map[string]string{"Null": {where + "/" + eni.InstanceTag: "false"}}
	}
	policy := &Policy{Version: "2012-10-17"}
	allow := func(sid string, condition map[string]map[string]string, resources []string, actions ...string) {
		policy.Statement = append(policy.Statement, Statement{sid, "Allow", distinct(actions), resources, condition})
	}
	const create, attach, detach, modify = "ec2:CreateNetworkInterface", "ec2:AttachNetworkInterface", "ec2:DetachNetworkInterface", "ec2:ModifyNetworkInterfaceAttribute"
	allow("Read", nil, []string{"*"}, n.reads...)
	allow("CreateTagged", tagged("aws:RequestTag"), enis, create)
	allow("CreateIn", nil, slices.Concat(arns("subnet", "*"), groups), create)
	allow("TagAtCreation", map[string]map[string]string{"StringEquals": {"ec2:CreateAction": "CreateNetworkInterface"}}, enis, "ec2:CreateTags")
	allow("ChangeTagged", tagged("aws:ResourceTag"), enis, attach, detach, modify, "ec2:DeleteNetworkInterface")
	// A call must be allowed on every resource that it names, so these two reach no further than ChangeTagged.
	allow("OnInstances", nil, instances, attach, detach, modify)
	allow("WithGroups", nil, groups, modify)
	if n.onPrimary {
		allow("Addresses", nil, enis, n.addresses...)
	} else {
		allow("Addresses", tagged("aws:ResourceTag"), enis, n.addresses...)
	}
	return policy, nil
}

func whyNone(pool *cluster.Pool) error {
	var problems cluster.Problems
	switch pods := &pool.Pods; {
	case !pods.Dataplane.V.Profile().Ours:
		problems.Addf(pods.Dataplane.Pos, "use that dataplane's own policy, or set pods.dataplane to plumbline", "the dataplane is %s, so the agent never calls EC2", pods.Dataplane.V)
	case pods.Addresses.V != cluster.AWSENI:
		problems.Addf(pods.Addresses.Pos, "it needs no policy, unless you set pods.addresses to aws-eni", "without aws-eni addresses, the agent never calls EC2")
	default:
		problems.Addf(pool.Allocation.Enabled.Pos, "it needs no policy, unless you turn allocation on", "allocation is off, so the agent never calls EC2")
	}
	return problems.Err()
}
