//go:build linux

package bench

import (
	"slices"
	"time"
)

// settling lets the kernel finish freeing what was just deleted, so that no call is charged for it.
const settling = 200 * time.Millisecond

// turns has nodes alternate, so that whatever else the machine does falls on all alike.
type turns struct {
	nodes []*node
	// length is the number of calls in one turn.
	length int
	// flows is the number of conntrack entries of the node whose turn it is.
	flows  int
	holder *node
}

type samples map[*node][]time.Duration

// take has each node make so many calls. The order flips every round, because the
// kernel finishes some of one call's work during the next.
func (t *turns) take(calls int, call func(*node) time.Duration) samples {
	times := samples{}
	for done := 0; done < calls; done += t.length {
		for _, n := range t.nodes {
			t.handFlowsTo(n)
			for range min(t.length, calls-done) {
				times[n] = append(times[n], call(n))
			}
			n.checkConntrack(t.flows)
		}
		slices.Reverse(t.nodes)
	}
	return times
}

// handFlowsTo leaves only n with conntrack entries. Namespaces share one hash
// table, so a node that walks it would pay for the other's too.
func (t *turns) handFlowsTo(n *node) {
	if t.flows == 0 || t.holder == n {
		return
	}
	if t.holder != nil {
		t.holder.emptyConntrack()
	}
	if t.holder = n; n != nil {
		n.fillConntrack(t.flows)
	}
	time.Sleep(settling)
}

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
