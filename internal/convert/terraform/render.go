package terraform

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const gkeTarget = "gke"

// variables is a .tfvars file. Its encoder escapes what HCL would take for a template.
type variables struct{ *hclwrite.Body }

func (v variables) comment(line string) {
	v.AppendUnstructuredTokens(hclwrite.Tokens{{Type: hclsyntax.TokenComment, Bytes: []byte("# " + line + "\n")}})
}

func renderGKE(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
	limits := convert.Limits{Target: gkeTarget}
	for _, pool := range pools {
		refuseForGKE(&limits, c, pool)
	}
	if err := limits.Problems.Err(); err != nil {
		return nil, err
	}
	// A cluster has one of each of these variables, so its pools must come out alike.
	text, err := convert.PerPool(gkeTarget, "", clusterVariables).Render(c, pools)
	if err != nil {
		return nil, err
	}
	file := hclwrite.NewEmptyFile()
	v := variables{file.Body()}
	v.comment("Variables for terraform-google-modules/kubernetes-engine/google.")
	options := pools[0].Pods.Options
	set := func(name string, value cty.Value) {
		if _, overridden := options[name]; !overridden {
			v.SetAttributeValue(name, value)
		}
	}
	if c.Name.V != "" {
		set("name", cty.StringVal(c.Name.V))
	}
	if subnet := c.Subnet(pools[0].Subnets.Items[0].V); subnet.Name.Origin == cluster.Written && !slices.ContainsFunc(pools, func(p *cluster.Pool) bool {
		return !slices.Equal(p.Subnets.Values(), []string{subnet.Name.V})
	}) {
		set("subnetwork", cty.StringVal(subnet.Name.V))
	}
	if most := pools[0].MaxPods; slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return maxPods(p) != maxPods(pools[0]) }) {
		v.comment("The pools differ in maxPods: set max_pods_per_node in each entry of node_pools.")
	} else if most.Origin != cluster.Default || maxPods(pools[0]) != 110 {
		set("default_max_pods_per_node", cty.NumberIntVal(int64(maxPods(pools[0]))))
	}
	return slices.Concat(hclwrite.Format(file.Bytes()), text), nil
}

// maxPods is the number from which GKE derives the pool's block size.
func maxPods(pool *cluster.Pool) int {
	if size := pool.Pods.BlockSize.IPv4.V; pool.MaxPods.Origin == cluster.Default && size != 24 {
		return 1 << (31 - size)
	}
	return pool.MaxPods.V
}

func refuseForGKE(l *convert.Limits, c *cluster.Cluster, pool *cluster.Pool) {
	p := &pool.Pods
	l.Refuse(c.Orchestrator.V != cluster.Kubernetes, c.Orchestrator.Pos, "use another target", "the orchestrator %s", c.Orchestrator.V)
	l.Refuse(p.Addresses.V != cluster.GCPAlias, p.Addresses.Pos, "the module's clusters are VPC-native: set pods.addresses to gcp-alias", "addresses %s", convert.Shown(p.Addresses))
	l.Refuse(p.Families.Items[0].V != cluster.IPv4, p.Families.Pos, "use ipv4, or ipv4 and then ipv6", "pods whose primary family is IPv6")
	l.Refuse(p.Has(cluster.IPv6) && p.Masquerade.IPv6.V, p.Masquerade.IPv6.Pos, "set pods.masquerade.ipv6 to false", "IPv6 masquerade")
	for _, r := range p.Masquerade.Always.Items {
		l.Refuse(p.Has(cluster.IPv6) && r.V.Addr().Is6(), r.Pos, "remove it", "masquerade.always for the IPv6 range %s", r.V)
	}
	v2 := p.Has(cluster.IPv6) || p.Options["datapath_provider"].V == "ADVANCED_DATAPATH"
	l.Refuse(v2 && p.NetworkPolicy.V && !p.Options["network_policy"].IsSet(), p.NetworkPolicy.Pos,
		"add the option network_policy: false; Dataplane V2 enforces policy without it",
		"networkPolicy as network_policy, which GKE refuses beside Dataplane V2, and so with dual stack")
	l.Refuse(p.Hairpin.Known() && !p.Hairpin.V, p.Hairpin.Pos, "remove it", "hairpin off")
	l.Refuse(p.Link.V != cluster.Routed, p.Link.Pos, "remove it", "link %s", p.Link.V)
	l.Refuse(p.MTU.V != 0 && p.MTU.V != c.Network.MTU.V, p.MTU.Pos, "pods take the network's MTU: set network.mtu instead", "a pod MTU of %d", p.MTU.V)
	l.Refuse(len(p.Alongside.Items) > 0, p.Alongside.Pos, "remove it", "another CNI alongside")
	l.Refuse(len(p.Chain.Items) > 0, p.Chain.Pos, "remove it", "chained plugins")
	l.Refuse(p.Template.IsSet(), p.Template.Pos, "remove it", "a CNI template")
	l.Refuse(len(pool.ClusterDNS.Items) > 0 && !slices.Equal(pool.ClusterDNS.Values(), c.Services.DNS.Values()), pool.ClusterDNS.Pos, "GKE sets it: remove it", "clusterDNS")
	size, most := p.BlockSize.IPv4, maxPods(pool)
	l.Refuse(p.Addresses.V == cluster.GCPAlias && (most < 8 || most > 512), pool.MaxPods.Pos, "use 8 to 512 pods, in blocks from /28 to /22", "%d pods on a node", most)
	l.Refuse(size.Origin == cluster.Written && size.V != blockSizeFor(most), size.Pos, "GKE derives it from maxPods: remove one of the two",
		"blocks of /%d with %d pods, which get a /%d", size.V, most, blockSizeFor(most))
	for key, option := range p.Options {
		l.Refuse(p.TakesOption(key), option.Pos, "remove it, or use that dataplane's target", "option %q, which is %s's", key, p.Dataplane.V)
		l.Refuse(!hclsyntax.ValidIdentifier(key), option.Pos, "use the name of a variable of the module", "option %q", key)
	}
}

