package fleet

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Casting says which stand-ins play a flow that names a workload. Workloads may run on any node, so many flows share one.
type Casting struct {
	// Flow has pod or node in each workload's place, and no port.
	Flow Flow
	// Near is set if the receiver may also run on the sender's node, and Itself if it is the sender.
	Near, Itself bool
}

// Casting returns who plays the flow.
func (f *Fleet) Casting(flow Flow) Casting {
	m := &f.Cluster.Manifests
	c := Casting{Flow: Flow{From: m.Role(flow.From), To: m.Role(flow.To), Family: flow.Family}}
	from, to := m.Named(flow.From), m.Named(flow.To)
	c.Itself = to != nil && to == from && to.Kind == "Pod"
	c.Near = to != nil && (to != from || to.Kind != "DaemonSet")
	return c
}

// ConnsOf is [Fleet.Conns] for a casting. What lies outside the nodes is also split at the cuts.
func (f *Fleet) ConnsOf(c Casting, cuts []netip.Prefix) (conns []Conn) {
	finer := *f
	if len(cuts) > 0 {
		finer.blockCuts = newCutList(f.blockCuts.sorted, cuts)
	}
	if !c.Itself {
		conns = finer.Conns(c.Flow)
	}
	from, to := f.onNodes(c.Flow.From), c.Flow.To.Kind
	if !c.Near || !livesOnNodes(from.Kind) {
		return conns
	}
	if to == cluster.PodParty && !c.Itself {
		to = cluster.NeighborParty
	}
	for _, n := range f.nodesOf(from.Pool) {
		senders := podHosts(n)
		if from.Kind == cluster.NodeParty {
			senders = []Host{NodeHost(n)}
		}
		for _, sender := range senders {
			conns = append(conns, slices.DeleteFunc(f.toNode(sender, n, to, c.Flow.Family), func(near Conn) bool { return c.Itself && near.To.Pod != sender.Pod })...)
		}
	}
	return conns
}

// mostPolicyCuts bounds the stand-ins that policies add, as each of their ranges among the nodes and pods costs one to a class.
const mostPolicyCuts = 8

// PolicyCuts lists the widest of the ipBlocks that tell the cluster's own nodes or pods apart, and reports whether those are all.
// A single address is taken to be that of another host.
func PolicyCuts(c *cluster.Cluster) (cuts []netip.Prefix, complete bool) {
	own := newCutList(clusterRanges(c))
	for _, p := range c.Manifests.Policies {
		for _, r := range p.Ranges() {
			if around := own.narrowest(r.Addr()); around.IsValid() && around.Bits() < r.Bits() && !r.IsSingleIP() {
				cuts = append(cuts, r)
			}
		}
	}
	cuts = newCutList(cuts).sorted
	slices.SortStableFunc(cuts, func(a, b netip.Prefix) int { return a.Bits() - b.Bits() })
	return cuts[:min(len(cuts), mostPolicyCuts)], len(cuts) <= mostPolicyCuts
}

// policyLists adds to [PolicyCuts] the wider ipBlocks, which may hold one pool's range and not another's.
func policyLists(c *cluster.Cluster) []netip.Prefix {
	lists, _ := PolicyCuts(c)
	own := newCutList(clusterRanges(c))
	for _, p := range c.Manifests.Policies {
		for _, r := range p.Ranges() {
			if slices.ContainsFunc(own.overlapping([]netip.Prefix{r}), func(o netip.Prefix) bool { return r.Bits() <= o.Bits() }) {
				lists = append(lists, r)
			}
		}
	}
	return newCutList(lists).sorted
}

// WithSpares is [New] with further pods on each node, which take part in no flow.
func WithSpares(c *cluster.Cluster, podsPerNode, spares int) (*Fleet, error) {
	podsPerNode = max(podsPerNode, PodsPerNode)
	f, err := New(c, podsPerNode+spares)
	if err != nil {
		return nil, err
	}
	for _, n := range f.Nodes {
		for i, pod := range n.Pods {
			pod.Spare = i >= podsPerNode
		}
	}
	return f, nil
}
