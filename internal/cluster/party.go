package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A PartyKind is a kind of thing at one end of a flow.
type PartyKind string

// The kinds of party.
const (
	PodParty          PartyKind = "pod"
	NodeParty         PartyKind = "node"
	NeighborParty     PartyKind = "neighbor"
	SelfParty         PartyKind = "self"
	HostPortParty     PartyKind = "hostport"
	ServiceParty      PartyKind = "service"
	DNSParty          PartyKind = "dns"
	InternetParty     PartyKind = "internet"
	ControlPlaneParty PartyKind = "control-plane"
	MetadataParty     PartyKind = "metadata"
	PeerParty         PartyKind = "peer"
	CloudParty        PartyKind = "cloud"
	WorkloadParty     PartyKind = "workload"
	AddressParty      PartyKind = "address"
)

// A Party names one end of a flow, such as "pod@workers" or "peer:office".
type Party struct {
	Kind PartyKind
	Pool string     // narrows a pod or node
	Name string     // of a peer, cloud service or workload
	Addr netip.Addr // with AddressParty
}

// UnmarshalText reads a party; all but names may be in any letter case.
func (p *Party) UnmarshalText(text []byte) error {
	word := strings.TrimSpace(string(text))
	if a, err := netip.ParseAddr(word); err == nil && a.Zone() == "" {
		*p = Party{Kind: AddressParty, Addr: a.Unmap()}
		return nil
	}
	head, separator, name := word, "", ""
	if i := strings.IndexAny(word, "@:"); i >= 0 && i < len(word)-1 {
		head, separator, name = word[:i], word[i:i+1], strings.TrimSpace(word[i+1:])
	}
	kind := PartyKind(strings.ToLower(head))
	plain := []PartyKind{
		PodParty, NodeParty, NeighborParty, SelfParty, HostPortParty, ServiceParty,
		DNSParty, InternetParty, ControlPlaneParty, MetadataParty,
	}
	switch {
	case separator == "" && slices.Contains(plain, kind):
		*p = Party{Kind: kind}
	case separator == "@" && (kind == PodParty || kind == NodeParty):
		*p = Party{Kind: kind, Pool: name}
	case separator == ":" && kind == PeerParty:
		*p = Party{Kind: kind, Name: name}
	case separator == ":" && kind == CloudParty:
		*p = Party{Kind: kind, Name: strings.ToLower(name)}
	case separator == ":" && kind == PodParty && strings.Contains(name, "/"):
		*p = Party{Kind: WorkloadParty, Name: name}
	default:
		var forms []string
		for _, k := range plain {
			forms = append(forms, string(k))
		}
		forms = append(forms, "pod@POOL", "node@POOL", "pod:NAMESPACE/NAME", "peer:NAME", "cloud:SERVICE", "an IP address")
		return fmt.Errorf("%q is not the end of a flow: %s", word, spelling.Hint(word, forms))
	}
	return nil
}

// MarshalText writes the form that UnmarshalText reads.
func (p Party) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p Party) String() string {
	switch {
	case p.Kind == AddressParty:
		return p.Addr.String()
	case p.Kind == WorkloadParty:
		return "pod:" + p.Name
	case p.Pool != "":
		return string(p.Kind) + "@" + p.Pool
	case p.Name != "":
		return string(p.Kind) + ":" + p.Name
	default:
		return string(p.Kind)
	}
}
