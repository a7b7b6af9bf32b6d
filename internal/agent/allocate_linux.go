package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/eni"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// firstOfferLimit is how long the first pass waits for EC2. Nomad, which starts after that pass, needs the CNI file.
const firstOfferLimit = 20 * time.Second

// An allocation is the loop's side of getting addresses from EC2.
type allocation struct {
	// allocator is nil unless the node's pool allocates.
	allocator *eni.Allocator
	metrics   *eni.Metrics
	offers    chan struct{}
}

func newAllocation(s *status) allocation {
	return allocation{metrics: eni.NewMetrics(prometheus.WrapRegistererWithPrefix("plumbline_agent_", s.registry)), offers: make(chan struct{}, 1)}
}

// offered returns the ENIs to plan the node with, or nil if the pool does not allocate.
func (l *loop) offered(ctx context.Context, s *Spec, pool *cluster.Pool, ours bool) (*discover.Instance, error) {
	if !ours || !pool.Allocates() {
		return nil, nil
	}
	if l.allocator == nil {
		l.allocator = eni.Start(ctx, eni.Config{
			Dirs: l.hostDirs(), Log: l.Log, Metrics: l.metrics, Wake: l.offers,
			Outcome: func(err error) { l.status.outcome(ec2Part, err) },
		}, eni.Settings{Cluster: s.Cluster, Pool: pool})
		select {
		case <-l.allocator.Offered():
		case <-time.After(firstOfferLimit):
		case <-ctx.Done():
		}
	}
	select {
	case <-l.offers: // this pass serves it
	default:
	}
	offer := l.allocator.Offer()
	switch {
	case offer.Instance != nil:
		return offer.Instance, nil
	case offer.Shortage != "":
		return nil, waiting("this node's ENIs: " + offer.Shortage)
	}
	return nil, waiting("EC2 to describe this node's ENIs")
}

// allocateFor is called once the node is set up with the spec.
func (l *loop) allocateFor(s *Spec, pool *cluster.Pool, ours bool) (changes []string, err error) {
	if ours && pool.Allocates() {
		l.allocator.Configure(eni.Settings{Cluster: s.Cluster, Pool: pool, Applied: true})
		return nil, nil
	}
	if l.next == nil || l.next == s { // or the spec that waits would start it again at every pass
		l.stopAllocating()
	}
	// The pool's closed addresses matter for as long as the metadata service may list them.
	if info, err := os.Stat(filepath.Join(l.Request.Dirs.State, ipam.PoolFile)); err == nil && l.allocator == nil && time.Since(info.ModTime()) > eni.Lag {
		return host.DropPool(l.Request.Dirs.State)
	}
	return nil, nil
}

func (l *loop) stopAllocating() {
	if l.allocator != nil {
		l.allocator.Stop()
		l.allocator = nil
		l.status.outcome(ec2Part, nil)
	}
}

// unstocked says why the plan has no address at all for a pod, if so.
func (l *loop) unstocked(p *plan.Node) error {
	if !slices.ContainsFunc(p.Network.Stacks, func(s plan.Stack) bool { return len(s.Blocks) == 0 }) {
		return nil
	}
	if l.allocator != nil {
		if why := l.allocator.Offer().Shortage; why != "" {
			return errors.New("the node has no addresses for pods: " + why)
		}
	}
	return waiting("EC2 to assign this node's first addresses for pods")
}
