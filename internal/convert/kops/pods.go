package kops

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
)

// The networking providers that matter outside their own function, by their v1alpha2 keys.
const (
	amazonVPC  = "amazonvpc"
	gceAliases = "gce"
	kindnet    = "kindnet"
	ownCNI     = "cni"
)

// A provider is the key under spec.networking that chooses the pod network.
type provider struct {
	field.Field
	name      string
	dataplane cluster.Dataplane
	// read changes what [manifest.readPods] takes to hold for most providers.
	read func(*manifest, field.Field)
}

// chooseProvider returns the one provider. Without one, its name is empty.
func (m *manifest) chooseProvider() provider {
	networking := m.spec.Get("networking")
	all := []provider{
		{networking.Get("cilium"), "cilium", cluster.Cilium, (*manifest).cilium},
		{networking.Get("calico"), "calico", cluster.Calico, (*manifest).calico},
		{m.either(networking, amazonVPC, "amazonVPC"), amazonVPC, cluster.AmazonVPC, (*manifest).amazonVPC},
		{networking.Get("flannel"), "flannel", cluster.Flannel, (*manifest).flannel},
		{networking.Get("kubenet"), "kubenet", cluster.Kubenet, (*manifest).kubenet},
		{m.either(networking, gceAliases, "gcp"), gceAliases, cluster.Kubenet, (*manifest).likeKubenet},
		{networking.Get("kopeio"), "kopeio", cluster.OtherDataplane, (*manifest).kopeio},
		{networking.Get(kindnet), kindnet, cluster.OtherDataplane, (*manifest).kindnet},
		{m.either(networking, "kuberouter", "kubeRouter"), "kuberouter", cluster.OtherDataplane, (*manifest).kubeRouter},
		{networking.Get(ownCNI), ownCNI, cluster.OtherDataplane, (*manifest).foreignCNI},
	}
	var keys []string
	for _, p := range all {
		keys = append(keys, strings.TrimPrefix(p.Path, networking.Path+"."))
	}
	for _, name := range []string{"weave", "canal", "romana", "lyftvpc", "classic", "external"} {
		// Before cni, which comes last because it can stand beside another.
		all = slices.Insert(all, len(all)-1, provider{networking.Get(name), name, cluster.OtherDataplane, (*manifest).retired})
	}
	given := slices.DeleteFunc(all, func(p provider) bool { return !p.Given() })
	if len(given) == 0 {
		m.assume(`The Cluster names no networking provider (%s), and kOps needs one, with "{}" if it has no settings; %s has %s.`,
			networking.Pos, m.version, strings.Join(keys, ", "))
		return provider{networking, "", cluster.OtherDataplane, (*manifest).foreignCNI}
	}
	chosen := given[0]
	for _, p := range given[1:] {
		switch {
		case p.name == ownCNI:
			m.out.Pods.Alongside = field.ListOf(cluster.At(cluster.Multus, p.Pos))
			m.assume("The CNI at %s is taken to be Multus. kOps 1.32 and later refuse it beside another provider.", p.Pos)
		case p.dataplane != cluster.OtherDataplane && p.dataplane != chosen.dataplane:
			// Left to the checker, which says why two cannot share a node.
			field.AddNew(&m.out.Pods.Alongside, cluster.At(cluster.Companion(p.dataplane), p.Pos))
		default:
			m.problems.Addf(p.Pos, "keep one", "%s is a second networking provider, beside %s", p.Path, chosen.Path)
		}
	}
	return chosen
}

