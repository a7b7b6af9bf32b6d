package check

import "github.com/plumbline-cni/plumbline/internal/cluster"

func capacityKinds() []Kind {
	return []Kind{
		{
			TooFewBlocks, always, "The pod ranges hold fewer blocks than there are nodes.",
			"A node without a block runs no pod. Blocks skip the service range, and pools that share a range add up. Only pools " +
				"with a `count` are counted.",
			"widen pods.cidrs, or make the blocks smaller with pods.blockSize",
		},
		{
			MaxPodsTooHigh, always, "The kubelet admits more pods than a node has addresses for.",
			"Two of `maxPods` are taken to be host-network pods. A block holds its size less three. ENIs hold `count` x " +
				"(`addresses` - 1), with one ENI fewer under `podSubnets`, and 16 times as many with prefixes. Calico claims further " +
				"blocks, so only its whole range limits a node.",
			"lower maxPods, or give nodes more addresses: wider blocks, a larger instance type or prefixDelegation",
		},
		{
			SubnetTooSmall, always, "A subnet cannot hold its nodes with one pod each.",
			"Counted are the nodes of pools with a `count`, their further interfaces, and with ENIs one pod address or prefix for " +
				"each. AWS reserves five addresses of a subnet, GCP four, and any other network three.",
			"use a wider subnet or more of them, or give ENI pods podSubnets of their own",
		},
		{
			AddressesMayRunOut, never, "Addresses run out before the nodes are full.",
			"Every node can start, but not all can run `maxPods` pods: a subnet is too small for the ENIs' addresses or prefixes, " +
				"or the pod range for Calico's further blocks. Spare addresses that a dataplane keeps warm, and other users of the " +
				"subnet, are not counted.",
			"widen the range, lower maxPods, or give ENI pods podSubnets of their own",
		},
		{
			RangeExhausted, ifNoPod, "A range has no room for even the few nodes that the checker places.",
			"The flows of the nodes that found no room are not checked. It is an error if the service range leaves no " +
				"block at all, or the ENIs hold no pod.",
			"use a wider range",
		},
	}
}

func settingKinds() []Kind {
	return []Kind{
		{
			PodsOverlapNodes, always, "Pod blocks overlap a subnet of the nodes.",
			"Blocks are taken from the bottom of `pods.cidrs`, one for each node. An overlap that they don't reach yet is a " +
				"`range-overlap`.",
			"move pods.cidrs to a range that no subnet uses",
		},
		{
			AliasOverlapsServices, always, "An alias range overlaps the service range.",
			"The cloud gives out the blocks, and does not skip the Services' addresses as Kubernetes does.",
			"give pods and Services separate secondary ranges",
		},
		{
			RangeOverlap, never, "Two ranges overlap, so a route to one can shadow the other.",
			"Compared are pod ranges, the service range, local bridges, interfaces, peers, the control plane and subnets. A service " +
				"range that blocks skip, a control plane inside a subnet, and stand-in ranges are not reported.",
			"move one of the two ranges, or narrow the wider one",
		},
		{
			MTUDoesNotFit, ifStated, "The pods' MTU does not fit the link.",
			"It exceeds the link's less the tunnel's overhead, or the link leaves less than the 1280 bytes that IPv6 needs. Small " +
				"packets pass, so health checks do. With the provider `other` and no MTU given, it is a warning.",
			"leave pods.mtu out so that it follows the link, or give the link's real MTU in network.mtu",
		},
		{
			DNS64WithoutNAT64, always, "DNS64 hands IPv6 pods addresses that nothing routes.",
			"Names with only an IPv4 address resolve into 64:ff9b::/96. Pods dial that, even if they have `ipv4Egress`.",
			"route 64:ff9b::/96 to a NAT gateway (nat64), or turn dns64 off",
		},
		{
			CNIConflict, always, "Two CNIs cannot share a node.",
			"These are two dataplanes, unless Cilium is chained with `cni-chaining-mode`; kubenet with any other CNI; and Multus " +
				"with a Cilium whose `cni-exclusive` is on, as it is by default.",
			"keep one dataplane; for further interfaces, use Multus beside one that allows it",
		},
		{
			PrefixesRequired, always, "The VPC CNI has no IPv6 addresses without prefixes.",
			"It takes them from a /80 of the node, which needs prefix delegation and a Nitro instance.",
			"set prefixDelegation to true, on a Nitro instance type",
		},
		{
			NodeIPUnpinned, never, "A node with several interfaces may report the wrong address.",
			"Unless it is given `--node-ip`, the kubelet may report any interface's address, and another after a restart.",
			"set nodeIP to primary (on kOps, cni.usesSecondaryIP does that)",
		},
		{
			FamiliesGuessed, never, "Nothing says which families the pods have.",
			"Neither the pods nor the Services have ranges, and the subnets have both families. The checker takes both; a node asks " +
				"the cluster.",
			"set pods.families or services.cidrs",
		},
		{
			GatewayUnusable, never, "No node or pod can use a subnet's gateway.",
			"Typically, nodes without a public IP stand in a subnet with an internet gateway. Subnets without nodes are not judged.",
			"give the nodes public IPs or a NAT that serves them, or declare {from: pod, to: internet, verdict: dropped}",
		},
		{
			PeerUnusable, never, "No node or pod can reach a peer.",
			"Their subnets have no route to it, it routes none of them back, or they share no family.",
			"check the peer's subnets and routesBack, or declare the flow to it dropped",
		},
		{
			EndpointUnusable, never, "No node or pod can use an endpoint.",
			"Typically, a gateway endpoint is routed only from subnets that hold none.",
			"add the nodes' subnets to the endpoint's, or remove it",
		},
		{
			OnlyNodesReach, never, "Nodes reach a destination that pods reach in no family.",
			"Typically, pods have only IPv6 and the destination only IPv4.",
			"turn on pods.ipv4Egress or NAT64, give pods the other family, or declare the flow dropped",
		},
		{
			NoEffect, never, "A written field means nothing here.",
			"It belongs to another provider, orchestrator, dataplane or source of addresses. A field that several pools inherit is " +
				"reported only if it means nothing to all of them.",
			"remove it, or change the setting that it depends on",
		},
	}
}

