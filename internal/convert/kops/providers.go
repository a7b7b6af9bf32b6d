package kops

import (
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

func (m *manifest) cilium(f field.Field) {
	pods := &m.out.Pods
	pods.NetworkPolicy = cluster.DefaultAt(true, f.Pos)
	pods.Masquerade.IPv4 = field.OrDefault(m.switchedOn(f, "disableMasquerade", "masquerade"), !m.ipv6(), f.Pos)
	pods.Masquerade.IPv6 = cluster.DefaultAt(false, f.Pos)
	pods.Masquerade.Pos = pods.Masquerade.IPv4.Pos

	ipam := f.Get("ipam").Choice("kubernetes", "hostscope", "crd", "eni")
	bpf := field.OrDefault(f.Get("enableBPFMasquerade").Bool(), ipam.V == "eni", ipam.Pos.Or(f.Pos))
	if m.ipv6() {
		bpf = cluster.DefaultAt(false, f.Pos)
	}
	nodePort := field.OrDefault(f.Get("enableNodePort").Bool(), false, f.Pos)
	m.switchOption(bpfKey, bpf)
	m.switchOption(nodePortKey, nodePort)
	m.switchOption(replacementKey, nodePort)
	m.switchOption(exclusiveKey, f.Get("cniExclusive").Bool())
	m.option("cni-chaining-mode", f.Get("chainingMode").Word())

	extra := f.Get("extraConfig")
	for _, entry := range extra.Entries() {
		key, value := extra, extra
		key.Node = &document.Node{Kind: document.Scalar, Pos: entry.Pos, Text: entry.Key}
		name := key.Word().V
		value.Node, value.Pos, value.Path = entry.Value, entry.Pos, extra.Path+"."+name
		m.option(name, field.Read(value, (*document.Node).Verbatim))
	}

	if ipam.V == "eni" {
		m.pinNodeIP(ipam.Source)
	}
	// extraConfig overrules the agent's setting, but nothing that kOps derives from its own.
	if overruled, ok := pods.Options[ipamKey]; ok {
		ipam = overruled
	}
	if strings.EqualFold(ipam.V, "eni") {
		pods.Addresses = field.Following(ipam.Source, cluster.AWSENI)
	}
	if policy := f.Get("enablePolicy").Choice("default", "always", "never"); policy.IsSet() && policy.V != "default" {
		m.ignore(policy.Pos, "kOps accepts %s.enablePolicy and never passes it to Cilium; set enable-policy in extraConfig", f.Path)
	}

	tunnel := field.OrDefault(f.Get("tunnel").Choice("vxlan", "geneve", "disabled"),
		cluster.Pick(m.ranges.family.V, "vxlan", "disabled"), f.Pos)
	if tunnel.V == "disabled" {
		pods.Routing = cluster.Both(field.Following(tunnel.Source, cluster.Direct))
		if pods.Addresses.V == cluster.NodeBlocks && !m.ipv6() && !f.Get("autoDirectNodeRoutes").Bool().V {
			m.assume("Cilium has neither a tunnel (%s) nor autoDirectNodeRoutes; "+
				"something else is taken to give nodes their routes to each other's pods.", tunnel.Pos)
		}
	} else {
		pods.Routing = cluster.Both(field.Following(tunnel.Source, cluster.Tunnelled))
		pods.Tunnel = field.Following(tunnel.Source, cluster.Tunnel(tunnel.V))
	}

	rules := m.switchedOn(f, "IPTablesRulesNoinstall", "installIptablesRules")
	if rules.IsSet() && !rules.V && pods.Masquerade.IPv4.V && !bpf.V {
		m.assume("Cilium installs no iptables rules (%s); something else is taken to masquerade in its place.", rules.Pos)
	}
	if encryption := f.Get("enableEncryption").Bool(); encryption.V {
		m.assume("The overhead of Cilium's encryption (%s) is not counted in the MTU.", encryption.Pos)
	}
}

func (m *manifest) option(key string, value cluster.Value[string]) {
	if key == "" || !value.IsSet() {
		return
	}
	if m.out.Pods.Options == nil {
		m.out.Pods.Options = map[string]cluster.Value[string]{}
	}
	m.out.Pods.Options[key] = value
}

func (m *manifest) switchOption(key string, on cluster.Value[bool]) {
	m.option(key, field.Following(on.Source, strconv.FormatBool(on.V)))
}

func (m *manifest) amazonVPC(f field.Field) {
	m.out.Pods.Addresses = cluster.At(cluster.AWSENI, f.Pos)
	m.pinNodeIP(cluster.Source{Pos: f.Pos, Origin: cluster.Default})
	for _, variable := range f.Get("env").Items() {
		m.option(variable.Get("name").Word().V, field.Read(variable.Get("value"), (*document.Node).Verbatim))
	}
}

func (m *manifest) calico(f field.Field) {
	const always, crossSubnet, never = "Always", "CrossSubnet", "Never"
	pods := &m.out.Pods
	pods.NetworkPolicy = cluster.DefaultAt(true, f.Pos)
	pods.BlockSize = cluster.PerFamily[int]{} // Calico cuts its own blocks
	if mtu := f.Get("mtu").Int(); mtu.V != 0 {
		pods.MTU = mtu
	}
	if m.ipv6() {
		pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Direct, f.Pos))
		return
	}
	check := field.OrDefault(f.Get("awsSrcDstCheck").Choice("Enable", "Disable", "DoNothing"), "Disable", f.Pos)
	m.sourceCheckOnAWS(field.Following(check.Source, check.V != "Disable"))

	defaultTunnel := "ipip"
	if m.cloud.V == "azure" {
		defaultTunnel = "vxlan"
	}
	tunnel := field.OrDefault(f.Get("encapsulationMode").Choice("ipip", "vxlan", "none"), defaultTunnel, f.Pos)
	mode := field.Following(tunnel.Source, never)
	if tunnel.V != "none" {
		defaultMode := crossSubnet
		if m.cloud.V == "azure" || m.cloud.V == "openstack" && tunnel.V == "ipip" {
			defaultMode = always
		}
		mode = field.OrDefault(f.Get(tunnel.V+"Mode").Choice(always, crossSubnet, never), defaultMode, tunnel.Pos)
		pods.Tunnel = field.Following(tunnel.Source, cluster.Tunnel(tunnel.V))
	}
	routings := map[string]cluster.Routing{always: cluster.Tunnelled, crossSubnet: cluster.CrossSubnet, never: cluster.Direct}
	pods.Routing = cluster.Both(field.Following(mode.Source, routings[mode.V]))

	if wireGuard := f.Get("wireguardEnabled").Bool(); wireGuard.V {
		pods.Routing = cluster.Both(field.Following(wireGuard.Source, cluster.Tunnelled))
		pods.Tunnel = field.Following(wireGuard.Source, cluster.WireGuard)
	}
}

