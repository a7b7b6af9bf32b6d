package check

import "slices"

func doctorKinds() []Kind { return slices.Concat(pathKinds(), fileKinds(), upkeepKinds()) }

// pathKinds are the faults on a packet's way through the node.
func pathKinds() []Kind {
	return []Kind{
		{
			ForwardDropped, always, "A host firewall drops the pods' forwarded packets.",
			"A drop in any table is final, whatever another accepts. `doctor` follows a pod's packets through the forward chains of nftables, " +
				"iptables-nft, iptables-legacy and firewalld, and names the rule or policy that ends them.",
			"accept the pods' traffic in the chain that drops it; with firewalld, put their range in the trusted zone",
		},
		{
			ForwardingOff, always, "The node does not forward its pods' packets.",
			"Plugins switch forwarding on, and a later `sysctl --system` or a network manager can switch it off again, for the node or for one link.",
			"set the sysctl to 1, and correct the file in /etc/sysctl.d that sets it to 0",
		},
		{
			StrictRPFilter, "error on a path that pods use; else warning", "Strict reverse-path filtering drops packets that arrive by one link and would be answered by another.",
			"Tunnels, further ENIs and a second default route all make such paths. The kernel goes by the greater of the link's value and that of `all`.",
			"set the link's rp_filter to 2, which is loose",
		},
		{
			PortWithoutHairpin, never, "A pod on a bridge cannot reach itself through its mapped port or its Service.",
			"With bridge netfilter on, that connection must leave by the port that it came in on, which takes the port's hairpin flag. " +
				"A pod that nothing leads back to is not reported.",
			"set hairpinMode in the CNI file, or bridge_network_hairpin_mode on Nomad; for a running pod, run: bridge link set dev PORT hairpin on",
		},
		{
			BridgeNetfilterOff, always, "Pods on one bridge cannot reach each other through a Service or a mapped port.",
			"The reply crosses the bridge directly, where only bridge netfilter undoes the translation. " +
				"Ports whose connections are masqueraded work without it, and are not reported.",
			"load br_netfilter, and set net.bridge.bridge-nf-call-iptables and bridge-nf-call-ip6tables to 1",
		},
		{
			MasqueradeNoLink, never, "A masquerade rule names an interface that the node does not have.",
			"The rule never matches, so what it was written for leaves with its own address. Typically it says eth0, and the image calls the link ens5.",
			"name the node's real interface in whatever writes the rule, such as Cilium's egress-masquerade-interfaces, or remove the rule",
		},
		{
			NATOverridden, "error; warning where the spec leaves the source alone", "Another program's NAT rule gives pods a source that the spec does not.",
			"The first NAT chain to decide has the last word. Plumbline's runs at priority 90, ahead of iptables, but with masquerade off it decides nothing.",
			"remove the rule, or exempt the pods' range from it, or change pods.masquerade to say what is meant",
		},
		{
			MTUAbovePath, always, "Pods have a larger MTU than the node's way out carries.",
			"Small packets pass and large ones depend on path MTU discovery, so connections open and then hang. The path is the link " +
				"of the default route, and any tunnel that has routes, less its overhead.",
			"lower the pods' MTU and replace them, or raise the link's",
		},
		{
			BridgeCoversRange, never, "A bridge on the node takes addresses that belong elsewhere.",
			"Its subnet, often Docker's 172.17.0.0/16, wins over the route to a network, a peer, Services or other nodes' pods.",
			"give the bridge another range (for Docker: bip and default-address-pools), or remove it",
		},
	}
}

