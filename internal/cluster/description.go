package cluster

import "net/netip"

// A Description is a cluster's network as one file, or several merged, tell it.
//
// The spec tag gives a field's key in our YAML, then its options:
//
//	unknown  the word "unknown" may stand for the value
//	both     a lone value may stand for both families
//	lone     a lone value may stand for the whole mapping, and fills this field
//
// Key "-" means that the field has no key of its own. Each mapping's Pos is where it was written.
type Description struct {
	Pos          Pos
	Name         Value[string]       `spec:"name"`
	Orchestrator Value[Orchestrator] `spec:"orchestrator"`
	Network      Network             `spec:"network"`
	Nodes        []Pool              `spec:"nodes"`
	Pods         Pods                `spec:"pods"`
	Services     Services            `spec:"services"`
	Expect       []Expectation       `spec:"expect"`
	Ignore       []Ignore            `spec:"ignore"`
	Manifests    Manifests
	// Assumptions are what a reader had to take for granted, as sentences for a report.
	Assumptions []string
	Remarks     []Remark
}

// A Network is the VPC or site in which the nodes stand.
type Network struct {
	Pos          Pos
	Provider     Value[Provider]    `spec:"provider"`
	CIDRs        List[netip.Prefix] `spec:"cidrs"`
	MTU          Value[int]         `spec:"mtu"`
	RoutesPods   PerFamily[bool]    `spec:"routesPods,both,unknown"`
	ControlPlane ControlPlane       `spec:"controlPlane"`
	Endpoints    []Endpoint         `spec:"endpoints"`
	Subnets      []Subnet           `spec:"subnets"`
	Peers        []Peer             `spec:"peers"`
	// ID is the cloud's, where a file names a network that exists.
	ID Value[string]
}

// A ControlPlane with ranges is managed and has no pod network. Without, it runs on the nodes.
type ControlPlane struct {
	Pos   Pos
	CIDRs List[netip.Prefix] `spec:"cidrs"`
}

// Managed reports whether the control plane stands apart from the nodes.
func (c ControlPlane) Managed() bool { return len(c.CIDRs.Items) > 0 }

// An Endpoint is a cloud service that is reached privately.
type Endpoint struct {
	Pos  Pos
	Name Value[string]       `spec:"name,lone"`
	Type Value[EndpointType] `spec:"type"`
	// Subnets hold an interface endpoint, or have a route to a gateway endpoint.
	Subnets List[string] `spec:"subnets,unknown"`
}

// A Subnet is a link of the fabric, with its own routes.
type Subnet struct {
	Pos        Pos
	Name       Value[string]      `spec:"name"`
	Zone       Value[string]      `spec:"zone"`
	CIDRs      List[netip.Prefix] `spec:"cidrs"`
	MTU        Value[int]         `spec:"mtu"`
	Egress     Value[Egress]      `spec:"egress,unknown"`
	Egress6    Value[Egress]      `spec:"egress6,unknown"`
	NATSources List[netip.Prefix] `spec:"natSources,unknown"`
	DNS64      Value[bool]        `spec:"dns64"`
	NAT64      Value[bool]        `spec:"nat64"`
	// Unnumbered lists the families in which the subnet has a range that its file does not give.
	Unnumbered List[Family] `spec:"unnumbered"`
	// ID is the cloud's, where a file names a subnet that exists.
	ID Value[string]
}

// WayOut returns the subnet's default route in the family.
func (s *Subnet) WayOut(f Family) Value[Egress] { return Pick(f, s.Egress, s.Egress6) }

// Range returns the subnet's range in the family, or the zero Prefix.
func (s *Subnet) Range(f Family) netip.Prefix { return f.Range(s.CIDRs.Values()) }

// A Peer is a network reached by peering, transit gateway or VPN.
type Peer struct {
	Pos     Pos
	Name    Value[string]      `spec:"name"`
	CIDRs   List[netip.Prefix] `spec:"cidrs"`
	Subnets List[string]       `spec:"subnets,unknown"`
	// RoutesBack is all that the peer can answer. As a default it holds the
	// nodes' subnets, and whether the peer routes anything else is unknown.
	RoutesBack List[netip.Prefix] `spec:"routesBack,unknown"`
}

