package terraform

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// The types that make up an EKS cluster.
const (
	eksCluster     = "aws_eks_cluster"
	eksNodeGroup   = "aws_eks_node_group"
	eksAddon       = "aws_eks_addon"
	launchTemplate = "aws_launch_template"
	scalingGroup   = "aws_autoscaling_group"
)

var eksTypes = []string{eksCluster, eksNodeGroup, eksAddon, launchTemplate, scalingGroup}

type eksReader struct {
	*awsNetwork
	cluster             *show.Resource
	clusters, templates *directory
	// family is empty if the plan does not tell.
	family cluster.Family
}

func (r *reader) readEKS(c *show.Resource) {
	e := &eksReader{awsNetwork: newAWS(r), cluster: c, clusters: r.directoryOf(eksCluster), templates: r.directoryOf(launchTemplate)}
	e.readAddresses()
	groups := slices.Concat(e.members(eksNodeGroup), e.scalingGroups())
	own := c.Get("vpc_config.subnet_ids")
	used := slices.Clone(own.Link(awsSubnet).Resources)
	for _, g := range groups {
		used = append(used, subnetIDs(g).Link(awsSubnet).Resources...)
	}
	vpc := c.Get("vpc_config.vpc_id").Link(awsVPC).One()
	if vpcs := r.All(awsVPC); vpc == nil && len(used) == 0 && len(vpcs) == 1 {
		vpc = vpcs[0]
		r.assume("The plan does not show the cluster's VPC; it is taken to be %s, the only one there is.", vpc)
	}
	if vpc == nil && len(used) == 0 {
		r.out.Network = cluster.Network{Pos: c.Pos(), Provider: cluster.At(cluster.AWS, c.Pos())}
	} else {
		e.describe(vpc, used, e.families())
	}

	names := uniqueNames(groups, "node_group_name", "node_group_name_prefix", "name", "name_prefix")
	for _, g := range groups {
		r.out.Nodes = append(r.out.Nodes, e.pool(g, names[g]))
	}
	if len(groups) == 0 {
		r.fallback.Nodes = []cluster.Pool{{Pos: c.Pos(), Subnets: e.subnetsAt(own, c)}}
		r.assume("Cluster %q has no node group in the plan; nodes are taken to stand in the cluster's subnets.", r.out.Name.V)
	}
	e.readControlPlane(own)
	e.readDataplane()
	r.coverSubnets()
}

func (e *eksReader) members(kind string) []*show.Resource {
	return e.ours(e.cluster, e.All(kind), func(m *show.Resource) *show.Resource { return e.clusters.find(m.Get("cluster_name"), m) })
}

// scalingGroups lists the self-managed nodes, which carry the cluster's tag.
func (e *eksReader) scalingGroups() []*show.Resource {
	want := "kubernetes.io/cluster/" + e.cluster.Get("name").Unguarded()
	return slices.DeleteFunc(e.All(scalingGroup), func(g *show.Resource) bool {
		return !g.Managed() || !slices.ContainsFunc(g.Get("tag").Items(), func(tag show.Attr) bool { return tag.Get("key").Unguarded() == want })
	})
}

func subnetIDs(group *show.Resource) show.Attr {
	if group.Type == scalingGroup {
		return group.Get("vpc_zone_identifier")
	}
	return group.Get("subnet_ids")
}

// families are those that the cluster's subnets must have.
func (e *eksReader) families() []cluster.Family {
	if e.family == cluster.IPv6 {
		return cluster.Families()
	}
	return []cluster.Family{cluster.IPv4}
}

func (e *eksReader) readAddresses() {
	config := e.cluster.Get("kubernetes_network_config")
	family := config.Get("ip_family")
	switch {
	case family.Untold():
		e.assume("The cluster's ip_family is not known until apply.")
		return
	case family.Is("ipv6"):
		e.family = cluster.IPv6
	default:
		e.family = cluster.IPv4
	}
	e.out.Pods.Families = cluster.ListOf(cluster.Source{Pos: family.Pos(), Origin: cluster.Default}, e.family)
	e.out.Services.CIDRs = field.ListOf(config.Get("service_" + string(e.family) + "_cidr").Prefix())
}

