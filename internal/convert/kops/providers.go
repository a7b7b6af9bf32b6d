package kops

import (
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

func (m *manifest) cilium(f field) {
	pods := &m.out.Pods
	pods.NetworkPolicy = cluster.DefaultAt(true, f.pos)
	pods.Masquerade.IPv4 = orDefault(f.switchedOn("disableMasquerade", "masquerade"), !m.ipv6(), f.pos)
	pods.Masquerade.IPv6 = cluster.DefaultAt(false, f.pos)
	pods.Masquerade.Pos = pods.Masquerade.IPv4.Pos

	ipam := f.get("ipam").choice("kubernetes", "hostscope", "crd", "eni")
	bpf := orDefault(f.get("enableBPFMasquerade").boolean(), ipam.V == "eni", ipam.Pos.Or(f.pos))
	if m.ipv6() {
		bpf = cluster.DefaultAt(false, f.pos)
	}
	nodePort := orDefault(f.get("enableNodePort").boolean(), false, f.pos)
	m.switchOption("enable-bpf-masquerade", bpf)
	m.switchOption("enable-node-port", nodePort)
	m.switchOption("kube-proxy-replacement", nodePort)
	m.switchOption("cni-exclusive", f.get("cniExclusive").boolean())
	m.option("cni-chaining-mode", f.get("chainingMode").word())

	extra := f.get("extraConfig")
	for _, entry := range extra.entries() {
		key, value := extra, extra
		key.node = &document.Node{Kind: document.Scalar, Pos: entry.Pos, Text: entry.Key}
		name := key.word().V
		value.node, value.pos, value.path = entry.Value, entry.Pos, extra.path+"."+name
		m.option(name, read(value, (*document.Node).Verbatim))
	}

	if ipam.V == "eni" {
		m.pinNodeIP(ipam.Source)
	}
	// extraConfig overrules the agent's setting, but nothing that kOps derives from its own.
	if overruled, ok := pods.Options["ipam"]; ok {
		ipam = overruled
	}
	if strings.EqualFold(ipam.V, "eni") {
		pods.Addresses = following(ipam.Source, cluster.AWSENI)
	}

	tunnel := orDefault(f.get("tunnel").choice("vxlan", "geneve", "disabled"),
		cluster.Pick(m.ranges.family.V, "vxlan", "disabled"), f.pos)
	if tunnel.V == "disabled" {
		pods.Routing = cluster.Both(following(tunnel.Source, cluster.Direct))
		if pods.Addresses.V == cluster.NodeBlocks && !m.ipv6() && !f.get("autoDirectNodeRoutes").boolean().V {
			m.assume("Cilium has neither a tunnel (%s) nor autoDirectNodeRoutes; "+
				"something else is taken to give nodes their routes to each other's pods.", tunnel.Pos)
		}
	} else {
		pods.Routing = cluster.Both(following(tunnel.Source, cluster.Tunnelled))
		pods.Tunnel = following(tunnel.Source, cluster.Tunnel(tunnel.V))
	}

	rules := f.switchedOn("IPTablesRulesNoinstall", "installIptablesRules")
	if rules.IsSet() && !rules.V && pods.Masquerade.IPv4.V && !bpf.V {
		m.assume("Cilium installs no iptables rules (%s); something else is taken to masquerade in its place.", rules.Pos)
	}
	if encryption := f.get("enableEncryption").boolean(); encryption.V {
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
	m.option(key, following(on.Source, strconv.FormatBool(on.V)))
}

func (m *manifest) amazonVPC(f field) {
	m.out.Pods.Addresses = cluster.At(cluster.AWSENI, f.pos)
	m.pinNodeIP(cluster.Source{Pos: f.pos, Origin: cluster.Default})
	for _, variable := range f.get("env").items() {
		m.option(variable.get("name").word().V, read(variable.get("value"), (*document.Node).Verbatim))
	}
}

func (m *manifest) calico(f field) {
	const always, crossSubnet, never = "Always", "CrossSubnet", "Never"
	pods := &m.out.Pods
	pods.NetworkPolicy = cluster.DefaultAt(true, f.pos)
	pods.BlockSize = cluster.PerFamily[int]{} // Calico cuts its own blocks
	if mtu := f.get("mtu").number(); mtu.V != 0 {
		pods.MTU = mtu
	}
	if m.ipv6() {
		pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Direct, f.pos))
		return
	}
	check := orDefault(f.get("awsSrcDstCheck").choice("Enable", "Disable", "DoNothing"), "Disable", f.pos)
	m.sourceCheckOnAWS(following(check.Source, check.V != "Disable"))

	defaultTunnel := "ipip"
	if m.cloud.V == "azure" {
		defaultTunnel = "vxlan"
	}
	tunnel := orDefault(f.get("encapsulationMode").choice("ipip", "vxlan", "none"), defaultTunnel, f.pos)
	mode := following(tunnel.Source, never)
	if tunnel.V != "none" {
		defaultMode := crossSubnet
		if m.cloud.V == "azure" || m.cloud.V == "openstack" && tunnel.V == "ipip" {
			defaultMode = always
		}
		mode = orDefault(f.get(tunnel.V+"Mode").choice(always, crossSubnet, never), defaultMode, tunnel.Pos)
		pods.Tunnel = following(tunnel.Source, cluster.Tunnel(tunnel.V))
	}
	routings := map[string]cluster.Routing{always: cluster.Tunnelled, crossSubnet: cluster.CrossSubnet, never: cluster.Direct}
	pods.Routing = cluster.Both(following(mode.Source, routings[mode.V]))

	if wireGuard := f.get("wireguardEnabled").boolean(); wireGuard.V {
		pods.Routing = cluster.Both(following(wireGuard.Source, cluster.Tunnelled))
		pods.Tunnel = following(wireGuard.Source, cluster.WireGuard)
	}
}

