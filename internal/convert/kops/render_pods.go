package kops

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/cilium"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// podNetwork writes the ranges, and then the provider, so that its options end the Cluster.
func (w *writer) podNetwork(spec *convert.Map, pool *cluster.Pool) {
	p := &pool.Pods
	provider := map[cluster.Dataplane]func(*convert.Map, *cluster.Pool){
		cluster.Cilium: w.cilium, cluster.AmazonVPC: w.amazonVPC, cluster.Calico: w.calico, cluster.Flannel: w.flannel, cluster.Kubenet: w.kubenet,
	}[p.Dataplane.V]
	before := len(w.Problems)
	w.Refuse(provider == nil, p.Dataplane.Pos,
		"set pods.dataplane to cilium, amazon-vpc, calico, flannel or kubenet; for any other, write cni: {} in the manifest and install it yourself",
		"dataplane %s, which it does not install", p.Dataplane.V)
	w.Refuse(len(p.Families.Items) > 1, p.Families.Pos, "set pods.families to one", "pods with both families")
	w.Refuse(p.Addresses.Unknown || p.Addresses.V == cluster.NodeLocal, p.Addresses.Pos, "use node-blocks", "addresses: %s", convert.Shown(p.Addresses))
	w.Refuse(len(p.CIDRs.Items) > 1, p.CIDRs.Pos, "keep one", "several pod ranges")
	w.Refuse(len(p.Chain.Items) > 0 || p.Template.IsSet(), p.Chain.Pos.Or(p.Template.Pos), "remove it", "a chain or template of CNI plugins")
	if len(w.Problems) > before {
		return
	}
	if len(p.Alongside.Items) > 0 {
		w.note("kOps installs one CNI. Install those under pods.alongside yourself.")
	}
	if p.Has(cluster.IPv6) {
		w.ipv6Ranges(spec, pool)
	} else {
		w.ipv4Ranges(spec, p)
	}
	provider(spec, pool)
}

func (w *writer) ipv6Ranges(spec *convert.Map, pool *cluster.Pool) {
	p := &pool.Pods
	w.Refuse(p.Dataplane.V != cluster.Cilium && p.Dataplane.V != cluster.Calico, p.Families.Pos, "use cilium or calico", "IPv6 pods with dataplane %s", p.Dataplane.V)
	w.Refuse(p.Addresses.V != cluster.AWSENI || !pool.PrefixDelegation.V, p.Addresses.Pos, "on AWS, use addresses: aws-eni with prefixDelegation",
		"IPv6 pods whose addresses are not a prefix of their node's subnet")
	w.Refuse(p.Masquerade.IPv6.V || len(p.Masquerade.Always.Items) > 0, p.Masquerade.IPv6.Pos, "set pods.masquerade to false", "IPv6 masquerade")
	w.Refuse(p.HasIPv4Egress(), p.IPv4Egress.Pos, "give the subnets DNS64 and NAT64", "ipv4Egress")
	w.Refuse(len(pool.PodSubnets.Items) > 0, pool.PodSubnets.Pos, "remove podSubnets", "IPv6 pods in subnets of their own")
	spec.Set("nonMasqueradeCIDR", cluster.IPv6.Everything().String())
}

