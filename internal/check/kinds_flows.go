package check

import "github.com/plumbline-cni/plumbline/internal/reach"

func brokenFlowKinds() []Kind {
	return []Kind{
		{
			ID(reach.AsymmetricPath), always, "A packet leaves by an interface that doesn't own its address.",
			"The cloud drops it, or the reply comes from an address that the sender never dialled. With Cilium, ENIs and " +
				"masquerade, this hits pods on secondary ENIs that answer clients outside the VPC, so it looks intermittent.",
			"make replies leave by the interface that the request came in on: turn masquerade off, or except that network from it",
		},
		{
			ID(reach.HairpinOff), ifDeclared, "A pod cannot reach itself through its own mapped port.",
			"Clustered programs that dial every member by its advertised address, their own included, hang on that one.",
			"set pods.hairpin to true, or declare {from: pod, to: self, verdict: dropped}",
		},
		{
			ID(reach.InboundClosed), always, "The subnet lets connections out, and none in.",
			"A NAT gateway, an egress-only gateway and a peer that is the way out pass only connections opened from inside.",
			"route the subnet through an internet gateway, or reach it through a load balancer",
		},
		{
			ID(reach.IsolatedInterface), always, "Traffic between nodes uses an interface that they don't share.",
			"An interface with a bare `cidr` is not reachable from other nodes, so it cannot carry the node IP or a tunnel.",
			"keep nodeIP on an interface that stands in a subnet",
		},
		{
			ID(reach.MetadataClosed), always, "Pods cannot reach the metadata service.",
			"It answers only addresses that the cloud assigned to the node. On AWS, a hop limit of 1 ends its answer on the node.",
			"raise metadataHopLimit to 2, and masquerade towards link-local addresses",
		},
		{
			ID(reach.NATSkipsSource), always, "The subnet's NAT does not translate the sender's address.",
			"The source is not in `natSources`. Typically, pods keep their own addresses and the NAT serves only the nodes' range.",
			"add the range to the subnet's natSources, or turn masquerade on",
		},
		{
			ID(reach.NoAddress), always, "One end has no address in the flow's family.",
			"The pods, the node's subnet or the destination lack the family.",
			"give both ends an address in that family, or name the family that the flow uses",
		},
		{
			ID(reach.NoPodRoute), always, "The fabric has no route to the nodes' pod blocks.",
			"An untunnelled packet for a pod needs one, unless it is sent by a node on the same link. GCP has no shared link. A " +
				"managed control plane that cannot reach pods, and so cannot call webhooks, is a warning unless the flow is declared.",
			"route the pod blocks in the fabric (network.routesPods), or set pods.routing to tunnel",
		},
		{
			ID(reach.NoPublicAddress), always, "The internet cannot answer the sender's address.",
			"On a cloud, an IPv4 internet gateway serves only a node's primary address, and only if it has a public IP. Pods that " +
				"keep their own address there lose the internet, and every cloud service that has no endpoint.",
			"masquerade behind nodes that have public addresses, or route the subnet through a NAT gateway",
		},
		{
			ID(reach.NoReturnRoute), always, "Replies cannot get back to the pod.",
			"The pod keeps its own address, and the fabric has no route to its block.",
			"turn masquerade on, or route the pod blocks in the fabric (network.routesPods)",
		},
		{
			ID(reach.NoRoute), always, "Nothing routes the destination.",
			"The subnet has no way out in that family, or no route to that peer or service.",
			"add the route or an endpoint, or declare the flow dropped",
		},
		{
			ID(reach.NodeLocalAddresses), always, "A pod's address means nothing on another node.",
			"With `node-local` addresses every node has the same range.",
			"reach such pods through mapped ports, or use addresses: node-blocks",
		},
		{
			ID(reach.PeerCannotAnswer), always, "A peer has no route to the address that it sees.",
			"The address is not in the peer's `routesBack`. Typically, the peer routes the nodes' subnets and the dataplane spares " +
				"private destinations from masquerade.",
			"masquerade towards the peer (masquerade.always), or have it route the range (routesBack)",
		},
		{
			ID(reach.ShadowedRoute), always, "An overlapping range takes the packet elsewhere.",
			"A pod range, a local bridge or the network's own range covers the destination, and its route wins.",
			"move one of the overlapping ranges",
		},
		{
			ID(reach.SourceDestCheck), always, "The cloud drops packets that carry pods' addresses.",
			"The source/destination check passes only addresses that the cloud assigned to the interface. Pod blocks meet it " +
				"wherever they are neither tunnelled nor masqueraded, as within a subnet with `cross-subnet`.",
			"set sourceDestCheck to false, or keep pods' addresses off the fabric with a tunnel and masquerade",
		},
		{
			ID(reach.TunnelMismatch), always, "One pool sends through a tunnel that another doesn't have.",
			"The pools differ in routing, encapsulation or port.",
			"give the pools the same dataplane, routing and tunnel",
		},
		{
			ID(reach.WrongDNS), always, "Pods are told to ask an address where no DNS answers.",
			"`clusterDNS` is none of `services.dns` and `nodeLocalDNS`, or is in a family that the pods lack.",
			"leave clusterDNS out so that it is discovered, or set it to the DNS Service's address",
		},
		{
			UnexpectedSource, always, "The far end sees another source than the one declared.",
			"The flow is delivered, but not as the `seenAs` of its entry in `expect`. Allow lists and audit logs there see the " +
				"other address.",
			"change what is masqueraded, or the expectation's seenAs",
		},
		{
			UnexpectedVerdict, always, "A flow does not end as declared.",
			"Typically, a flow that is declared `dropped` is delivered.",
			"change the network, or the expectation's verdict",
		},
	}
}

