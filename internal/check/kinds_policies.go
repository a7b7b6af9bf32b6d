package check

import "github.com/plumbline-cni/plumbline/internal/reach"

func policyKinds() []Kind {
	return []Kind{
		{
			ID(reach.PolicyDenies), always, "A NetworkPolicy drops a flow that the spec expects.",
			"A policy selects the workload in that direction, and no rule of any policy that does so allows the other end on that port.",
			"add a rule for the flow, at the end that the message names",
		},
		{
			ID(reach.PolicyBlocksDNS), "error; warning if the policy selects no workload in the files", "A NetworkPolicy cuts a workload off from the cluster's DNS.",
			"An egress policy closes all that it doesn't allow. A rule must name the DNS pods, and not their Service's address; with a node-local cache, it must name that cache's address.",
			"allow UDP and TCP port 53 to the pods labelled k8s-app=kube-dns in kube-system, or declare the workload's flow to `dns` dropped",
		},
		{
			ID(reach.PolicySourceMasqueraded), ifDeclared, "An ingress rule names a sender whose address is masqueraded on the way.",
			"The receiver's node sees another node's address, which neither the ipBlock nor a selector matches.",
			"spare the destination from masquerade, or set the Service's externalTrafficPolicy to Local; allowing the nodes' range lets in all that they masquerade",
		},
		{
			PolicyNamesService, never, "An egress rule's ipBlock holds only Services' addresses.",
			"A node turns such an address into a pod's before any policy sees the packet.",
			"select the Service's pods; for the API server, name its own addresses",
		},
		{
			PolicyUnenforced, never, "There are NetworkPolicies, and nothing enforces them.",
			"The API server takes a policy whether or not the dataplane reads it. The flows are predicted without them.",
			"set pods.networkPolicy to true, with a dataplane that enforces policy",
		},
	}
}
