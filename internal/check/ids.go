package check

import (
	"maps"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/reach"
)

// An ID names a kind of finding, for good. Each [reach.Cause] is one.
type ID string

// The findings that no dropped packet stands behind.
const (
	RangeExhausted    ID = "range-exhausted"
	UnexpectedSource  ID = "unexpected-source"
	UnexpectedVerdict ID = "unexpected-verdict"
)

// IDs lists every kind of finding.
func IDs() []ID { return slices.Sorted(maps.Keys(remedies())) }

func remedies() map[ID]string {
	return map[ID]string{
		ID(reach.AsymmetricPath):     "make replies leave by the interface that the request came in on: turn masquerade off, or except that network from it",
		ID(reach.HairpinOff):         "set pods.hairpin to true, or declare {from: pod, to: self, verdict: dropped}",
		ID(reach.InboundClosed):      "route the subnet through an internet gateway, or reach it through a load balancer",
		ID(reach.IsolatedInterface):  "keep nodeIP on an interface that stands in a subnet",
		ID(reach.MetadataClosed):     "raise metadataHopLimit to 2, and masquerade towards link-local addresses",
		ID(reach.NATSkipsSource):     "add the range to the subnet's natSources, or turn masquerade on",
		ID(reach.NoAddress):          "give both ends an address in that family, or name the family that the flow uses",
		ID(reach.NoPodRoute):         "route the pod blocks in the fabric (network.routesPods), or set pods.routing to tunnel",
		ID(reach.NoPublicAddress):    "masquerade behind nodes that have public addresses, or route the subnet through a NAT gateway",
		ID(reach.NoReturnRoute):      "turn masquerade on, or route the pod blocks in the fabric (network.routesPods)",
		ID(reach.NoRoute):            "add the route or an endpoint, or declare the flow dropped",
		ID(reach.NodeLocalAddresses): "reach such pods through mapped ports, or use addresses: node-blocks",
		ID(reach.PeerCannotAnswer):   "masquerade towards the peer (masquerade.always), or have it route the range (routesBack)",
		ID(reach.ShadowedRoute):      "move one of the overlapping ranges",
		ID(reach.SourceDestCheck):    "set sourceDestCheck to false, or keep pods' addresses off the fabric with a tunnel and masquerade",
		ID(reach.TunnelMismatch):     "give the pools the same dataplane, routing and tunnel",
		ID(reach.WrongDNS):           "leave clusterDNS out so that it is discovered, or set it to the DNS Service's address",

		ID(reach.DataplaneUnknown):  "state it under pods, in a spec beside this file",
		ID(reach.DNSUnknown):        "give services.cidrs or services.dns",
		ID(reach.EgressUnknown):     "give the subnet's egress, or egress6 for IPv6",
		ID(reach.FabricUnknown):     "give network.routesPods and the pool's sourceDestCheck, or name the destination as a peer",
		ID(reach.InterfaceUnknown):  "put the interface in a subnet, or leave the default route on the primary one",
		ID(reach.NATSourcesUnknown): "give the subnet's natSources",
		ID(reach.NoSuchFlow):        "remove the expectation, or give the pools the nodes for it",
		ID(reach.PeerRoutesUnknown): "list all that the peer routes in its routesBack",

		RangeExhausted:    "use a wider range",
		UnexpectedSource:  "change what is masqueraded, or the expectation's seenAs",
		UnexpectedVerdict: "change the network, or the expectation's verdict",
	}
}
