package check

import "github.com/plumbline-cni/plumbline/internal/cluster"

func remarkKinds() []Kind {
	return []Kind{
		{
			ID(cluster.KeyIgnored), never, "The file's own tool drops a key without a word.",
			"The key is misspelt, or belongs to another version of the format. Plumbline drops it too, so the flows are those that you will get.",
			"use the spelling that the message names",
		},
		{
			ID(cluster.ConfigUnread), never, "Nothing will read a configuration.",
			"For example, an ip-masq-agent ConfigMap in a GKE cluster that runs no agent. The flows are predicted without it.",
			"run the agent that reads it, or remove it",
		},
		{
			ID(cluster.ConfigUndeliverable), never, "A configuration has to pass through an API server that is private.",
			"Terraform can create it only from inside the network, or from one that is routed to the control plane.",
			"apply from inside the network, or put the settings in the nodes' user data",
		},
		{
			ID(cluster.ClusterUnchecked), never, "A file holds several clusters or networks, and only one is checked.",
			"One run judges one cluster. Unless a spec names another, that is the first.",
			"run once for each, beside a spec whose `name` is that of the cluster or network",
		},
		{
			ID(cluster.LiveDiffers), never, "A file states one thing, and the live VPC shows another.",
			"With `--aws` the files still win, since they may describe a change to come. The flows are those of the files.",
			"mend the file or the VPC, or take the value out to have the live one judged",
		},
		{
			ID(cluster.RouteDead), never, "A live route of the cluster's subnets leads nowhere.",
			"It is a blackhole, or its gateway is gone, detached, or has no way out itself. Nodes lose the destination too, so no expected flow may show it.",
			"point the route at a target that works, or delete it",
		},
		{
			ID(cluster.NodeWontJoin), "warning; error if bootstrap.sh is certain to stop", "A node's user data lacks a value without which its bootstrap stops.",
			"A managed node group may add the value. Where nothing does, the node never joins.",
			"give the value that the message names",
		},
		{
			ID(cluster.PolicyInvalid), always, "A NetworkPolicy is not valid.",
			"The API server would refuse it, or drop a key. It is taken to close the pods that it selects, and its whole namespace if its selector is what is wrong. The other policies hold as they are.",
			"mend the value that the message names",
		},
	}
}