// subnetsAt names the subnets that a list of ids points at, or else a stand-in.
func (e *eksReader) subnetsAt(ids show.Attr, of *show.Resource) cluster.List[string] {
	link := ids.Link(awsSubnet)
	var list cluster.List[string]
	var first *cluster.Subnet
	certain := !link.Open && len(link.Resources) > 0
	for _, s := range link.Resources {
		i, ours := e.index[s]
		if !ours {
			certain = false
			break
		}
		subnet := &e.out.Network.Subnets[i]
		if first == nil {
			first = subnet
		}
		certain = certain && (!link.Choice || subnet.Egress.V == first.Egress.V && subnet.Egress6.V == first.Egress6.V)
		field.Add(&list, cluster.At(subnet.Name.V, ids.Pos()))
	}
	switch {
	case !certain:
		e.assume("The plan does not show which subnets %s uses; give its pool subnets in a spec.", of)
		return field.ListOf(e.standInSubnet(ids.Pos(), e.families()...))
	case link.Choice:
		e.assume("%s uses some of %d subnets that have the same way out; it is judged in all of them.", of, len(list.Items))
	}
	return list
}

func (e *eksReader) pool(g *show.Resource, name cluster.Value[string]) cluster.Pool {
	p := cluster.Pool{Pos: g.Pos(), Name: name, Subnets: e.subnetsAt(subnetIDs(g), g)}
	if p.Count = g.Get("scaling_config.max_size").Int(0, 1_000_000); g.Type == scalingGroup {
		p.Count = g.Get("max_size").Int(0, 1_000_000)
	}
	template, named := e.templateOf(g)
	hidden := named != (cluster.Pos{}) && (template == nil || template.Outside)
	if hidden {
		e.assume("The plan does not show the launch template of %s, so its user data, metadata options and public IP setting are not read.", g)
	}

	types := g.Get("instance_types").Items()
	for _, override := range g.Get("mixed_instances_policy.launch_template.override").Items() {
		types = append(types, override.Get("instance_type"))
	}
	switch own := template.Get("instance_type"); {
	case len(types) > 0:
		if p.InstanceType = types[0].Word(); len(types) > 1 && p.InstanceType.IsSet() {
			e.assume("Pool %q has several instance types; its capacity is that of %s, the first.", name.V, p.InstanceType.V)
		}
	case own.Given() || own.Untold():
		p.InstanceType = own.Word()
	case g.Type == eksNodeGroup && !hidden && !g.Get("instance_types").Untold():
		p.InstanceType = cluster.DefaultAt("t3.medium", g.Pos())
	}
	if e.family == cluster.IPv6 { // the only way in which the VPC CNI gives IPv6 addresses
		p.PrefixDelegation = cluster.DefaultAt(true, e.out.Pods.Families.Pos)
	}
	p.PublicIP = e.publicIP(g, template, name.V)
	if !hidden {
		p.MetadataHopLimit = hopLimit(g, template)
		e.readUserData(&p, g, template, len(types) > 1)
	} else if g.Type == scalingGroup || g.Get("ami_type").Is("CUSTOM") {
		p.ClusterDNS.Source = cluster.UnknownAt(named)
	}
	return p
}

// templateOf returns a group's launch template, and where it names one if it does.
func (e *eksReader) templateOf(g *show.Resource) (*show.Resource, cluster.Pos) {
	block, id, name := g.Get("launch_template"), "id", "name"
	if mixed := g.Get("mixed_instances_policy.launch_template.launch_template_specification"); mixed.Given() {
		block, id, name = mixed, "launch_template_id", "launch_template_name"
	}
	if !block.Given() && !block.Untold() {
		return nil, cluster.Pos{}
	}
	template := block.Get(id).Link(launchTemplate).One()
	if template == nil || template.Outside {
		template = e.templates.find(block.Get(name), g)
	}
	version, latest := block.Get("version").Int(1, 1<<30), template.Get("latest_version")
	if version.IsSet() && latest.Given() && latest.Int(1, 1<<30).V != version.V {
		return nil, version.Pos // the files hold only the latest version
	}
	return template, block.Pos()
}

