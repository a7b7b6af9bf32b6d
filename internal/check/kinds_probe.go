package check

func probeKinds() []Kind {
	return []Kind{
		{
			ProbeNotAttached, "error; warning if only the second pod fails", "The node's CNI did not attach a pod of the probe.",
			"The message has the plugin's own words. A full pool ends here, and so does a CNI that looks each pod up in Kubernetes.",
			"do as the plugin says; if it looks for the pod in Kubernetes, name a Pod that never runs with --as-pod",
		},
		{
			ProbeFlowFailed, "error; warning if a NetworkPolicy could mean it", "A real connection within the node failed.",
			"That is between a pod and its node or its neighbor, directly or through a mapped port. Doctor's other findings may name the culprit.",
			"mend what the other findings name; else look at the node's firewall and routes",
		},
		{
			ProbeHairpinFailed, "error if hairpin is meant to be on; else warning", "A pod did not reach itself through its mapped port.",
			"It is not reported if hairpin is off on purpose: in the spec, in the node's plan, or in the CNI file's entry for plumbline-cni.",
			"switch hairpin on, or say in the spec that it is off",
		},
		{
			ProbeAddressFailed, always, "A pod could not connect to an address that was named with --to.",
			"The message tells refused from timed out and unreachable, and says whether the node itself connects.",
			"if the node connects, masquerade that destination or give it a route back to the pods; else check the server and the way to it",
		},
		{
			ProbeLeftBehind, never, "A plugin failed to delete a pod of the probe.",
			"The pod's namespace is gone, and the plugin may still hold its address or rules. The next probe tries once more.",
			"mend the plugin that failed, and remove whatever it still holds for that container",
		},
	}
}