func (w *writer) ipv4Ranges(spec *convert.Map, p *cluster.Pods) {
	network := w.cluster.Network.CIDRs.Values()
	if p.Addresses.V == cluster.AWSENI {
		// Nothing uses the pod range then, but kOps may refuse one that overlaps a subnet.
		unused, _ := prefixes.Free(prefixes.Must(defaultNonMasquerade.String(), "172.16.0.0/12", "198.18.0.0/15"), w.cluster.OwnRanges(), 16)
		if !prefixes.Overlap(network, defaultNonMasquerade) {
			unused = defaultNonMasquerade
		}
		spec.Set("nonMasqueradeCIDR", unused.String())
		return
	}
	pods := p.CIDRs.Items[0]
	spared := pods.V
	if p.Dataplane.V == cluster.Flannel || p.Dataplane.V == cluster.Kubenet {
		spared = w.onlySpared(p)
	}
	w.Refuse(p.Addresses.V == cluster.NodeBlocks && prefixes.Overlap(network, spared), p.Masquerade.Except.Pos.Or(pods.Pos), "keep the pod range, and what is spared with it, outside network.cidrs",
		"%s as nonMasqueradeCIDR, which may not overlap the network", spared)
	spec.Set("nonMasqueradeCIDR", spared.String()).Set("podCIDR", pods.V.String())
	if size := p.BlockSize.IPv4; p.Dataplane.V == cluster.Calico {
		w.Refuse(size.V != 26, size.Pos, "leave blockSize out", "Calico blocks of /%d", size.V)
	} else if size.V != 24 {
		spec.At("kubeControllerManager").Set("nodeCIDRMaskSize", size.V)
	}
}

// onlySpared is for the providers that masquerade to everywhere but nonMasqueradeCIDR.
func (w *writer) onlySpared(p *cluster.Pods) netip.Prefix {
	m := &p.Masquerade
	w.mustMasquerade(p)
	spared := prefixes.Union(p.CIDRs.Values(), cluster.IPv4.Ranges(m.Except.Values()))
	w.Refuse(len(spared) > 1, m.Except.Pos, "list one range that holds the pods' own", "several ranges spared from masquerade with %s", p.Dataplane.V)
	w.note("This provider has no switch for masquerade: it is on, except towards nonMasqueradeCIDR.")
	return spared[0]
}

func (w *writer) mustMasquerade(p *cluster.Pods) {
	const remedy = "leave masquerade at its default, or use cilium or amazon-vpc"
	m := &p.Masquerade
	w.Refuse(!m.IPv4.V, m.IPv4.Pos, remedy, "%s without masquerade", p.Dataplane.V)
	w.Refuse(len(m.Always.Items) > 0, m.Always.Pos, remedy, "masquerade.always with %s", p.Dataplane.V)
	w.Refuse(!m.LinkLocal.V, m.LinkLocal.Pos, remedy, "masquerade.linkLocal with %s", p.Dataplane.V)
}

// plain refuses what none of the providers without settings of their own can take.
func (w *writer) plain(p *cluster.Pods, addresses ...cluster.AddressSource) {
	w.Refuse(!slices.Contains(addresses, p.Addresses.V), p.Addresses.Pos, "use "+string(addresses[0]), "addresses: %s with %s", p.Addresses.V, p.Dataplane.V)
	w.Refuse(p.MTU.V != 0 && p.Dataplane.V != cluster.Calico, p.MTU.Pos, "leave pods.mtu out", "an MTU for %s", p.Dataplane.V)
	w.Refuse(!p.Hairpin.V, p.Hairpin.Pos, "set hairpin to true", "pods without hairpin")
	w.Refuse(p.NetworkPolicy.V && p.Dataplane.V.Profile().NoPolicy, p.NetworkPolicy.Pos, "use cilium or calico", "NetworkPolicy with %s", p.Dataplane.V)
	for _, option := range p.Options {
		w.Refuse(true, option.Pos, "remove it", "options of %s", p.Dataplane.V)
	}
}

func (w *writer) kubenet(spec *convert.Map, pool *cluster.Pool) {
	p := &pool.Pods
	w.plain(p, cluster.NodeBlocks, cluster.GCPAlias)
	w.Refuse(p.Addresses.V == cluster.NodeBlocks && p.Routing.IPv4.V != cluster.Direct, p.Routing.IPv4.Pos, "use routing: direct", "a tunnel with kubenet")
	if p.Addresses.V == cluster.GCPAlias {
		spec.At("networking", gceAliases)
	} else {
		spec.At("networking", "kubenet")
	}
}