// publicIP follows the launch template, and else those of the subnets in which a public address is of use.
func (e *eksReader) publicIP(g, template *show.Resource, pool string) cluster.Value[bool] {
	for _, nic := range template.Get("network_interfaces").Items() {
		if own := nic.Get("associate_public_ip_address").Bool(); own.IsSet() && nic.Get("device_index").Int(0, 100).V == 0 {
			return own
		}
	}
	var with, without cluster.Value[bool]
	for _, s := range subnetIDs(g).Link(awsSubnet).Resources {
		i, ours := e.index[s]
		if !ours || e.out.Network.Subnets[i].Egress.V.Kind != cluster.InternetGateway {
			continue
		}
		switch maps := s.Get("map_public_ip_on_launch"); {
		case maps.Untold() || s.Outside:
			e.assume("Nodes in subnet %q are taken to get a public IP.", e.out.Network.Subnets[i].Name.V)
		case maps.Is("true"):
			with = cluster.At(true, maps.Pos())
		default:
			without = cluster.At(false, maps.Pos())
		}
	}
	if !without.IsSet() {
		return cluster.Value[bool]{} // the model's own default, which leaves the nodes in private subnets without
	}
	if with.IsSet() {
		e.assume("Only some public subnets of pool %q give nodes a public IP; it is judged as if none did.", pool)
	}
	return without
}

func hopLimit(g, template *show.Resource) cluster.Value[int] {
	options := template.Get("metadata_options")
	limit := options.Get("http_put_response_hop_limit")
	switch image := g.Get("ami_type"); {
	case options.Get("http_endpoint").Is("disabled"): // closed to pods, as at 1
		return cluster.At(1, options.Get("http_endpoint").Pos())
	case limit.Int(1, 64).IsSet() || limit.Secret() || limit.Unknown() && limit.Configured():
		return limit.Int(1, 64)
	case template != nil && !hasImage(template):
		return cluster.DefaultAt(1, options.Pos())
	case template == nil && strings.HasPrefix(image.Unguarded(), "AL2023"):
		return cluster.DefaultAt(1, image.Pos())
	default: // the image decides
		return cluster.Value[int]{}
	}
}

func hasImage(template *show.Resource) bool {
	image := template.Get("image_id")
	return image.Given() || image.Untold()
}

func (e *eksReader) readUserData(p *cluster.Pool, g, template *show.Resource, severalTypes bool) {
	data := template.Get("user_data")
	around := eks.Around{
		VPC: e.out.Network.CIDRs.Values(), Services: e.out.Services.CIDRs.Values(), Family: e.family,
		Managed: g.Type == eksNodeGroup && !hasImage(template),
	}
	if !severalTypes {
		around.InstanceType = p.InstanceType.V
	}
	switch {
	case data.Given():
		// One token makes all of a script sensitive. What is taken from it is addresses and a number.
		node := eks.ReadUserData([]byte(data.Unguarded()), data.Pos(), around)
		p.ClusterDNS, p.MaxPods = node.ClusterDNS, node.MaxPods
		e.out.Remarks = append(e.out.Remarks, node.Remarks...)
		for _, text := range node.Assumptions {
			e.assume("%s", text)
		}
	case !data.Untold():
	case around.Managed:
		e.assume("The user data of %s is not known until apply; it is taken to leave the values that EKS adds as they are.", template)
	default:
		p.ClusterDNS.Source = cluster.UnknownAt(data.Pos())
	}
}

func (e *eksReader) readControlPlane(ids show.Attr) {
	home := &cluster.Subnet{}
	for _, s := range ids.Link(awsSubnet).Resources {
		if i, ours := e.index[s]; ours && len(home.CIDRs.Items) == 0 {
			home = &e.out.Network.Subnets[i]
		}
	}
	e.standInControlPlane(home, ids.Pos())
	if e.cluster.Get("vpc_config.endpoint_private_access").Is("false") {
		e.assume("The API endpoint has no private access, so nodes reach it over the internet: pod → control-plane holds only where pod → internet does.")
	}
}
