package terraform

import (
	"slices"
	"strconv"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// readDataplane finds what networks the pods: the VPC CNI, unless the plan replaces it.
func (e *eksReader) readDataplane() {
	addons := slices.DeleteFunc(e.All(eksAddon), func(a *show.Resource) bool { return !a.Get("addon_name").Is("vpc-cni") })
	addons = e.ours(e.cluster, addons, func(a *show.Resource) *show.Resource { return e.clusters.find(a.Get("cluster_name"), a) })
	dataplane := cluster.DefaultAt(cluster.AmazonVPC, e.cluster.Pos())
	bootstraps := e.cluster.Get("bootstrap_self_managed_addons")
	charts := slices.DeleteFunc(e.All(helmRelease), func(r *show.Resource) bool {
		return !r.Get("chart").Is("cilium") && !r.Get("chart").Is("tigera-operator")
	})
	switch {
	case len(addons) > 0:
		dataplane.Pos = addons[0].Pos()
		e.readAddon(addons[0].Get("configuration_values"))
	case e.cluster.Get("compute_config.enabled").Is("true"):
		e.assume("EKS Auto Mode is judged as the VPC CNI with its defaults; NodeClass objects are not read.")
	case bootstraps.Is("false"):
		dataplane = cluster.DefaultAt(cluster.OtherDataplane, bootstraps.Pos())
	case len(charts) > 0:
		dataplane = cluster.DefaultAt(cluster.OtherDataplane, charts[0].Pos())
	default:
		e.assume("The plan has no vpc-cni add-on; aws-node is taken to have its default settings unless another file gives them.")
	}
	if len(charts) > 0 {
		e.assume("The values of %s are not read; give them as a file of their own.", charts[0])
	}
	e.fallback.Pods.Dataplane = dataplane
}

// readAddon takes the settings that decide flows out of the add-on's configuration. Any other may be a secret.
func (e *eksReader) readAddon(values show.Attr) {
	if !values.Given() && !values.Untold() {
		return
	}
	at, pods := values.Pos(), &e.out.Pods
	roots, problems := document.Parse("", []byte(values.Unguarded()))
	if values.Untold() || problems != nil || len(roots) != 1 || roots[0].Kind != document.Mapping {
		// It lies beneath the other files, so that one which has the settings wins.
		e.fallback.Pods.Masquerade.IPv4 = field.Unknown[bool](at)
		e.assume("The vpc-cni add-on's configuration at %s cannot be read, is sensitive or is not known until apply.", at)
		return
	}
	config := field.Root(roots[0], &problems)
	env := config.Key("env")
	flag := func(f field.Field) cluster.Value[bool] { return moved(f.Bool(), at) }

	variables := map[string]cluster.Value[string]{}
	for _, entry := range env.Entries() {
		variables[entry.Key] = cluster.At(entry.Value.Text, at)
	}
	variables["ENABLE_IPv6"] = cluster.DefaultAt(strconv.FormatBool(e.family == cluster.IPv6), at) // EKS sets it
	cni := awsnode.Describe(variables, at)
	if len(cni.Remarks) > 0 { // theirs quote the value
		e.remark(cluster.KeyIgnored, at, "the VPC CNI passes over a misspelt variable or a value that it cannot parse in the add-on's env")
	}
	for _, text := range cni.Assumptions {
		e.assume("%s", text)
	}
	pods.Masquerade, pods.MTU, pods.IPv4Egress = cni.Pods.Masquerade, cni.Pods.MTU, cni.Pods.IPv4Egress
	pods.NetworkPolicy = flag(config.Key("enableNetworkPolicy"))
	var every cluster.Pool
	if delegates := cni.Nodes[0].PrefixDelegation; delegates.Origin == cluster.Written {
		every.PrefixDelegation = delegates
	}
	if flag(env.Key("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG")).V {
		every.PodSubnets = e.podSubnets(config.Get("eniConfig.subnets"), at)
	}
	if every.PrefixDelegation.IsSet() || every.PodSubnets.IsSet() {
		every.Pos = at
		e.out.Nodes = append(e.out.Nodes, every)
	}
}

// moved gives a value from inside a string the position of that string.
func moved[T any](v cluster.Value[T], at cluster.Pos) cluster.Value[T] {
	if !v.IsSet() {
		return v
	}
	return cluster.At(v.V, at)
}

// podSubnets returns the subnets of custom networking, or a stand-in unless each node's zone is seen to have one.
func (e *eksReader) podSubnets(byZone field.Field, at cluster.Pos) cluster.List[string] {
	var list cluster.List[string]
	zones := map[string]bool{}
	subnets := e.out.Network.Subnets
	for _, entry := range byZone.Entries() {
		if i := slices.IndexFunc(e.subnets, func(s *show.Resource) bool { return s.Get("id").Given() && s.Get("id").Is(entry.Value.TextOf("id")) }); i >= 0 {
			zones[subnets[i].Zone.V] = true
			field.AddNew(&list, cluster.At(subnets[i].Name.V, at))
		}
	}
	served := map[string]bool{}
	for i := range subnets {
		served[subnets[i].Name.V] = zones[subnets[i].Zone.V] || subnets[i].Zone.V == ""
	}
	lacks := func(p cluster.Pool) bool {
		return slices.ContainsFunc(p.Subnets.Items, func(name cluster.Value[string]) bool { return !served[name.V] })
	}
	if list.IsSet() && !slices.ContainsFunc(slices.Concat(e.out.Nodes, e.fallback.Nodes), lacks) {
		return list
	}
	e.assume("Custom networking is on, and the plan does not show the pods' subnet in every zone; give podSubnets in a spec.")
	return field.ListOf(e.standInSubnet(at, e.families()...))
}
