package kops

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

const clusterLabel = apiGroup + "/cluster"

// readGroups makes a pool of each InstanceGroup that holds Kubernetes nodes.
func (m *manifest) readGroups(groups []resource) {
	named := map[string]cluster.Pos{}
	for _, root := range groups {
		name := root.Get("metadata.name")
		if !m.owns(root.Field) || !m.claimName(named, name, groupKind) {
			continue
		}
		m.auditSpelling(root, groupKeys())
		spec := root.Get("spec")
		if strings.EqualFold(spec.Get("role").Word().V, "Bastion") {
			continue
		}
		pool := m.pool(spec)
		pool.Pos, pool.Name = name.Pos, name.Word()
		pool.Count = size(spec)
		pool.PublicIP = m.publicIP(root.either(spec, "associatePublicIp", "associatePublicIP").Bool(), pool.Subnets)
		m.out.Nodes = append(m.out.Nodes, pool)
	}
	if len(m.out.Nodes) == 0 {
		m.assume("The manifest has no InstanceGroup with nodes; they are taken to stand where kOps would put a group by default.")
		absent := m.spec
		absent.Node = nil
		m.out.Nodes = []cluster.Pool{m.pool(absent)}
	}
}

// readGroupsAlone takes the pools, and leaves all that the Cluster would tell to the other files, or unknown.
func (m *manifest) readGroupsAlone(groups []resource) {
	first := groups[0]
	m.version, m.spec = first.version, first.Field
	m.spec.Node = nil
	m.out.Pos = first.Pos
	if labels := first.Get("metadata.labels"); labels.Given() {
		if owner := labels.Key(clusterLabel).Word(); owner.IsSet() {
			m.out.Name = owner
		}
	}
	m.fallback.Pods.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, first.Pos)
	m.fallback.Pods.CIDRs.Source = cluster.UnknownAt(first.Pos)
	m.assume(`The InstanceGroups at %s come without their Cluster, which tells the network and the dataplane; "kops get all -o yaml" prints both.`, first.Pos)
	m.readGroups(groups)
}

// owns refuses a group that is labelled as another cluster's.
func (m *manifest) owns(root field.Field) bool {
	labels := root.Get("metadata.labels")
	if !labels.Given() {
		return true
	}
	owner := labels.Node.TextOf(clusterLabel)
	if owner == "" || !m.out.Name.IsSet() || strings.EqualFold(owner, m.out.Name.V) {
		return true
	}
	label, _ := labels.Node.Field(clusterLabel)
	m.problems.Addf(label.Value.Pos, "give the files of one cluster at a time",
		"the InstanceGroup belongs to cluster %s, not %q", document.Quote(owner), m.out.Name.V)
	return false
}

func isControlPlane(spec field.Field) bool {
	role := strings.ToLower(spec.Get("role").Word().V)
	return role == "master" || role == "controlplane"
}

func (m *manifest) pool(spec field.Field) cluster.Pool {
	pool := m.everyPool
	pool.Pos = spec.Pos
	pool.Subnets = m.groupSubnets(spec.Get("subnets"))

	// A group's kubelet settings lie over the control plane's, and those over the cluster's.
	kubelet := func(key string) field.Field {
		f := spec.Get("kubelet").Get(key)
		if isControlPlane(spec) {
			f = f.Or(m.either(m.spec, "masterKubelet", "controlPlaneKubelet").Get(key))
		}
		return f.Or(m.spec.Get("kubelet").Get(key))
	}
	pool.MaxPods = kubelet("maxPods").Int()
	if dns := kubelet("clusterDNS").Addr(); dns.IsSet() {
		pool.ClusterDNS = field.ListOf(dns)
	}

	// Without the Cluster, a machine type of AWS's tells the cloud.
	_, _, listed := cluster.ENILimitsOf(firstType(spec.Get("machineType").Word().V))
	if m.on(cluster.AWS) || !m.Given() && listed {
		hopLimit := spec.Get("instanceMetadata.httpPutResponseHopLimit")
		pool.MetadataHopLimit = field.OrDefault(hopLimit.Int(), 1, hopLimit.Pos)
		pool.InstanceType = m.instanceType(spec)
	}
	return pool
}

func (m *manifest) instanceType(spec field.Field) cluster.Value[string] {
	machine := spec.Get("machineType").Word()
	several := strings.Contains(machine.V, ",")
	machine.V = firstType(machine.V)
	if mixed := spec.Get("mixedInstancesPolicy"); machine.IsSet() && (several || mixed.Given()) {
		m.assume("The group at %s mixes instance types; its limits are taken to be those of %s.", machine.Pos, machine.V)
	}
	return machine
}

func firstType(list string) string {
	first, _, _ := strings.Cut(list, ",")
	return strings.ToLower(strings.TrimSpace(first))
}

func size(spec field.Field) cluster.Value[int] {
	most := spec.Get("maxSize").Int()
	if strings.EqualFold(spec.Get("manager").Word().V, "Karpenter") {
		return most
	}
	def := 2
	if isControlPlane(spec) {
		def = 1
	}
	return field.OrDefault(most, max(def, spec.Get("minSize").Int().V), spec.Pos)
}

// groupSubnets returns the named subnets, or else those that kOps would choose.
func (m *manifest) groupSubnets(f field.Field) cluster.List[string] {
	list := cluster.List[string]{Source: cluster.Source{Pos: f.Pos, Origin: cluster.Written}}
	for _, item := range f.Items() {
		if name := item.Word(); name.IsSet() {
			list.Items = append(list.Items, name)
			if len(m.subnets) == 0 { // an excerpt, which tells only that the subnet exists
				m.fallback = cluster.Merge(m.fallback, cluster.Description{Network: cluster.Network{Subnets: []cluster.Subnet{{Pos: name.Pos, Name: name}}}})
			}
		}
	}
	if len(list.Items) > 0 {
		return list
	}
	for _, kinds := range [][]string{{public, private}, {dualStack}} {
		var names []string
		for _, s := range m.subnets {
			if slices.Contains(kinds, s.kind.V) {
				names = append(names, s.name)
			}
		}
		if names != nil {
			return cluster.ListOf(cluster.Source{Pos: f.Pos, Origin: cluster.Default}, names...)
		}
	}
	return cluster.List[string]{}
}

// publicIP follows the type of the group's first subnet, which overrules the group's own wish.
func (m *manifest) publicIP(wish cluster.Value[bool], subnets cluster.List[string]) cluster.Value[bool] {
	i := slices.IndexFunc(m.subnets, func(s subnet) bool { return len(subnets.Items) > 0 && s.name == subnets.Items[0].V })
	if i < 0 {
		return wish
	}
	s := m.subnets[i]
	if s.isPrivate() {
		return cluster.DefaultAt(false, s.kind.Pos)
	}
	return field.OrDefault(wish, true, s.kind.Pos)
}