func unknownFlowKinds() []Kind {
	return []Kind{
		{
			ID(reach.DataplaneUnknown), never, "Nothing says what the dataplane does with the packet.",
			"With the dataplane `other`, addresses, routing, hairpin and masquerade are unknown unless they are stated.",
			"state it under pods, in a spec beside this file",
		},
		{
			ID(reach.DNSUnknown), never, "Nothing says whether `clusterDNS` is right.",
			"The kubelet's address is given, and the Services' are not.",
			"give services.cidrs or services.dns",
		},
		{
			ID(reach.EgressUnknown), never, "Nothing says where a subnet's default route leads, or which subnets have a route to a peer or endpoint.",
			"A kOps manifest does not tell this of an existing subnet, or of one behind a transit gateway or NAT instance.",
			"give the subnet's egress or egress6, or the subnets of the peer or endpoint",
		},
		{
			ID(reach.FabricUnknown), never, "Nothing says whether the fabric carries the packet.",
			"The provider's rules are unknown, or the destination is in the cluster's own ranges and nothing in the spec has it.",
			"give network.routesPods and the pool's sourceDestCheck, or name the destination as a peer",
		},
		{
			ID(reach.InterfaceUnknown), never, "The packet leaves by an interface that leads out of the spec.",
			"What lies beyond an interface with a bare `cidr` is unknown.",
			"put the interface in a subnet, or leave the default route on the primary one",
		},
		{
			ID(reach.NATSourcesUnknown), never, "Nothing says which sources a NAT serves.",
			"Cloud NAT, for one, can be set to serve the nodes' range and not the alias ranges.",
			"give the subnet's natSources",
		},
		{
			ID(reach.NoSuchFlow), never, "The cluster has no such flow.",
			"An entry of `expect` needs more nodes than the pools have, or names a Service or DNS on Nomad.",
			"remove the expectation, or give the pools the nodes for it",
		},
		{
			ID(reach.PeerRoutesUnknown), never, "Nothing says whether a peer routes the address that it sees.",
			"Without `routesBack`, a peer is taken to route the nodes' subnets, and any other range is unknown.",
			"list all that the peer routes in its routesBack",
		},
	}
}
