package cluster

import "net/netip"

// A NetworkPolicy is an object of networking.k8s.io/v1, with its defaults filled in. Package policy says what it means.
type NetworkPolicy struct {
	Pos             Pos
	Namespace, Name string
	Selector        Selector
	// Rules has an entry, be it empty, for each direction in which the policy isolates the pods that it selects.
	Rules map[Direction][]PolicyRule
}

func (p *NetworkPolicy) String() string { return p.Namespace + "/" + p.Name }

// Ranges lists the ranges of its ipBlocks, and their exceptions.
func (p *NetworkPolicy) Ranges() (ranges []netip.Prefix) {
	for _, d := range Directions() {
		for _, rule := range p.Rules[d] {
			for _, peer := range rule.Peers {
				if peer.Block.IsValid() {
					ranges = append(append(ranges, peer.Block), peer.Except...)
				}
			}
		}
	}
	return ranges
}

// EnforcesPolicy reports whether NetworkPolicy has any effect on these pods.
func (p *Pods) EnforcesPolicy() bool { return p.NetworkPolicy.V && !p.Dataplane.V.Profile().NoPolicy }

// A Direction is that of a connection, as the pod that a policy selects sees it.
type Direction string

// The directions.
const (
	Inbound  Direction = "ingress"
	Outbound Direction = "egress"
)

// Directions lists both.
func Directions() []Direction { return []Direction{Inbound, Outbound} }

// A PolicyRule allows any of its peers on any of its ports. An empty list stands for all.
type PolicyRule struct {
	Pos   Pos
	Peers []PolicyPeer
	Ports []PolicyPort
}

// A PolicyPeer is a block of addresses if Block is valid, and else pods.
type PolicyPeer struct {
	Pos    Pos
	Block  netip.Prefix
	Except []netip.Prefix
	// Namespaces is nil for the policy's own.
	Namespaces *Selector
	Pods       Selector
}

// A PolicyPort is the ports from First to Last, or the receiving pod's port of that Name.
type PolicyPort struct {
	Protocol    Protocol
	First, Last uint16
	Name        string
}

// A Protocol is one that has ports.
type Protocol string

// The protocols.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	SCTP Protocol = "sctp"
)

// UnmarshalText reads a protocol in any letter case.
func (p *Protocol) UnmarshalText(text []byte) error {
	return choose(p, text, "protocol", TCP, UDP, SCTP)
}

// Labels are those of a pod or a namespace.
type Labels map[string]string

// A Selector matches labels that meet all its requirements. An empty one matches any.
type Selector []Requirement

// A Requirement is that a label is there, with one of the Values if there are any, or with Not the opposite.
type Requirement struct {
	Key    string
	Values []string
	Not    bool
}

// A ContainerPort is a port that a pod declares.
type ContainerPort struct {
	Name     string
	Protocol Protocol
	Number   uint16
}

// PolicyUnenforceable is what Plumbline's own agent refuses.
const PolicyUnenforceable RefusalKind = "network-policy-unenforceable"

// PolicyRefusals says why Plumbline cannot enforce NetworkPolicy on the pods, if that is asked.
func PolicyRefusals(c *Cluster, pods *Pods) []Refusal {
	var reason string
	switch {
	case !pods.NetworkPolicy.V:
		return nil
	case c.Orchestrator.V == Nomad:
		reason = "networkPolicy is on, and Nomad has no NetworkPolicy to enforce"
	case pods.Link.V == Bridge:
		reason = "networkPolicy needs link: routed, since pods on a bridge reach each other past the node's rules"
	default:
		return nil
	}
	return []Refusal{{Kind: PolicyUnenforceable, Pos: pods.NetworkPolicy.Pos, Reason: reason, Certain: true}}
}