func (m *manifest) flannel(f field) {
	m.spareNonMasquerade()
	backend := f.get("backend").choice("vxlan", "udp")
	if !backend.IsSet() && f.version == v1alpha2 {
		backend = cluster.DefaultAt("udp", f.pos)
	}
	m.out.Pods.Tunnel = cluster.DefaultAt(cluster.VXLAN, backend.Pos.Or(f.pos))
	if backend.V == "udp" {
		m.assume("Flannel's udp backend (%s) is modelled as VXLAN, but uses UDP port 8285.", backend.Pos)
	}
}

func (m *manifest) kubenet(f field) {
	m.likeKubenet(f)
	// The cloud's route controller adds a route per node, and on AWS lifts the check for it.
	m.out.Network.RoutesPods.IPv4 = cluster.DefaultAt(true, f.pos)
	m.sourceCheckOnAWS(cluster.DefaultAt(false, f.pos))
}

// likeKubenet is what kOps sets up on the node itself: the ptp plugin, and one masquerade chain.
func (m *manifest) likeKubenet(f field) {
	m.out.Pods.Link = cluster.DefaultAt(cluster.Routed, f.pos)
	m.spareNonMasquerade()
}

func (m *manifest) spareNonMasquerade() {
	spared, masquerade := m.ranges.nonMasquerade, &m.out.Pods.Masquerade
	masquerade.IPv4 = cluster.DefaultAt(spared.V.Bits() > 0, spared.Pos)
	masquerade.IPv6 = cluster.DefaultAt(false, spared.Pos)
	if masquerade.IPv4.V {
		masquerade.Except = listOf(spared)
	}
}

func (m *manifest) kopeio(f field) {
	m.likeKubenet(f)
	m.out.Pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Tunnelled, f.pos))
	m.out.Pods.Tunnel = cluster.DefaultAt(cluster.VXLAN, f.pos)
}

func (m *manifest) kindnet(f field) {
	pods := &m.out.Pods
	pods.Link = cluster.DefaultAt(cluster.Routed, f.pos)
	pods.Routing = cluster.Both(cluster.DefaultAt(cluster.Direct, f.pos))
	pods.NetworkPolicy = f.get("networkPolicies").boolean()
	if !m.ipv6() {
		m.sourceCheckOnAWS(cluster.DefaultAt(false, f.pos))
	}

	// kOps fills in the spared ranges only where the whole mapping is left out.
	masquerade := f.get("masquerade")
	*pods.Masquerade.Of(m.ranges.family.V) = orDefault(masquerade.get("enabled").boolean(), !m.ipv6(), masquerade.pos)
	pods.Masquerade.Except = masquerade.get("nonMasqueradeCIDRs").prefixes()
	if !masquerade.given() && !m.ipv6() {
		pods.Masquerade.Except = listOf(m.ranges.network, m.ranges.pods, m.ranges.services)
	}
}

func (m *manifest) kubeRouter(f field) {
	m.out.Pods.NetworkPolicy = cluster.DefaultAt(true, f.pos)
	m.sourceCheckOnAWS(cluster.DefaultAt(false, f.pos))
}

// foreignCNI leaves unset all that a spec beside the manifest may want a profile to decide.
func (m *manifest) foreignCNI(f field) {
	m.out.Pods.Addresses = cluster.Value[cluster.AddressSource]{}
	m.sourceCheckOnAWS(unknown[bool](f.pos))
}

func (m *manifest) retired(f field) {
	m.foreignCNI(f)
	m.assume("Current kOps refuses %s (%s); nothing is known here of how it forwards.", f.path, f.pos)
}
