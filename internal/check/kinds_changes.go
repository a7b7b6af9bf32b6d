package check

const note = "note"

func changeKinds() []Kind {
	return []Kind{
		{
			FlowBroken, always, "A flow that was delivered is dropped after the change.",
			"Nothing expects the flow, so `check` passes, but something may have come to rely on it. Where `check` has a finding " +
				"for the flow, `diff` shows that one instead, as an error.",
			"undo the change, or, if the flow is closed on purpose, declare it in expect with verdict: dropped",
		},
		{
			FlowInDoubt, never, "A flow that was delivered depends, after the change, on what the files don't say.",
			"Where `check` has a finding for the flow, `diff` shows that one instead.",
			"state the fact that the message names",
		},
		{
			RolloutBreaksFlow, always, "A flow that both versions allow is dropped while old and new nodes run side by side.",
			"Typically they use different tunnels, or have no routes to each other's pod ranges, or the network changes under nodes that are still old.",
			"split the change into steps that each pass, or move to a new cluster, or accept the outage and change all nodes at once",
		},
		{
			RolloutMTUMismatch, always, "Old and new pods have different MTUs.",
			"A packet that fits the one is too large for the other. TCP agrees on the smaller size, but large datagrams are " +
				"lost unless fragmentation or path MTU discovery saves them.",
			"keep pods.mtu as it was, or replace all pods at once, or ignore this if pods send each other no large datagrams",
		},
		{
			RolloutChangesSource, never, "While old and new nodes run side by side, a flow has a source that it has in neither version.",
			"Typically, nodes masquerade towards pods in a range that they don't know. That defeats NetworkPolicy and lists of allowed sources.",
			"first add both versions' pod ranges to masquerade.except, on every node",
		},
		{
			RolloutUnknown, never, "What happens while old and new nodes run side by side cannot be told.",
			"A flow between them depends on what the files don't say, or the two versions cannot stand in one network.",
			"state the fact that the message names, or try the rollout on a cluster that can be spared",
		},
		{
			ReplaceNodes, note, "A change takes effect only as nodes are replaced.",
			"The setting is fixed when a node is launched or joins the cluster.",
			"drain and replace the nodes",
		},
		{
			ReplacePods, note, "A change takes effect only as pods are replaced.",
			"The setting is fixed when a pod starts. The nodes can stay.",
			"drain each node in turn, or restart its pods",
		},
		{
			LabDisagrees, always, "In the lab, real packets did not do as predicted.",
			"Unless something was changed in the lab's shell, the model or the dataplane has a fault.",
			"report it, with the files and the output of lab -o json",
		},
	}
}