func (w *writer) flannel(spec *convert.Map, pool *cluster.Pool) {
	p := &pool.Pods
	w.plain(p, cluster.NodeBlocks)
	w.Refuse(p.Routing.IPv4.V != cluster.Tunnelled, p.Routing.IPv4.Pos, "use routing: tunnel", "flannel without a tunnel")
	w.Refuse(p.Tunnel.V != cluster.VXLAN, p.Tunnel.Pos, "use vxlan", "tunnel: %s with flannel", p.Tunnel.V)
	spec.At("networking", "flannel").Set("backend", "vxlan")
}

func (w *writer) calico(spec *convert.Map, pool *cluster.Pool) {
	p, out := &pool.Pods, spec.At("networking", "calico")
	if p.MTU.V != 0 {
		out.Set("mtu", p.MTU.V)
	}
	if p.Has(cluster.IPv6) {
		w.plain(p, cluster.AWSENI)
		out.Set("encapsulationMode", "none")
		return
	}
	w.plain(p, cluster.NodeBlocks)
	w.mustMasquerade(p)
	except := p.Masquerade.Except
	w.Refuse(len(prefixes.Subtract(except.Values(), p.CIDRs.Values())) > 0, except.Pos, "remove it, or use cilium or amazon-vpc", "masquerade.except with calico")
	w.note("kOps has no field for Calico's masquerade: it is on, except towards the pod range.")

	routing, tunnel := p.Routing.IPv4, p.Tunnel
	w.Refuse(routing.Unknown, routing.Pos, "use tunnel, cross-subnet or direct", "routing: unknown")
	w.Refuse(p.Tunnels() && (tunnel.V == cluster.Geneve || tunnel.V == cluster.WireGuard && routing.V != cluster.Tunnelled), tunnel.Pos,
		"use ipip or vxlan, or wireguard with routing: tunnel", "tunnel: %s with this routing of calico", tunnel.V)
	encapsulation := cluster.IPIP
	if tunnel.V == cluster.VXLAN {
		encapsulation = cluster.VXLAN
	}
	mode := map[cluster.Routing]string{cluster.Tunnelled: "Always", cluster.CrossSubnet: "CrossSubnet", cluster.Direct: "Never"}[routing.V]
	out.Set("encapsulationMode", string(encapsulation)).Set(string(encapsulation)+"Mode", mode)
	if p.Tunnels() && tunnel.V == cluster.WireGuard {
		out.Set("wireguardEnabled", true)
	}
	if w.on(cluster.AWS) {
		out.Set("awsSrcDstCheck", map[bool]string{true: "DoNothing", false: "Disable"}[pool.SourceDestCheck.V])
	}
}

func (w *writer) amazonVPC(spec *convert.Map, pool *cluster.Pool) {
	variables, problems := awsnode.Variables(target, w.cluster, pool)
	w.Problems = append(w.Problems, problems...)
	w.Refuse(pool.Pods.NetworkPolicy.V, pool.Pods.NetworkPolicy.Pos, "use cilium or calico", "NetworkPolicy with amazon-vpc")
	if len(pool.PodSubnets.Items) > 0 {
		w.note("Each zone needs an ENIConfig that names its pod subnet.")
	}
	env := []*convert.Map{}
	for _, v := range variables {
		if v.Value != "" || v.Option {
			env = append(env, new(convert.Map).Set("name", v.Key).Set("value", v.Value))
		}
	}
	spec.At("networking", amazonVPC).Set("env", env)
}

// The keys of cilium-config that have a field in kOps.
const (
	ipamKey        = "ipam"
	masqueradeKey  = "enable-ipv4-masquerade"
	bpfKey         = "enable-bpf-masquerade"
	nodePortKey    = "enable-node-port"
	replacementKey = "kube-proxy-replacement"
	exclusiveKey   = "cni-exclusive"
	directKey      = "auto-direct-node-routes"
)

