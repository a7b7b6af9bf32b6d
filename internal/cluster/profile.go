package cluster

import (
	"net/netip"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Profile says how a dataplane's defaults and behaviour differ. Only
// code that reads or spells a tool's own settings asks for a dataplane by name.
type Profile struct {
	// Ours is set for the dataplane that Plumbline itself applies to nodes.
	Ours bool
	// NodesViaTunnel sends pods' traffic to other nodes through the tunnel too.
	NodesViaTunnel bool
	// SparesNodes keeps the pod's address towards the cluster's nodes.
	SparesNodes bool
	// RoutesByDestination picks a packet's ENI by where it goes, not by where
	// the request came in: the VPC is reached by the pod's own ENI, and what
	// else is masqueraded by the primary.
	RoutesByDestination bool
	// VXLANPort is the UDP port of its VXLAN tunnel.
	VXLANPort int
	// SeveralBlocks lets a node claim further blocks as its pods need them.
	SeveralBlocks bool
	// IPv6NeedsPrefixes is set if IPv6 pods get addresses only from delegated prefixes.
	IPv6NeedsPrefixes bool
	// StandsAlone is set if it shares a node with no other CNI, not even Multus.
	StandsAlone bool
	// NoTunnel is set if it cannot build a tunnel.
	NoTunnel bool
	// NoPolicy is set if it cannot enforce NetworkPolicy.
	NoPolicy bool
	// LearnsRanges is set if running nodes take routes to blocks in a pod range that is added later.
	LearnsRanges bool
	// MasqueradesPerPod is set if a pod's masquerade rules are written once, when it starts.
	MasqueradesPerPod bool
	// FixedAtBoot is set if switching masquerade or network policy takes new nodes.
	FixedAtBoot bool

	opaque          bool // what the spec doesn't state is unknown
	addresses       AddressSource
	nomadAddresses  AddressSource
	routing         Routing
	tunnel          Tunnel
	link            Link
	blockSize4      int
	noHairpin       bool
	ipv4Egress      bool
	ipv6Masquerade  ipv6Default
	sparesNothing   bool
	sparesNetwork   bool // with cloud addresses
	sparesFirstCIDR bool // with ENIs, in place of the whole network
	except          []netip.Prefix
	sparesLinkLocal bool
	assumption      string
	options         func(o *optionReader, pool *Pool)
	optionCase      func(string) string // leaves its own keys as they are
	linkMTUOption   string              // gives the link's MTU, from which the dataplane takes the tunnel's overhead
	sharing         func(o *optionReader, s *Sharing)
	refusals        func(c *Cluster, pods *Pods) []Refusal
}

type ipv6Default uint8

const (
	ipv6Off ipv6Default = iota
	ipv6On
	ipv6IfPrivate
)

// Profile returns the dataplane's profile.
func (d Dataplane) Profile() Profile {
	p := Profile{addresses: NodeBlocks, routing: Tunnelled, tunnel: VXLAN, link: Routed, blockSize4: 24, VXLANPort: 4789}
	switch d {
	case Plumbline:
		p.Ours, p.nomadAddresses, p.sparesNetwork, p.ipv6Masquerade = true, NodeLocal, true, ipv6IfPrivate
		p.refusals = PolicyRefusals
	case Cilium:
		p.LearnsRanges = true
		p.NodesViaTunnel, p.SparesNodes, p.RoutesByDestination, p.sparesFirstCIDR = true, true, true, true
		p.ipv6Masquerade, p.VXLANPort, p.options = ipv6On, 8472, ciliumOptions
		p.optionCase, p.linkMTUOption, p.sharing, p.refusals = strings.ToLower, "mtu", ciliumSharing, ciliumRefusals
	case Calico:
		p.LearnsRanges = true
		p.tunnel, p.blockSize4, p.SeveralBlocks = IPIP, 26, true
	case Flannel:
		p.link, p.ipv6Masquerade, p.VXLANPort, p.NoPolicy = Bridge, ipv6On, 8472, true
	case Kubenet:
		p.routing, p.link, p.StandsAlone, p.NoTunnel, p.NoPolicy = Direct, Bridge, true, true, true
	case AmazonVPC:
		p.addresses, p.sparesNetwork, p.ipv4Egress, p.options = AWSENI, true, true, amazonVPCOptions
		p.IPv6NeedsPrefixes, p.optionCase = true, upperCaseVariable
	case GKE:
		p.FixedAtBoot = true
		p.addresses, p.sparesNothing, p.except, p.sparesLinkLocal = GCPAlias, true, ReservedRanges(), true
	case NomadBridge:
		p.MasqueradesPerPod = true
		p.addresses, p.link, p.noHairpin, p.ipv6Masquerade = NodeLocal, Bridge, true, ipv6On
		p.NoPolicy, p.assumption = true, "Bridge netfilter (bridge-nf-call-iptables) is on."
	case OtherDataplane:
		p.opaque = true
	}
	return p
}

// ReservedRanges is what GKE, and Cilium's ip-masq-agent, spare unless given a list.
func ReservedRanges() []netip.Prefix {
	return prefixes.Must("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24",
		"192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4")
}
