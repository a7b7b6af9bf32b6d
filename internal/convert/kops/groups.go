package kops

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

const clusterLabel = apiGroup + "/cluster"

// readGroups makes a pool of each InstanceGroup that holds Kubernetes nodes.
func (m *manifest) readGroups(groups []field) {
	named := map[string]cluster.Pos{}
	for _, root := range groups {
		name := root.get("metadata.name")
		if !m.owns(root) || !claimName(named, name, groupKind) {
			continue
		}
		spec := root.get("spec")
		if strings.EqualFold(spec.get("role").word().V, "Bastion") {
			continue
		}
		pool := m.pool(spec)
		pool.Pos, pool.Name = name.pos, name.word()
		pool.Count = size(spec)
		pool.PublicIP = m.publicIP(spec, pool.Subnets)
		m.out.Nodes = append(m.out.Nodes, pool)
	}
	if len(m.out.Nodes) == 0 {
		m.assume("The manifest has no InstanceGroup with nodes; they are taken to stand where kOps would put a group by default.")
		absent := m.spec
		absent.node = nil
		m.out.Nodes = []cluster.Pool{m.pool(absent)}
	}
}

// owns refuses a group that is labelled as another cluster's.
func (m *manifest) owns(root field) bool {
	labels := root.get("metadata.labels")
	if !labels.given() {
		return true
	}
	owner := labels.node.TextOf(clusterLabel)
	if owner == "" || !m.out.Name.IsSet() || strings.EqualFold(owner, m.out.Name.V) {
		return true
	}
	label, _ := labels.node.Field(clusterLabel)
	m.problems.Addf(label.Value.Pos, "give the files of one cluster at a time",
		"the InstanceGroup belongs to cluster %s, not %q", document.Quote(owner), m.out.Name.V)
	return false
}

func isControlPlane(spec field) bool {
	role := strings.ToLower(spec.get("role").word().V)
	return role == "master" || role == "controlplane"
}

func (m *manifest) pool(spec field) cluster.Pool {
	pool := m.everyPool
	pool.Pos = spec.pos
	pool.Subnets = m.groupSubnets(spec.get("subnets"))

	// A group's kubelet settings lie over the control plane's, and those over the cluster's.
	kubelet := func(key string) field {
		f := spec.get("kubelet").get(key)
		if isControlPlane(spec) {
			f = f.or(m.spec.either("masterKubelet", "controlPlaneKubelet").get(key))
		}
		return f.or(m.spec.get("kubelet").get(key))
	}
	pool.MaxPods = kubelet("maxPods").number()
	if dns := kubelet("clusterDNS").addr(); dns.IsSet() {
		pool.ClusterDNS = listOf(dns)
	}

	if m.on(cluster.AWS) {
		hopLimit := spec.get("instanceMetadata.httpPutResponseHopLimit")
		pool.MetadataHopLimit = orDefault(hopLimit.number(), 1, hopLimit.pos)
		pool.InstanceType = m.instanceType(spec)
	}
	return pool
}

func (m *manifest) instanceType(spec field) cluster.Value[string] {
	machine := spec.get("machineType").word()
	first, _, several := strings.Cut(machine.V, ",")
	machine.V = strings.ToLower(strings.TrimSpace(first))
	if mixed := spec.get("mixedInstancesPolicy"); machine.IsSet() && (several || mixed.given()) {
		m.assume("The group at %s mixes instance types; its limits are taken to be those of %s.", machine.Pos, machine.V)
	}
	return machine
}

func size(spec field) cluster.Value[int] {
	most := spec.get("maxSize").number()
	if strings.EqualFold(spec.get("manager").word().V, "Karpenter") {
		return most
	}
	def := 2
	if isControlPlane(spec) {
		def = 1
	}
	return orDefault(most, max(def, spec.get("minSize").number().V), spec.pos)
}

// groupSubnets returns the named subnets, or else those that kOps would choose.
func (m *manifest) groupSubnets(f field) cluster.List[string] {
	list := cluster.List[string]{Source: cluster.Source{Pos: f.pos, Origin: cluster.Written}}
	for _, item := range f.items() {
		if name := item.word(); name.IsSet() {
			list.Items = append(list.Items, name)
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
			return cluster.ListOf(cluster.Source{Pos: f.pos, Origin: cluster.Default}, names...)
		}
	}
	return cluster.List[string]{}
}

// publicIP follows the type of the group's first subnet, which overrules the group's own wish.
func (m *manifest) publicIP(spec field, subnets cluster.List[string]) cluster.Value[bool] {
	wish := spec.either("associatePublicIp", "associatePublicIP").boolean()
	i := slices.IndexFunc(m.subnets, func(s subnet) bool { return len(subnets.Items) > 0 && s.name == subnets.Items[0].V })
	if i < 0 {
		return wish
	}
	s := m.subnets[i]
	if s.isPrivate() {
		return cluster.DefaultAt(false, s.kind.Pos)
	}
	return orDefault(wish, true, s.kind.Pos)
}