func ciliumKinds() []Kind {
	return []Kind{
		{
			ID(cluster.BPFMasqueradeIdle), ifStated, "BPF masquerade is on, and masquerade is off in both families.",
			"kOps turns BPF masquerade on for `ipam: eni`, so `disableMasquerade: true` alone leads here.",
			"set the option enable-bpf-masquerade to \"false\" (enableBPFMasquerade: false on kOps)",
		},
		{
			ID(cluster.NodePortMissing), never, "BPF masquerade is on without BPF NodePort.",
			"Cilium 1.19 lifts the requirement. On kOps, a bare `ipam: eni` leads here.",
			"set the option kube-proxy-replacement to \"true\" (on kOps, enableNodePort: true with kube-proxy off)",
		},
		{
			ID(cluster.BPFMasqueradeConflict), ifStated, "BPF masquerade is on with an option of iptables masquerade.",
			"Those are `egress-masquerade-interfaces` and `enable-masquerade-to-route-source`.",
			"remove that option and name the interfaces in devices, or turn BPF masquerade off",
		},
		{
			ID(cluster.MasqAgentWithoutBPF), ifStated, "The ip-masq-agent is on without BPF masquerade.",
			"It needs both masquerade and BPF masquerade.",
			"turn masquerade and the option enable-bpf-masquerade on, or enable-ip-masq-agent off",
		},
		{
			ID(cluster.MasqInterfacesMissing), never, "ENIs and iptables masquerade, with no interfaces named.",
			"Users report that recent agents panic. Older ones start and masquerade nothing. It is judged only if `enable-bpf-" +
				"masquerade` is stated, as it always is on kOps.",
			"set the option egress-masquerade-interfaces, for example to \"eth+ ens+\", or use BPF masquerade",
		},
		{
			ID(cluster.NativeRangeMissing), never, "Native routing and masquerade, with no native range.",
			"The Helm chart refuses this unless ENIs or the ip-masq-agent are in use. It is judged only if `routing-mode` or " +
				"`enable-bpf-masquerade` is stated.",
			"set the option ipv4-native-routing-cidr to the range in which pods' addresses are routed",
		},
		{
			ID(cluster.NativeRangeOutsideVPC), ifStated, "With ENIs, the native range is unrelated to the VPC.",
			"`ipv4-native-routing-cidr` must contain one of the VPC's ranges or lie in one.",
			"use a range of the VPC, or leave the option out",
		},
		{
			ID(cluster.PolicyUnenforceable), always, "Plumbline cannot enforce NetworkPolicy here.",
			"It does so on Kubernetes, with routed links. Elsewhere the agent and `node up` refuse the spec rather than leave pods open.",
			"use link: routed, or turn networkPolicy off",
		},
	}
}
