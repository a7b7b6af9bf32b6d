package cilium

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// The agent's keys that the code asks for by name.
const (
	ipamKey       = "ipam"
	routingKey    = "routing-mode"
	tunnelKey     = "tunnel-protocol"
	directKey     = "auto-direct-node-routes"
	bpfKey        = "enable-bpf-masquerade"
	interfacesKey = "egress-masquerade-interfaces"
	agentKey      = "enable-ip-masq-agent"
	nodePortKey   = "enable-node-port"
	exclusiveKey  = "cni-exclusive"
	chainingKey   = "cni-chaining-mode"
	policyKey     = "enable-policy"
	prefixesKey   = "aws-enable-prefix-delegation"
	wireGuardKey  = "enable-wireguard"
	ipsecKey      = "enable-ipsec"
	mtuKey        = "mtu"
)

func familyKey(f cluster.Family) string     { return "enable-" + string(f) }
func masqueradeKey(f cluster.Family) string { return "enable-" + string(f) + "-masquerade" }
func nativeKey(f cluster.Family) string     { return string(f) + "-native-routing-cidr" }
func poolKey(f cluster.Family) string       { return "cluster-pool-" + string(f) + "-cidr" }
func blockKey(f cluster.Family) string      { return "cluster-pool-" + string(f) + "-mask-size" }

// A form is the type of a Helm value. In the ConfigMap all is text.
type form uint8

const (
	text form = iota
	toggle
	number
	words // a list, which the ConfigMap parts by spaces
)

// A key is one of the agent's, and the Helm value from which the chart writes it.
type key struct {
	name, value string
	form        form
	// option is set if no field of a spec can hold it, so that it is read into pods.options.
	option bool
}

func known() []key {
	return []key{
		{"enable-ipv4", "ipv4.enabled", toggle, false},
		{"enable-ipv6", "ipv6.enabled", toggle, false},
		{ipamKey, "ipam.mode", text, false},
		{"cluster-pool-ipv4-cidr", "ipam.operator.clusterPoolIPv4PodCIDRList", words, false},
		{"cluster-pool-ipv4-mask-size", "ipam.operator.clusterPoolIPv4MaskSize", number, false},
		{"cluster-pool-ipv6-cidr", "ipam.operator.clusterPoolIPv6PodCIDRList", words, false},
		{"cluster-pool-ipv6-mask-size", "ipam.operator.clusterPoolIPv6MaskSize", number, false},
		{prefixesKey, "eni.awsEnablePrefixDelegation", toggle, false},
		{"enable-endpoint-routes", "endpointRoutes.enabled", toggle, false},
		{routingKey, "routingMode", text, false},
		{tunnelKey, "tunnelProtocol", text, false},
		{"underlay-protocol", "underlayProtocol", text, false},
		{directKey, "autoDirectNodeRoutes", toggle, false},
		{"direct-routing-skip-unreachable", "directRoutingSkipUnreachable", toggle, false},
		{mtuKey, "MTU", number, true},
		{"enable-ipv4-masquerade", "enableIPv4Masquerade", toggle, false},
		{"enable-ipv6-masquerade", "enableIPv6Masquerade", toggle, false},
		{"ipv4-native-routing-cidr", "ipv4NativeRoutingCIDR", text, true},
		{"ipv6-native-routing-cidr", "ipv6NativeRoutingCIDR", text, true},
		{bpfKey, "bpf.masquerade", toggle, true},
		{interfacesKey, "egressMasqueradeInterfaces", text, true},
		{"enable-masquerade-to-route-source", "enableMasqueradeRouteSource", toggle, true},
		{agentKey, "ipMasqAgent.enabled", toggle, true},
		{nodePortKey, "nodePort.enabled", toggle, true},
		{"kube-proxy-replacement", "kubeProxyReplacement", text, true},
		{policyKey, "policyEnforcementMode", text, false},
		{exclusiveKey, "cni.exclusive", toggle, true},
		{chainingKey, "cni.chainingMode", text, true},
	}
}

func lookUp(name string) (key, bool) {
	all := known()
	if i := slices.IndexFunc(all, func(k key) bool { return k.name == name }); i >= 0 {
		return all[i], true
	}
	return key{}, false
}

// Where Kubernetes assigns the blocks, Cilium has no key for them. These annotations
// keep what the spec said, so that a rendered file can be checked on its own.
const (
	addressesNote = "plumbline.cni/addresses"
	rangesNote    = "plumbline.cni/pod-cidrs"
	familiesNote  = "plumbline.cni/families"
)

func blockNote(f cluster.Family) string { return "plumbline.cni/block-size-" + string(f) }