func (m *manifest) flannel(f field.Field) {
	m.spareNonMasquerade()
	backend := f.Get("backend").Choice("vxlan", "udp")
	if !backend.IsSet() && m.version == v1alpha2 {
		backend = cluster.DefaultAt("udp", f.Pos)
	}
	m.out.Pods.Tunnel = cluster.DefaultAt(cluster.VXLAN, backend.Pos.Or(f.Pos))
	if backend.V == "udp" {
		m.assume("Flannel's udp backend (%s) is modelled as VXLAN, but uses UDP port 8285.", backend.Pos)
	}
}

func (m *manifest) kubenet(f field.Field) {
	m.likeKubenet(f)
	// The cloud's route controller adds a route per node, and on AWS lifts the check for it.
	m.out.Network.RoutesPods.IPv4 = cluster.DefaultAt(true, f.Pos)
	m.sourceCheckOnAWS(cluster.DefaultAt(false, f.Pos))
}

// likeKubenet is what kOps sets up on the node itself: the ptp plugin, and one masquerade chain.
func (m *manifest) likeKubenet(f field.Field) {
	m.out.Pods.Link = cluster.DefaultAt(cluster.Routed, f.Pos)
	m.spareNonMasquerade()
}

func (m *manifest) spareNonMasquerade() {
	spared, masquerade := m.ranges.nonMasquerade, &m.out.Pods.Masquerade
	masquerade.IPv4 = cluster.DefaultAt(spared.V.Bits() > 0, spared.Pos)
	masquerade.IPv6 = cluster.DefaultAt(false, spared.Pos)
	if masquerade.IPv4.V {
		masquerade.Except = field.ListOf(spared)
	}
}

