package cluster

import (
	"net/netip"
	"slices"
)

// UnderMultus reports whether the runtime calls Multus for these pods, and Multus their dataplane.
func (c *Cluster) UnderMultus(pods *Pods) bool {
	return c.Orchestrator.V == Kubernetes && slices.Contains(pods.Alongside.Values(), Multus)
}

// A FurtherNetwork is a NetworkAttachmentDefinition: a network that pods may have besides the cluster's.
type FurtherNetwork struct {
	Pos             Pos // of its name
	Namespace, Name string
	// CNIName is the name under which a node keeps its leases.
	CNIName string
	// Ours is set if it is a standalone network of our plugin.
	Ours bool
	// Segment names the node's link and VLAN that it lies on, if its configuration does.
	Segment string
	// Shared is set if its addresses are handed out for the whole cluster, by range and not by name.
	Shared bool
	Ranges []FurtherRange
	// Routes are added to a pod's main table. One may be a default route.
	Routes []Value[netip.Prefix]
	// Faults are why no pod can be attached to it.
	Faults Problems
}

// String is NAMESPACE/NAME.
func (n *FurtherNetwork) String() string { return n.Namespace + "/" + n.Name }

// A FurtherRange is a range to which a further interface leads.
type FurtherRange struct {
	Value[netip.Prefix]
	// Pool is the part of it from which pods get addresses.
	Pool []netip.Prefix
}

// Attachments are what a workload's annotations ask of Multus.
type Attachments struct {
	// Pos is that of the first such annotation. It is zero if there is none.
	Pos  Pos
	List []Attachment
	// Faults are why Multus would refuse the pod.
	Faults Problems
}

// An Attachment asks for one interface.
type Attachment struct {
	Pos Pos
	// Network is NAMESPACE/NAME.
	Network string
	// Addresses have the length that was written, or else stand alone.
	Addresses []Value[netip.Prefix]
	// Gateways is set, perhaps to none, if the default route is to be this interface's.
	Gateways List[netip.Addr]
	// InsteadOfCluster is set if it takes the place of the cluster's network.
	InsteadOfCluster bool
}