// fileKinds are the faults in what runtimes and the kubelet read.
func fileKinds() []Kind {
	return []Kind{
		{
			CNIFileHidden, "error if the hidden file is Plumbline's; else warning", "One CNI file wins over another.",
			"A Kubernetes runtime takes the first file by name, and Multus the first after its own. Nomad takes the first of each network name.",
			"move the file that is not meant out of the directory, and replace the pods that started with it",
		},
		{
			CNIFileRenamed, always, "A CNI file that is needed has a name that no runtime reads.",
			"Runtimes read only .conflist, .conf and .json. With cni-exclusive, Cilium renames all other files to .cilium_bak, Multus's included.",
			"stop what renames the file (for Cilium: cni.exclusive=false), and give it its name back",
		},
		{
			CNIFileMissing, always, "The node has a stored plan, and no CNI file leads to it.",
			"No new pod can start on the network.",
			"run `plumbline node up` again, or name the runtime's directory with --cni-conf-dir",
		},
		{
			CNIFileInvalid, always, "A CNI file that the runtime reads is malformed.",
			"A Kubernetes runtime then has no network, and Nomad does not start.",
			"correct the file, or move it out of the directory",
		},
		{
			PluginMissing, always, "A plugin that a network needs is not installed, or cannot be run.",
			"Runtimes find that out only once a pod is placed.",
			"install the plugin, or name the runtime's directories with --cni-bin-dir",
		},
		{
			KubeletDNS, always, "The kubelet gives pods another DNS address than discovery finds.",
			"A cache on the node, at a link-local address or one of the node's own, is not reported.",
			"correct the setting, or let `plumbline node up` write it; then restart the kubelet and replace the pods",
		},
		{
			KubeletNodeIP, "error if no link has the address; else warning", "The kubelet's node IP is not the one that discovery finds.",
			"Without --node-ip the kubelet goes by the default route, which a second interface may hold.",
			"correct --node-ip, or let `plumbline node up` write it, and restart the kubelet; if it is meant, give the pool's nodeIP in the spec",
		},
	}
}

// upkeepKinds are what runs out, is left over or drifts.
func upkeepKinds() []Kind {
	const whenFull = "warning from 90%; error when full"
	return []Kind{
		{
			LeaseDamaged, never, "A running pod's lease cannot be read, and nor can its copy.",
			"The pod keeps its addresses and rules. If the rules are lost too, its ports are not restored, and a restarted agent cannot tell which policies are its own.",
			"replace the pod, or have the runtime send CHECK for it",
		},
		{
			StaleLease, never, "An address is held for a pod that is gone.",
			"The runtime never sent DEL. Plumbline reclaims its own leases as further pods start; host-local never does.",
			"for Plumbline's, run `plumbline node up` again or start a pod; for host-local's, remove the file",
		},
		{
			StalePortMap, never, "A port is mapped to a pod that is gone.",
			"Connections to the port go nowhere. With the reference portmap, the old rule can also win over a new pod's.",
			"remove the rule; for Plumbline's own, run `plumbline node up` again or start a pod",
		},
		{
			PoolFull, whenFull, "The node is running out of addresses for pods.",
			"A pool that the agent can still grow is not reported.",
			"free stale leases, run fewer pods on this node, or give it a larger range",
		},
		{
			ConntrackFull, whenFull, "The connection tracking table is running out of room.",
			"When it is full, the kernel drops the first packets of new connections.",
			"raise net.netfilter.nf_conntrack_max, or with kube-proxy its conntrack.maxPerCore",
		},
		{
			KernelLacksFeature, always, "The kernel lacks something that Plumbline needs on this node.",
			"That is Linux 5.10, or an option that the network's settings call for. `doctor` reads the kernel's configuration and its list of modules.",
			"install the package that has the module, or boot a kernel that has the feature",
		},
		{
			KernelDrift, "error while pods run; else warning", "The kernel does not hold what the node's plans call for.",
			"Another program has removed or changed a chain, a set, a link or a route of Plumbline's, or the node has restarted and no pod has come since.",
			"run `plumbline node up` again, or the agent, which keeps the kernel in step; on a standalone network, start a pod",
		},
		{
			SpecDrift, never, "The node was set up from other settings than the spec has now.",
			"The position is that of the setting in the spec.",
			"run `plumbline node up` with this spec, or give it to the agent",
		},
		{
			NotInspected, "warning if something could not be read; else note", "`doctor` could not look at something, or could not judge it.",
			"The message says what, and why. A fault there would not have been found.",
			"run doctor as root on the node itself, and give it what the message names",
		},
	}
}
