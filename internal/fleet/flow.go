package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Flow is a question: what becomes of connections from these to those?
type Flow struct {
	From     cluster.Party    `json:"from"`
	To       cluster.Party    `json:"to"`
	Family   cluster.Family   `json:"family"`
	Port     int              `json:"port,omitempty"`
	Protocol cluster.Protocol `json:"protocol,omitempty"`
}

// NamesWorkload reports whether either end is a workload. Only then can a policy, or the port, matter.
func (f Flow) NamesWorkload() bool {
	return f.From.Kind == cluster.WorkloadParty || f.To.Kind == cluster.WorkloadParty
}

// Destination is the receiver, with the protocol and port if they are given.
func (f Flow) Destination() string {
	text := strings.TrimSpace(f.To.String() + " " + strings.ToUpper(string(f.Protocol)))
	if f.Port != 0 {
		text += fmt.Sprintf(" port %d", f.Port)
	}
	return text
}

// Ports is the port of a connection, as policies see it.
type Ports struct {
	Protocol cluster.Protocol
	Number   uint16
	// Unnamed is set if it stands for all the ports that no rule names.
	Unnamed bool
}

func (p Ports) String() string {
	if p.Unnamed {
		return "arbitrary " + strings.ToUpper(string(p.Protocol)) + " ports"
	}
	return fmt.Sprintf("%s port %d", strings.ToUpper(string(p.Protocol)), p.Number)
}

func (f Flow) String() string {
	return fmt.Sprintf("%s -> %s (%s)", f.From, f.Destination(), f.Family)
}

// A Host is one end of a connection: a pod, a node, or something outside them.
type Host struct {
	// Kind is pod, node, internet, peer, control-plane, cloud or metadata; or
	// address, for whatever answers there.
	Kind cluster.PartyKind
	Node *Node  // of a node or a pod
	Pod  *Pod   // of a pod
	Name string // of a peer or a cloud service
	// Workload is the one that the pod plays, if any.
	Workload *cluster.Workload
	// Addr and Stands are set outside the nodes: one address, and all that it stands for.
	Addr   netip.Addr
	Stands []netip.Prefix
}

// PodHost returns the pod as an end of a connection.
func PodHost(p *Pod) Host { return Host{Kind: cluster.PodParty, Node: p.Node, Pod: p} }

// NodeHost returns the node as an end of a connection.
func NodeHost(n *Node) Host { return Host{Kind: cluster.NodeParty, Node: n} }

func (h Host) String() string {
	switch {
	case h.Pod != nil:
		return h.Pod.Name
	case h.Node != nil:
		return h.Node.Name
	default:
		return cluster.Party{Kind: h.Kind, Name: h.Name, Addr: h.Addr}.String()
	}
}

// Is reports whether the two are the same pod, node or outside party.
func (h Host) Is(other Host) bool {
	return h.Kind == other.Kind && h.Node == other.Node && h.Pod == other.Pod && h.Name == other.Name
}

// A Gap is why a connection cannot even be tried.
type Gap uint8

// The gaps.
const (
	NoGap           Gap = iota
	NoAddress           // the receiver has no address in the family
	PodsUnknown         // nothing says how the pods are addressed
	WrongDNS            // the pod is told an address that is not the cluster's DNS
	DNSUnknown          // the pod is told an address, and the Services' are not given
	PublicIPUnknown     // nothing says whether the node has a public address
	NoServices          // the orchestrator has no Services
)

// A Conn is one connection of a flow. All that it stands for fare alike.
type Conn struct {
	From, To Host
	// Dial is what the sender connects to: To itself, a mapped port, a Service or a public address.
	Dial netip.AddrPort
	Gap  Gap
	// Ports is set if the flow names a workload, and Lookup if it also goes to the pod's resolver.
	Ports  Ports
	Lookup bool
}

// SeenAs names the source address that the receiver of the connection saw.
func (f *Fleet) SeenAs(c Conn, source netip.Addr) cluster.SeenAs {
	from := c.From
	switch {
	case from.Node == nil && source == from.Addr:
		return cluster.SeenAs(from.Kind)
	case from.Pod != nil && slices.Contains(from.Pod.Addresses, source):
		return cluster.AsPod
	case from.Node != nil && source == from.Node.PublicIP:
		return cluster.AsPublicIP
	case from.Node != nil && from.Node.Owns(source), c.To.Node != nil && c.To.Node.Owns(source):
		return cluster.AsNode
	}
	if as, ok := f.exits[source]; ok {
		return as
	}
	return cluster.AsMixed
}

// A Fate is what became of a connection, or of a whole flow.
type Fate struct {
	Verdict cluster.Verdict `json:"verdict"`
	SeenAs  cluster.SeenAs  `json:"seenAs,omitempty"`
}

func (f Fate) String() string {
	if f.SeenAs == "" {
		return string(f.Verdict)
	}
	return fmt.Sprintf("%s as %s", f.Verdict, f.SeenAs)
}

// Join returns the fate of a flow that holds the connections of both. The zero Fate holds none.
func (f Fate) Join(other Fate) Fate {
	joined := f
	switch {
	case f.Verdict == "":
		return other
	case f.Verdict == other.Verdict:
	case f.works() && other.works():
		joined.Verdict = cluster.Unknown
	default:
		joined.Verdict = cluster.Partial
	}
	switch {
	case joined.Verdict == cluster.Unknown:
		joined.SeenAs = ""
	case f.SeenAs == "":
		joined.SeenAs = other.SeenAs
	case other.SeenAs != "" && other.SeenAs != f.SeenAs:
		joined.SeenAs = cluster.AsMixed
	}
	return joined
}

// works reports whether nothing is known to be dropped.
func (f Fate) works() bool { return f.Verdict == cluster.Delivered || f.Verdict == cluster.Unknown }
