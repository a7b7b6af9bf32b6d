//go:build linux

package faults_test

import (
	"errors"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

// together makes the call for all the pods at once.
func together(t *testing.T, pods []*pod, call func(*pod) error) {
	t.Helper()
	const lockLimit = 30 * time.Second
	errs := make([]error, len(pods))
	var group sync.WaitGroup
	for i, p := range pods {
		group.Go(func() {
			start := time.Now()
			errs[i] = call(p)
			// On a crowded machine the queue can outlast the limit, and a runtime then tries again.
			for range 3 {
				if failure, _ := errors.AsType[*types.Error](errs[i]); failure != nil && failure.Code == types.ErrTryAgainLater && time.Since(start) > lockLimit {
					errs[i] = call(p)
				}
			}
		})
	}
	start := time.Now()
	group.Wait()
	t.Logf("%d calls took %s", len(pods), time.Since(start).Round(time.Millisecond))
	must(t, errors.Join(errs...))
}

func TestTwoHundredAddsAtOnceOnAFreshNode(t *testing.T) {
	twin := newNode(t)
	must(t, twin.start(twin.standalone(88, "routed")).del())

	n := newNode(t)
	network := n.standalone(88, "routed")
	pods := make([]*pod, 200)
	for i := range pods {
		pods[i] = n.pod(network)
	}
	together(t, pods, (*pod).add)
	given := map[netip.Addr]bool{}
	for _, p := range pods {
		for _, a := range p.addrs {
			given[a] = true
		}
	}
	if len(given) != 2*len(pods) {
		t.Errorf("%d pods have %d addresses among them", len(pods), len(given))
	}
	// In IPv4 alone, since the machine's namespaces share one small table of neighbors.
	for _, p := range pods {
		if _, err := n.router.Probe("tcp", netip.AddrPortFrom(n.addrs[0], p.port)); err != nil {
			t.Fatal(err)
		}
	}
	together(t, pods, (*pod).del)
	n.wantHoldings(twin.holdings())
}
