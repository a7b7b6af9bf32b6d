package node

import (
	"math/big"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Status is what Plumbline has on a node. It has no networks if the node is not set up.
type Status struct {
	Networks []Network `json:"networks"`
	Pods     []Pod     `json:"pods"`
	// Gaps say why the rest may not be the whole truth.
	Gaps []string `json:"gaps"`
	// Dirs has the state and run directories that were read.
	Dirs Dirs `json:"-"`
}

// A NetworkKind says where a network's settings come from.
type NetworkKind string

// The kinds of network.
const (
	Managed    NetworkKind = "managed"    // the plan of node up or the agent
	Standalone NetworkKind = "standalone" // a CNI file that names plumbline-cni
	DropIn     NetworkKind = "drop-in"    // a CNI file that names the reference plugins
)

// A Network is one that Plumbline attaches pods to.
type Network struct {
	Name string      `json:"name"`
	Kind NetworkKind `json:"kind"`
	// Link is empty if another plugin makes the pods' interfaces.
	Link         cluster.Link `json:"link,omitempty"`
	Capabilities Capabilities `json:"capabilities"`
	// Faults say why it is not ready.
	Faults []string `json:"faults"`
	Pools  []Pool   `json:"pools"`
}

// Capabilities are read back from the kernel. The zero value claims nothing.
type Capabilities struct {
	Ready         bool             `json:"ready"`
	Hairpin       bool             `json:"hairpin"`
	NetworkPolicy bool             `json:"networkPolicy"`
	Families      []cluster.Family `json:"families"`
	Masquerade    []cluster.Family `json:"masquerade"`
	MTU           int              `json:"mtu,omitempty"`
}

// A Pool is a network's addresses for this node's pods in one family.
type Pool struct {
	Family cluster.Family `json:"family"`
	Ranges []netip.Prefix `json:"ranges"`
	Used   int            `json:"used"`
	Size   *big.Int       `json:"size"`
	// Grows means that an agent gets more from the cloud, and Shortage says why it cannot.
	Grows    bool   `json:"grows,omitempty"`
	Shortage string `json:"shortage,omitempty"`
}

// A Pod is one interface of one container.
type Pod struct {
	// Kubernetes gives Namespace and Name, and Nomad gives Job and Allocation.
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	Job        string `json:"job,omitempty"`
	Allocation string `json:"allocation,omitempty"`

	Container string `json:"container"`
	Interface string `json:"interface"`
	Network   string `json:"network"`
	// HostLink is the node's end of the veth, unless another plugin made it.
	HostLink  string       `json:"hostLink,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Ports     []Port       `json:"ports"`
	// Stale means that the pod is gone, and its lease not yet reclaimed.
	Stale bool `json:"stale"`
}

// A Port is a port of the node that leads to a pod, in one family.
type Port struct {
	Protocol      string     `json:"protocol"`
	HostIP        netip.Addr `json:"hostIP"`
	HostPort      uint16     `json:"hostPort"`
	ContainerPort uint16     `json:"containerPort"`
	// Mapped means that the kernel has it.
	Mapped bool `json:"mapped"`
}
