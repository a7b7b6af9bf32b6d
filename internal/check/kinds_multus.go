package check

func multusKinds() []Kind {
	return []Kind{
		{
			AnnotationInvalid, always, "Multus would refuse a pod's networks annotation.",
			"The API server takes any text there, so the pod is created and then never starts. The annotation is neither a list of names nor the JSON that Multus reads, " +
				"names one interface twice, has two gateways in one family, or asks a network of `plumbline-cni` for an address outside its ranges.",
			"mend the value that the message names",
		},
		{
			AttachmentInvalid, "error; warning if no workload asks for the network", "The configuration in a NetworkAttachmentDefinition cannot work.",
			"It is not JSON, names no plugin, has a range that is not one, or has a setting that `plumbline-cni` refuses.",
			"mend the value that the message names",
		},
		{
			AttachmentOverlap, "error if it covers pods or Services, or cannot work; else warning", "A range of a further network collides with another.",
			"A pod sends all of an interface's range through that interface, whatever else has those addresses. A network may lie in the nodes' own subnet if it hands out " +
				"only a part of it, and two may share a range if they hand out different parts and no pod has both.",
			"give the network a range of its own, or narrow the part that it hands out",
		},
		{
			DefaultRouteMoves, never, "A further network takes a pod's default route.",
			"The annotation asks for that, or the network's configuration has a default route. Flows are predicted for the cluster's network, which then carries only what has a route of its own.",
			"route only the ranges that the network is for; if the move is meant, add the finding to `ignore`",
		},
		{
			MultusMissing, never, "A pod asks for further networks, and the spec has no Multus.",
			"Nothing else reads the annotation, so the pod starts with one interface and no error.",
			"run Multus, and add `multus` to `pods.alongside`",
		},
		{
			NetworkMissing, "error; warning if the files define no network at all", "A pod asks for a network that no file defines.",
			"A name without a namespace is looked for in the pod's own. The pod stays in ContainerCreating.",
			"correct the name, or give the NetworkAttachmentDefinition beside the workload",
		},
	}
}
