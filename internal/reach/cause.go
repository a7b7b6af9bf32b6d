package reach

import (
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Cause is the kind of thing that keeps a connection from being delivered.
// Its text is the id of the finding that reports it, so it never changes.
type Cause string

// What drops a connection.
const (
	AsymmetricPath          Cause = "asymmetric-path"
	HairpinOff              Cause = "hairpin-off"
	InboundClosed           Cause = "inbound-closed"
	IsolatedInterface       Cause = "isolated-interface"
	MetadataClosed          Cause = "metadata-closed"
	NATSkipsSource          Cause = "nat-skips-source"
	NoAddress               Cause = "no-address"
	NoPodRoute              Cause = "no-pod-route"
	NoPublicAddress         Cause = "no-public-address"
	NoReturnRoute           Cause = "no-return-route"
	NoRoute                 Cause = "no-route"
	NodeLocalAddresses      Cause = "node-local-addresses"
	PeerCannotAnswer        Cause = "peer-cannot-answer"
	PolicyBlocksDNS         Cause = "policy-blocks-dns"
	PolicyDenies            Cause = "policy-denies"
	PolicySourceMasqueraded Cause = "policy-source-masqueraded"
	ShadowedRoute           Cause = "shadowed-route"
	SourceDestCheck         Cause = "source-dest-check"
	TunnelMismatch          Cause = "tunnel-mismatch"
	WrongDNS                Cause = "wrong-dns"
)

// What leaves a connection unknown.
const (
	DataplaneUnknown  Cause = "dataplane-unknown"
	DNSUnknown        Cause = "dns-unknown"
	EgressUnknown     Cause = "egress-unknown"
	FabricUnknown     Cause = "fabric-unknown"
	InterfaceUnknown  Cause = "interface-unknown"
	NATSourcesUnknown Cause = "nat-sources-unknown"
	NoSuchFlow        Cause = "flow-unknown"
	PeerRoutesUnknown Cause = "peer-routes-unknown"
)

// Verdict is what the cause makes of a connection.
func (c Cause) Verdict() cluster.Verdict {
	if strings.HasSuffix(string(c), "-unknown") {
		return cluster.Unknown
	}
	return cluster.Dropped
}

// IsPolicy reports whether a NetworkPolicy is the cause.
func (c Cause) IsPolicy() bool { return strings.HasPrefix(string(c), "policy-") }