// clusterVariables writes what must hold for all pools. Masquerade and policy never touch each other's variables.
func clusterVariables(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	p := &pool.Pods
	agent, problems := ipmasq.For(gkeTarget, c, pool)
	spared := cluster.IPv4.Ranges(agent.NonMasqueradeCIDRs)
	limits := convert.Limits{Target: gkeTarget, Problems: problems}
	limits.Refuse(len(spared) > ipmasq.DefaultLimit, p.Masquerade.Always.Pos.Or(p.Masquerade.Except.Pos), "join ranges, or render ip-masq-agent, which can raise cidrLimit",
		"a list of %d ranges: the module cannot raise the agent's limit of %d", len(spared), ipmasq.DefaultLimit)
	if err := limits.Problems.Err(); err != nil {
		return nil, err
	}
	file := hclwrite.NewEmptyFile()
	v := variables{file.Body()}
	set := func(name string, value cty.Value) {
		if _, overridden := p.Options[name]; !overridden {
			v.SetAttributeValue(name, value)
		}
	}

	v.AppendNewline()
	dualStack := p.Has(cluster.IPv6)
	if dualStack {
		v.comment("Dual stack needs Dataplane V2, which always enforces policy. GKE refuses network_policy beside it.")
		set("stack_type", cty.StringVal("IPV4_IPV6"))
		set("datapath_provider", cty.StringVal("ADVANCED_DATAPATH"))
	}
	set("network_policy", cty.BoolVal(p.NetworkPolicy.V))

	v.AppendNewline()
	masquerades := !slices.Equal(spared, []netip.Prefix{cluster.IPv4.Everything()}) || p.Masquerade.IPv4.V
	inside := !slices.ContainsFunc(cluster.IPv4.Ranges(c.Nodes[0].Pods.CIDRs.Values()), func(r netip.Prefix) bool { return !prefixes.Covers(agentlessRange, r) })
	if masquerades && inside && (!p.NetworkPolicy.V || dualStack) {
		v.comment("The module writes only the ConfigMap, and GKE installs no ip-masq-agent in this cluster.")
		v.comment("Deploy the agent's DaemonSet, or GKE's default list stays in force.")
	}
	set("configure_ip_masq", cty.BoolVal(masquerades))
	set("disable_default_snat", cty.BoolVal(!masquerades))
	if masquerades {
		if len(spared) == 0 { // of an empty list, the module makes a file that the agent rejects
			spared = prefixes.Must("255.255.255.255/32")
		}
		var list []cty.Value
		for _, r := range spared {
			list = append(list, cty.StringVal(r.String()))
		}
		set("ip_masq_link_local", cty.BoolVal(agent.MasqLinkLocal))
		set("non_masquerade_cidrs", cty.ListVal(list))
	}

	if len(p.Options) > 0 {
		v.AppendNewline()
	}
	for _, key := range slices.Sorted(maps.Keys(p.Options)) {
		v.SetAttributeValue(key, cty.StringVal(p.Options[key].V)) // Terraform converts text to a switch or number
	}
	return hclwrite.Format(file.Bytes()), nil
}