// A Pool is a group of like nodes. One without a name holds settings for every pool.
type Pool struct {
	Pos              Pos
	Name             Value[string]      `spec:"name"`
	Subnets          List[string]       `spec:"subnets"`
	Count            Value[int]         `spec:"count"`
	PublicIP         Value[bool]        `spec:"publicIP"`
	SourceDestCheck  Value[bool]        `spec:"sourceDestCheck,unknown"`
	MetadataHopLimit Value[int]         `spec:"metadataHopLimit"`
	InstanceType     Value[string]      `spec:"instanceType"`
	ENIs             ENILimits          `spec:"enis"`
	PodSubnets       List[string]       `spec:"podSubnets"`
	PrefixDelegation Value[bool]        `spec:"prefixDelegation"`
	Allocation       Allocation         `spec:"allocation"`
	MaxPods          Value[int]         `spec:"maxPods"`
	Interfaces       []Interface        `spec:"interfaces"`
	NodeIP           Value[NodeIP]      `spec:"nodeIP"`
	ClusterDNS       List[netip.Addr]   `spec:"clusterDNS,unknown"`
	LocalRanges      List[netip.Prefix] `spec:"localRanges"`
	Pods             Pods               `spec:"pods"`
}

// ENILimits say how many interfaces an instance takes.
type ENILimits struct {
	Pos       Pos
	Count     Value[int] `spec:"count"`
	Addresses Value[int] `spec:"addresses"` // per ENI, its primary included
}

// An Interface is a further NIC of a node.
type Interface struct {
	Pos          Pos
	Name         Value[string]       `spec:"name"`
	Subnet       Value[string]       `spec:"subnet"`
	CIDR         Value[netip.Prefix] `spec:"cidr"`
	DefaultRoute Value[bool]         `spec:"defaultRoute"`
}

// Pods says how pods are addressed and connected.
type Pods struct {
	Pos           Pos
	Dataplane     Value[Dataplane]     `spec:"dataplane"`
	Addresses     Value[AddressSource] `spec:"addresses,unknown"`
	CIDRs         List[netip.Prefix]   `spec:"cidrs,unknown"`
	Families      List[Family]         `spec:"families"`
	BlockSize     PerFamily[int]       `spec:"blockSize"`
	Routing       PerFamily[Routing]   `spec:"routing,both,unknown"`
	Tunnel        Value[Tunnel]        `spec:"tunnel"`
	Link          Value[Link]          `spec:"link"`
	MTU           Value[int]           `spec:"mtu"`
	Hairpin       Value[bool]          `spec:"hairpin,unknown"`
	NetworkPolicy Value[bool]          `spec:"networkPolicy"`
	IPv4Egress    Value[bool]          `spec:"ipv4Egress"`
	Masquerade    Masquerade           `spec:"masquerade"`
	Alongside     List[Companion]      `spec:"alongside"`
	Chain         List[Plugin]         `spec:"chain"`
	Template      Value[Template]      `spec:"template"`
	JobHairpin    Value[bool]          `spec:"jobHairpin"`
	OpenFirewall  Value[bool]          `spec:"openFirewall"`
	// Options are the dataplane's own keys. Any scalar is kept as its text.
	Options map[string]Value[string] `spec:"options"`
}

// A Plugin is one entry of a CNI configuration list, as a JSON object.
type Plugin string

// A Template is a CNI configuration list with gaps for a node's values, or the path of a file that holds one.
type Template string

// Masquerade says which destinations see the node's address instead of the pod's.
type Masquerade struct {
	Pos Pos
	// All is the short form: true for the profile's defaults, false for both families off.
	All       Value[bool]        `spec:"-,lone"`
	IPv4      Value[bool]        `spec:"ipv4,unknown"`
	IPv6      Value[bool]        `spec:"ipv6,unknown"`
	Except    List[netip.Prefix] `spec:"except"`
	Always    List[netip.Prefix] `spec:"always"`
	LinkLocal Value[bool]        `spec:"linkLocal"`
	// Spared is what the dataplane never masquerades. Resolve fills it in.
	Spared List[netip.Prefix]
}

// Of returns the family's switch.
func (m *Masquerade) Of(f Family) *Value[bool] { return Pick(f, &m.IPv4, &m.IPv6) }

// Services are Kubernetes's virtual addresses. What is left out is discovered.
type Services struct {
	Pos          Pos
	CIDRs        List[netip.Prefix] `spec:"cidrs"`
	DNS          List[netip.Addr]   `spec:"dns"`
	NodeLocalDNS List[netip.Addr]   `spec:"nodeLocalDNS"`
}

// An Expectation says what should become of a flow.
type Expectation struct {
	Pos      Pos
	From     Value[Party]    `spec:"from"`
	To       Value[Party]    `spec:"to"`
	Family   Value[Family]   `spec:"family"`
	Port     Value[int]      `spec:"port"`
	Protocol Value[Protocol] `spec:"protocol"`
	Verdict  Value[Verdict]  `spec:"verdict"`
	SeenAs   Value[SeenAs]   `spec:"seenAs"`
}

// An Ignore turns a finding into a note.
type Ignore struct {
	Pos    Pos
	ID     Value[string] `spec:"id"`
	Reason Value[string] `spec:"reason"`
}
