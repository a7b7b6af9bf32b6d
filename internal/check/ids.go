package check

// An ID names a kind of finding, for good. Each cause of package reach is one, and so is each
// kind of refusal of package cluster.
type ID string

// The findings that no dropped packet stands behind.
const (
	AddressesMayRunOut    ID = "addresses-may-run-out"
	AliasOverlapsServices ID = "alias-overlaps-services"
	CNIConflict           ID = "cni-conflict"
	DNS64WithoutNAT64     ID = "dns64-without-nat64"
	EndpointUnusable      ID = "endpoint-unusable"
	FamiliesGuessed       ID = "families-guessed"
	GatewayUnusable       ID = "gateway-unusable"
	MaxPodsTooHigh        ID = "max-pods-too-high"
	MTUDoesNotFit         ID = "mtu-does-not-fit"
	NodeIPUnpinned        ID = "node-ip-unpinned"
	NoEffect              ID = "no-effect"
	OnlyNodesReach        ID = "only-nodes-reach"
	PeerUnusable          ID = "peer-unusable"
	PodsOverlapNodes      ID = "pods-overlap-nodes"
	PolicyNamesService    ID = "policy-names-service"
	PolicyUnenforced      ID = "policy-unenforced"
	PrefixesRequired      ID = "prefixes-required"
	RangeOverlap          ID = "range-overlap"
	SubnetTooSmall        ID = "subnet-too-small"
	TooFewBlocks          ID = "too-few-blocks"
	RangeExhausted        ID = "range-exhausted"
	UnexpectedSource      ID = "unexpected-source"
	UnexpectedVerdict     ID = "unexpected-verdict"
)

// The findings about the networks that pods ask Multus for.
const (
	AnnotationInvalid ID = "annotation-invalid"
	AttachmentInvalid ID = "attachment-invalid"
	AttachmentOverlap ID = "attachment-overlap"
	DefaultRouteMoves ID = "default-route-moves"
	MultusMissing     ID = "multus-missing"
	NetworkMissing    ID = "network-missing"
)

// The findings of diff and lab.
const (
	FlowBroken           ID = "flow-broken"
	FlowInDoubt          ID = "flow-in-doubt"
	LabDisagrees         ID = "lab-disagrees"
	ReplaceNodes         ID = "replace-nodes"
	ReplacePods          ID = "replace-pods"
	RolloutBreaksFlow    ID = "rollout-breaks-flow"
	RolloutChangesSource ID = "rollout-changes-source"
	RolloutMTUMismatch   ID = "rollout-mtu-mismatch"
	RolloutUnknown       ID = "rollout-unknown"
)

// The findings of doctor's probe.
const (
	ProbeAddressFailed ID = "probe-address-failed"
	ProbeFlowFailed    ID = "probe-flow-failed"
	ProbeHairpinFailed ID = "probe-hairpin-failed"
	ProbeLeftBehind    ID = "probe-left-behind"
	ProbeNotAttached   ID = "probe-not-attached"
)

// The findings of doctor.
const (
	BridgeCoversRange  ID = "bridge-covers-range"
	BridgeNetfilterOff ID = "bridge-netfilter-off"
	CNIFileHidden      ID = "cni-file-hidden"
	CNIFileInvalid     ID = "cni-file-invalid"
	CNIFileMissing     ID = "cni-file-missing"
	CNIFileRenamed     ID = "cni-file-renamed"
	ConntrackFull      ID = "conntrack-nearly-full"
	ForwardDropped     ID = "forward-dropped"
	ForwardingOff      ID = "forwarding-off"
	KernelDrift        ID = "kernel-drift"
	KernelLacksFeature ID = "kernel-lacks-feature"
	KubeletDNS         ID = "kubelet-dns-differs"
	KubeletNodeIP      ID = "kubelet-node-ip-differs"
	MasqueradeNoLink   ID = "masquerade-link-missing"
	MTUAbovePath       ID = "mtu-above-path"
	NATOverridden      ID = "nat-overridden"
	NotInspected       ID = "not-inspected"
	PluginMissing      ID = "plugin-missing"
	PoolFull           ID = "pool-nearly-full"
	PortWithoutHairpin ID = "port-without-hairpin"
	SpecDrift          ID = "spec-drift"
	LeaseDamaged       ID = "lease-damaged"
	StaleLease         ID = "stale-lease"
	StalePortMap       ID = "stale-port-map"
	StrictRPFilter     ID = "rp-filter-strict"
)
