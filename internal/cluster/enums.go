package cluster

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// choose sets *dst to the choice that text names, in any letter case.
func choose[T ~string](dst *T, text []byte, what string, choices ...T) error {
	word := strings.TrimSpace(string(text))
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(word, string(choice)) {
			*dst = choice
			return nil
		}
		names[i] = string(choice)
	}
	return &ChoiceError{what, word, names}
}

// A ChoiceError is a word that is none of a setting's choices.
type ChoiceError struct {
	what, word string
	Choices    []string
}

func (e *ChoiceError) Error() string {
	return fmt.Sprintf("unknown %s %q: %s", e.what, e.word, spelling.Hint(e.word, e.Choices))
}

// An Orchestrator schedules the pods.
type Orchestrator string

// The orchestrators.
const (
	Kubernetes Orchestrator = "kubernetes"
	Nomad      Orchestrator = "nomad"
)

// UnmarshalText reads an orchestrator in any letter case.
func (o *Orchestrator) UnmarshalText(text []byte) error {
	return choose(o, text, "orchestrator", Kubernetes, Nomad)
}

// A Provider owns the fabric between the nodes.
type Provider string

// The providers.
const (
	Metal         Provider = "metal"
	AWS           Provider = "aws"
	GCP           Provider = "gcp"
	OtherProvider Provider = "other"
)

// UnmarshalText reads a provider in any letter case.
func (p *Provider) UnmarshalText(text []byte) error {
	return choose(p, text, "provider", Metal, AWS, GCP, OtherProvider)
}

// IsCloud reports whether the provider is a cloud whose rules are known.
func (p Provider) IsCloud() bool { return p == AWS || p == GCP }

// SharesLink reports whether nodes in one subnet can use each other as next hops.
func (p Provider) SharesLink() bool { return p != GCP }

// An EndpointType says how a cloud service is reached privately.
type EndpointType string

// The endpoint types.
const (
	InterfaceEndpoint EndpointType = "interface" // has an address in the VPC
	GatewayEndpoint   EndpointType = "gateway"   // keeps its public address
)

// UnmarshalText reads an endpoint type in any letter case.
func (t *EndpointType) UnmarshalText(text []byte) error {
	return choose(t, text, "endpoint type", InterfaceEndpoint, GatewayEndpoint)
}

// A Dataplane is the program that networks the pods. See [Profile].
type Dataplane string

// The dataplanes.
const (
	Plumbline      Dataplane = "plumbline"
	Cilium         Dataplane = "cilium"
	Calico         Dataplane = "calico"
	Flannel        Dataplane = "flannel"
	Kubenet        Dataplane = "kubenet"
	AmazonVPC      Dataplane = "amazon-vpc"
	GKE            Dataplane = "gke"
	NomadBridge    Dataplane = "nomad-bridge"
	OtherDataplane Dataplane = "other"
)

// Dataplanes lists every dataplane that has a profile.
func Dataplanes() []Dataplane {
	return []Dataplane{Plumbline, Cilium, Calico, Flannel, Kubenet, AmazonVPC, GKE, NomadBridge, OtherDataplane}
}

// UnmarshalText reads a dataplane in any letter case.
func (d *Dataplane) UnmarshalText(text []byte) error {
	return choose(d, text, "dataplane", Dataplanes()...)
}

// A Companion is another CNI on the node: Multus, or a dataplane's name.
type Companion string

// Multus adds interfaces beside the cluster network's.
const Multus Companion = "multus"

// UnmarshalText reads a companion in any letter case.
func (c *Companion) UnmarshalText(text []byte) error {
	choices := []Companion{Multus}
	for _, d := range Dataplanes() {
		choices = append(choices, Companion(d))
	}
	return choose(c, text, "CNI", choices...)
}

// An AddressSource says where pods' addresses come from.
type AddressSource string

// The address sources.
const (
	NodeBlocks AddressSource = "node-blocks"
	NodeLocal  AddressSource = "node-local"
	AWSENI     AddressSource = "aws-eni"
	GCPAlias   AddressSource = "gcp-alias"
)

// UnmarshalText reads an address source in any letter case.
func (a *AddressSource) UnmarshalText(text []byte) error {
	return choose(a, text, "address source", NodeBlocks, NodeLocal, AWSENI, GCPAlias)
}

// Cloud returns the provider that assigns these addresses, or "" if none does.
func (a AddressSource) Cloud() Provider {
	switch a {
	case AWSENI:
		return AWS
	case GCPAlias:
		return GCP
	default:
		return ""
	}
}

// HasBlocks reports whether each node gets a block of the pod ranges.
func (a AddressSource) HasBlocks() bool { return a == NodeBlocks || a == GCPAlias }

// A Routing is how a pod's packet gets to another node's block.
type Routing string

// The routings.
const (
	Tunnelled   Routing = "tunnel"
	Direct      Routing = "direct"
	CrossSubnet Routing = "cross-subnet"
)

// UnmarshalText reads a routing in any letter case.
func (r *Routing) UnmarshalText(text []byte) error {
	return choose(r, text, "routing", Tunnelled, Direct, CrossSubnet)
}

// A Tunnel is an encapsulation.
type Tunnel string

// The tunnels.
const (
	VXLAN     Tunnel = "vxlan"
	Geneve    Tunnel = "geneve"
	IPIP      Tunnel = "ipip"
	WireGuard Tunnel = "wireguard"
)

// Tunnels lists the encapsulations.
func Tunnels() []Tunnel { return []Tunnel{VXLAN, Geneve, IPIP, WireGuard} }

// UnmarshalText reads a tunnel in any letter case.
func (t *Tunnel) UnmarshalText(text []byte) error { return choose(t, text, "tunnel", Tunnels()...) }

// Overhead is the bytes that the tunnel adds to a packet that it carries over the given family.
func (t Tunnel) Overhead(over Family) int {
	extra := Pick(over, 0, 20)
	switch t {
	case IPIP:
		return 20 + extra
	case WireGuard:
		return 60 + extra
	default:
		return 50 + extra
	}
}

// A Link is how a pod is wired to its node.
type Link string

// The links.
const (
	Routed Link = "routed"
	Bridge Link = "bridge"
)

// UnmarshalText reads a link in any letter case.
func (l *Link) UnmarshalText(text []byte) error { return choose(l, text, "link", Routed, Bridge) }

// A Verdict is what becomes of a flow.
type Verdict string

// The verdicts.
const (
	Delivered Verdict = "delivered" // there and back
	Dropped   Verdict = "dropped"
	Partial   Verdict = "partial" // some senders, receivers or addresses work and others don't
	Unknown   Verdict = "unknown"
)

// UnmarshalText reads a verdict in any letter case.
func (v *Verdict) UnmarshalText(text []byte) error {
	return choose(v, text, "verdict", Delivered, Dropped, Partial, Unknown)
}

// SeenAs names the source that the far end of a flow sees.
type SeenAs string

// The sources.
const (
	AsPod          SeenAs = "pod"
	AsNode         SeenAs = "node" // any address of the sender's node, its pod gateway included
	AsPublicIP     SeenAs = "public-ip"
	AsNATGateway   SeenAs = "nat-gateway"
	AsPeer         SeenAs = "peer"
	AsInternet     SeenAs = "internet"
	AsControlPlane SeenAs = "control-plane"
	AsMixed        SeenAs = "mixed"
)

// UnmarshalText reads a source in any letter case.
func (s *SeenAs) UnmarshalText(text []byte) error {
	return choose(s, text, "source",
		AsPod, AsNode, AsPublicIP, AsNATGateway, AsPeer, AsInternet, AsControlPlane, AsMixed)
}
