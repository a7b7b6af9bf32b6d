package cluster

import "strings"

// An EgressKind is the target of a subnet's default route.
type EgressKind string

// The ways out.
const (
	InternetGateway EgressKind = "internet-gateway"
	NATGateway      EgressKind = "nat-gateway" // IPv4 only
	EgressOnly      EgressKind = "egress-only" // IPv6 only
	ViaPeer         EgressKind = "peer:NAME"
	NoEgress        EgressKind = "none"
)

// An Egress is a subnet's way out. An unknown one is told by its [Source].
type Egress struct {
	Kind EgressKind
	Peer string // with ViaPeer
}

// UnmarshalText reads a way out; all but a peer's name may be in any letter case.
func (e *Egress) UnmarshalText(text []byte) error {
	*e = Egress{}
	if kind, name, _ := strings.Cut(strings.TrimSpace(string(text)), ":"); strings.EqualFold(kind, "peer") && name != "" {
		*e = Egress{ViaPeer, strings.TrimSpace(name)}
		return nil
	}
	return choose(&e.Kind, text, "way out", InternetGateway, NATGateway, EgressOnly, ViaPeer, NoEgress)
}

func (e Egress) String() string {
	if e.Kind == ViaPeer {
		return "peer:" + e.Peer
	}
	return string(e.Kind)
}