func (w *writer) cilium(spec *convert.Map, pool *cluster.Pool) {
	p, keys := &pool.Pods, w.ciliumKeys(pool)
	on := func(key string) bool {
		value, _ := convert.SwitchWord(keys.Get(key))
		return value
	}
	w.Refuse(p.Addresses.V == cluster.GCPAlias, p.Addresses.Pos, "use node-blocks, or the dataplane kubenet", "alias addresses with cilium")
	nodePort := on(nodePortKey) || on(replacementKey)
	if nodePort {
		spec.At("kubeProxy").Set("enabled", false)
	}
	out := spec.At("networking", "cilium")
	if p.Addresses.V == cluster.AWSENI && !p.Has(cluster.IPv6) {
		out.Set("ipam", "eni")
		if !on(masqueradeKey) {
			w.note("ENI addresses without masquerade need kOps 1.36 or later.")
		}
	}
	out.Set("tunnel", map[bool]string{true: string(p.Tunnel.V), false: "disabled"}[p.Tunnels()])
	out.Set("disableMasquerade", !on(masqueradeKey)).Set("enableBPFMasquerade", on(bpfKey)).Set("enableNodePort", nodePort)
	if on(directKey) {
		out.Set("autoDirectNodeRoutes", true)
	}
	if keys.Get(exclusiveKey) != "" {
		out.Set("cniExclusive", on(exclusiveKey))
	}

	// kOps writes these itself, from the fields above, and the others with these values.
	derived := []string{
		ipamKey, masqueradeKey, bpfKey, nodePortKey, exclusiveKey, directKey, "enable-ipv4", "enable-ipv6", "routing-mode", "tunnel-protocol",
		"auto-create-cilium-node-resource", "enable-endpoint-routes",
	}
	for _, s := range keys {
		if s.Option || !slices.Contains(derived, s.Key) && s.Value != "false" && s.Value != "default" {
			out.At("extraConfig").Set(s.Key, s.Value)
			w.note("extraConfig needs kOps 1.36 or later; earlier ones drop it without a word.")
		}
	}
}

// ciliumKeys asks for the agent's keys as kOps likes them: the controller's blocks, and with ENIs, BPF masquerade.
func (w *writer) ciliumKeys(pool *cluster.Pool) convert.Settings {
	own, stated := *pool, func(key string) bool { return pool.Pods.Options[key].Origin == cluster.Written }
	p := &own.Pods
	p.Options = maps.Collect(maps.All(p.Options))
	switch m := p.Masquerade; {
	case p.Has(cluster.IPv6): // to the agent, the node's prefix is a block like any other
		p.Addresses.V, p.Routing = cluster.GCPAlias, cluster.Both(cluster.DefaultAt(cluster.Direct, p.Pos))
	case p.Addresses.V == cluster.NodeBlocks && !stated(ipamKey):
		p.Options[ipamKey] = cluster.At("kubernetes", p.Pos)
	case p.Addresses.V == cluster.AWSENI && (m.IPv4.V || len(m.Always.Items) > 0) && !slices.ContainsFunc(
		[]string{bpfKey, nodePortKey, replacementKey, "egress-masquerade-interfaces", "enable-masquerade-to-route-source"}, stated),
		p.Options[bpfKey].V == "true" && !stated(bpfKey):
		p.Options[bpfKey] = cluster.At("true", p.Pos)
	}
	config, problems := cilium.Configure(target, w.cluster, &own)
	w.Problems = append(w.Problems, problems...)
	w.Refuse(config.MasqAgent != nil, p.Masquerade.Pos.Or(p.Pos), "spare one range that holds the pods' own, or render cilium and install it yourself",
		"these exceptions to masquerade: they need Cilium's ip-masq-agent, whose file kOps does not mount")
	for i, s := range config.Keys {
		config.Keys[i].Option = stated(s.Key)
	}
	return config.Keys
}