func (m *manifest) readPods(p provider) {
	p.Entries() // refuses what is not a mapping
	pods := &m.out.Pods
	pods.Pos, pods.Masquerade.Pos = p.Pos, p.Pos
	pods.Dataplane = cluster.At(p.dataplane, p.Pos)
	pods.Addresses = cluster.DefaultAt(cluster.NodeBlocks, p.Pos)
	pods.CIDRs = field.ListOf(m.ranges.pods)
	pods.Families = field.ListOf(m.ranges.family)
	if !m.ipv6() {
		pods.BlockSize.IPv4 = m.spec.Get("kubeControllerManager.nodeCIDRMaskSize").Int()
	}
	m.everyPool.NodeIP = cluster.DefaultAt(cluster.NodeIP{Unpinned: true}, p.Pos)
	if m.out.Network.Provider.V.IsCloud() {
		m.out.Network.RoutesPods = cluster.Both(cluster.DefaultAt(false, p.Pos))
		// On GCE, kOps lets instances forward unless their pods have alias addresses.
		m.everyPool.SourceDestCheck = cluster.DefaultAt(m.on(cluster.AWS) || m.usesAliases(p), p.Pos)
	}

	p.read(m, p.Field)
	if p.name == "" { // any other file may name it
		m.fallback.Pods.Dataplane, pods.Dataplane = cluster.DefaultAt(p.dataplane, p.Pos), cluster.Value[cluster.Dataplane]{}
	}

	// On GCE a node's address is a /32, so every other node seems to be in another subnet.
	if routing := pods.Routing.IPv4; routing.V == cluster.CrossSubnet && m.on(cluster.GCP) {
		pods.Routing = cluster.Both(field.Following(routing.Source, cluster.Tunnelled))
	}

	if secondary := m.spec.Get("networking.cni.usesSecondaryIP").Bool(); secondary.V {
		m.pinNodeIP(secondary.Source)
	} else if m.cloud.V == "hetzner" {
		m.pinNodeIP(cluster.Source{Pos: m.cloud.Pos, Origin: cluster.Default})
	}
	switch {
	case m.ipv6():
		m.ipv6Pods()
	case m.usesAliases(p):
		pods.Addresses = cluster.At(cluster.GCPAlias, p.Pos)
		pods.Routing = cluster.PerFamily[cluster.Routing]{}
	case p.name == gceAliases && !m.cloud.IsSet():
		pods.Addresses = cluster.At(cluster.GCPAlias, p.Pos)
	case p.name == gceAliases:
		m.problems.Addf(p.Pos, "choose another provider", "%s needs the cloud gce", p.Path)
	}
	if pods.Addresses.V == cluster.AWSENI {
		// kOps still fills in a pod range, which nothing uses.
		pods.CIDRs.Source, pods.CIDRs.Items = cluster.Source{}, nil
		pods.BlockSize, pods.Routing = cluster.PerFamily[int]{}, cluster.PerFamily[cluster.Routing]{}
		pods.Tunnel = cluster.Value[cluster.Tunnel]{}
	}
}

// pinNodeIP is all that kOps's usesSecondaryIP does: it gives the kubelet the primary address.
func (m *manifest) pinNodeIP(cause cluster.Source) {
	m.everyPool.NodeIP = field.Following(cause, cluster.NodeIP{})
}

// ipv6Pods holds whatever the provider: kOps has the cloud assign each node a prefix for its pods.
func (m *manifest) ipv6Pods() {
	pods, pos := &m.out.Pods, m.ranges.family.Pos
	pods.IPv4Egress = cluster.DefaultAt(false, pos)
	pods.Masquerade.IPv4 = field.OrDefault(pods.Masquerade.IPv4, false, pos)
	pods.Masquerade.IPv6 = field.OrDefault(pods.Masquerade.IPv6, false, pos)
	if m.on(cluster.AWS) {
		pods.Addresses = cluster.DefaultAt(cluster.AWSENI, pos)
		m.everyPool.PrefixDelegation = cluster.DefaultAt(true, pos)
	} else if !pods.CIDRs.IsSet() {
		pods.Addresses = field.Unknown[cluster.AddressSource](pos)
	}
}

// sourceCheckOnAWS records what the provider does to the instances' source and destination check.
func (m *manifest) sourceCheckOnAWS(check cluster.Value[bool]) {
	if m.on(cluster.AWS) {
		m.everyPool.SourceDestCheck = check
	}
}