func (m *manifest) kopeio(f field.Field) {
	m.likeKubenet(f)
	m.out.Pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Tunnelled, f.Pos))
	m.out.Pods.Tunnel = cluster.DefaultAt(cluster.VXLAN, f.Pos)
}

func (m *manifest) kindnet(f field.Field) {
	pods := &m.out.Pods
	pods.Link = cluster.DefaultAt(cluster.Routed, f.Pos)
	pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Direct, f.Pos))
	pods.NetworkPolicy = f.Get("networkPolicies").Bool()
	if !m.ipv6() {
		m.sourceCheckOnAWS(cluster.DefaultAt(false, f.Pos))
		// Across subnets it needs the cloud's routes, which kOps is known to add only on Azure.
		if m.cloud.V == "azure" {
			m.out.Network.RoutesPods.IPv4 = cluster.DefaultAt(true, f.Pos)
		} else if m.on(cluster.AWS) {
			m.out.Network.RoutesPods.IPv4, m.fallback.Network.RoutesPods.IPv4 = cluster.Value[bool]{}, field.Unknown[bool](f.Pos)
		}
	}

	// kOps fills in the spared ranges only where the whole mapping is left out.
	masquerade := f.Get("masquerade")
	*pods.Masquerade.Of(m.ranges.family.V) = field.OrDefault(masquerade.Get("enabled").Bool(), !m.ipv6(), masquerade.Pos)
	pods.Masquerade.Except = masquerade.Get("nonMasqueradeCIDRs").Prefixes()
	if !masquerade.Given() && !m.ipv6() {
		pods.Masquerade.Except = field.ListOf(m.ranges.network, m.ranges.pods, m.ranges.services)
	}
}

// kubeRouter has the program's own defaults, as kOps passes it no flag that changes them.
func (m *manifest) kubeRouter(f field.Field) {
	pods := &m.out.Pods
	pods.NetworkPolicy = cluster.DefaultAt(true, f.Pos)
	pods.Link = cluster.DefaultAt(cluster.Bridge, f.Pos)
	pods.Routing = cluster.Both(cluster.DefaultAt(cluster.CrossSubnet, f.Pos))
	pods.Tunnel = cluster.DefaultAt(cluster.IPIP, f.Pos)
	pods.Masquerade.IPv4 = cluster.DefaultAt(true, f.Pos)
	m.assume("kube-router (%s) is taken to masquerade all that leaves the pod range, what goes to nodes too.", f.Pos)
	m.sourceCheckOnAWS(cluster.DefaultAt(false, f.Pos))
}

// foreignCNI leaves unset all that a spec beside the manifest may want a profile to decide.
func (m *manifest) foreignCNI(f field.Field) {
	m.out.Pods.Addresses = cluster.Value[cluster.AddressSource]{}
	m.sourceCheckOnAWS(field.Unknown[bool](f.Pos))
}

func (m *manifest) retired(f field.Field) {
	m.foreignCNI(f)
	m.assume("Current kOps refuses %s (%s); nothing is known here of how it forwards.", f.Path, f.Pos)
}
