// Package kubernetes is the agent's side of the Kubernetes API. It learns the
// members from the Nodes, and writes what this node can do to its own Node.
package kubernetes

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Prefix starts the names of our labels and annotations.
const Prefix = "plumbline.cni/"

const (
	// PoolLabel is the operator's way to name a node's pool.
	PoolLabel = Prefix + "pool"
	// AddressesAnnotation holds the addresses that a node's agent chose. The kubelet
	// may report another interface's, and unless told reports only one family.
	AddressesAnnotation = Prefix + "addresses"
)

const (
	nodesPath = "/api/v1/nodes"
	// answerLimit is how long the API server may keep silent when asked.
	answerLimit = 10 * time.Second
)

// A roster is what this package needs of an [agent.Roster].
type roster interface {
	SetSelf(plan.Member)
	Replace([]plan.Member)
	Put(plan.Member)
	Remove(name string)
	Trouble(error)
	Wanted() bool
	Pools() []string
}

// An Orchestrator is an [agent.Orchestrator] for one node of one cluster.
type Orchestrator struct {
	api  *kubeapi.Client
	name string
	// patience is answerLimit, but in tests.
	patience time.Duration

	mu     sync.Mutex // guards all below
	roster roster
	// self is nil while there is no Node of our name.
	self *node
	// others are the Nodes that have blocks.
	others map[string]peer
	// held are the blocks that this node has been given, and rival is why it was given none, if so.
	held  []netip.Prefix
	rival string
	// follows tells whether the other Nodes are watched, and relist starts over when that is to change.
	follows bool
	relist  context.CancelFunc

	// told has the names of recent Events, with when they were made. Only Publish uses it.
	told map[string]time.Time
}

// New returns the orchestrator of the named node. It contacts nothing.
func New(api *kubeapi.Client, nodeName string) *Orchestrator {
	return &Orchestrator{api: api, name: nodeName, patience: answerLimit, told: map[string]time.Time{}}
}
