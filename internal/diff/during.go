package diff

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// walkRollout returns a flow's state in the mixed fleet, and whether something
// happens to it there that happens in neither version.
func (c *comparison) walkRollout(before, after *baseline) (State, bool) {
	r, flow := c.rollout, after.Flow
	trips := r.trips(flow)
	if len(trips) == 0 {
		return stateOf(c.next.World, after.Answer), false
	}
	var worst *reach.Trip
	for i := range trips {
		t := &trips[i]
		if !r.isOld(t.From.Node) && !r.isOld(t.To.Node) {
			continue
		}
		was, will := before.verdictOf(*t, r.classOf), after.verdictOf(*t, r.classOf)
		if fails(was) || fails(will) || c.closed(flow, *t) {
			continue
		}
		id, severity, verb := check.RolloutBreaksFlow, check.Error, "cannot always reach"
		sure := was == cluster.Delivered && will == cluster.Delivered
		switch mismatch := r.mtuMismatch(*t); {
		case t.Verdict == cluster.Dropped:
			t.Reason = r.whyDropped(*t)
		case mismatch != "":
			id, verb = check.RolloutMTUMismatch, "may lose large packets to"
			t.Verdict, t.Reason = cluster.Partial, mismatch
		case sure && t.Verdict == cluster.Unknown:
			id, severity, verb = check.RolloutUnknown, check.Warning, "may or may not reach"
		case sure && !before.shows(t.SeenAs) && !after.shows(t.SeenAs):
			id, severity, verb = check.RolloutChangesSource, check.Warning, fmt.Sprintf("are at times seen as %s by", t.SeenAs)
		default:
			continue
		}
		t.Pos = r.blame(*t, id)
		c.ledger.record(flow, entry{check.NewFinding(id, severity, t.Pos, ""), "during the rollout, ", verb, t.Reason})
		if worst == nil || gravity(t.Verdict) > gravity(worst.Verdict) {
			worst = t
		}
	}
	state := stateOf(r.World, reach.Summarise(flow, trips))
	if worst != nil {
		state.Trip, state.Reason = *worst, r.between(*worst)+": "+worst.Reason
	}
	return state, worst != nil
}

func fails(v cluster.Verdict) bool { return v == cluster.Dropped || v == cluster.Partial }

func gravity(v cluster.Verdict) int {
	return slices.Index([]cluster.Verdict{cluster.Delivered, cluster.Unknown, cluster.Partial, cluster.Dropped}, v)
}

// ends returns the old and the new node of a connection between the generations, or else nils.
func (r *rollout) ends(t reach.Trip) (old, next *fleet.Node) {
	from, to := t.From.Node, t.To.Node
	switch {
	case from == nil || to == nil || from.Generation == to.Generation:
		return nil, nil
	case r.isOld(from):
		return from, to
	default:
		return to, from
	}
}

func (r *rollout) between(t reach.Trip) string {
	if old, _ := r.ends(t); old != nil && t.Cause != reach.WrongDNS {
		return "between old and new nodes"
	}
	return "on old nodes"
}

// unknownBlock returns the ranges of the end whose pod the other end has no route to, if there is one.
func (r *rollout) unknownBlock(t reach.Trip) (blind *fleet.Node, ranges string) {
	if old, _ := r.ends(t); old == nil {
		return nil, ""
	}
	for _, pair := range [][2]fleet.Host{{t.From, t.To}, {t.To, t.From}} {
		n, far := pair[0].Node, pair[1]
		if far.Pod == nil || n.Pool.Pods.Addresses.V != cluster.NodeBlocks {
			continue
		}
		family := cluster.FamilyOf(t.Dial.Addr())
		if a := far.Pod.Addr(family); prefixes.Contain(far.Node.Blocks, a) && !prefixes.Contain(n.BlocksKnown(far.Node), a) {
			return n, prefixes.Join(prefixes.Subtract(family.Ranges(far.Node.Pool.Pods.CIDRs.Values()), n.Generation.Ranges))
		}
	}
	return nil, ""
}

// whyDropped tells the root of a drop, where the walk saw only its consequence.
func (r *rollout) whyDropped(t reach.Trip) string {
	blind, ranges := r.unknownBlock(t)
	switch {
	case blind == nil || t.Cause == reach.WrongDNS:
		return t.Reason
	case r.isOld(blind):
		return fmt.Sprintf("old nodes have no route to the new pods in %s", ranges)
	default:
		return fmt.Sprintf("new nodes have no route to the old pods in %s", ranges)
	}
}

// mtuMismatch tells of two pods whose MTUs differ only because of the rollout.
func (r *rollout) mtuMismatch(t reach.Trip) string {
	old, next := r.ends(t)
	if old == nil || t.From.Pod == nil || t.To.Pod == nil {
		return ""
	}
	a, b := r.classOf(old), r.classOf(next)
	was, is := r.oldMTUs[a], r.newMTUs[b]
	// Pools that differ in one of the versions too are no news.
	differs := func(mtus map[class]int) bool { return mtus[a] != 0 && mtus[b] != 0 && mtus[a] != mtus[b] }
	if was == is || was == 0 || is == 0 || differs(r.oldMTUs) || differs(r.newMTUs) {
		return ""
	}
	return fmt.Sprintf("old pods have an MTU of %d and new ones of %d, so packets over %d bytes don't fit both", was, is, min(was, is))
}

// blame returns the line of the new version that is behind what the rollout does to a connection.
func (r *rollout) blame(t reach.Trip, id check.ID) cluster.Pos {
	old, next := r.ends(t)
	if old == nil {
		if old = t.From.Node; !r.isOld(old) {
			old = t.To.Node
		}
	}
	was := r.oldPools[old.Pool.Name.V]
	is, err := r.next.Cluster.Pool(was.Name.V)
	if next != nil {
		is, err = r.next.Cluster.Pool(next.Pool.Name.V)
	}
	if err != nil {
		return r.next.Cluster.Network.Pos
	}
	var suspects []string
	blind, _ := r.unknownBlock(t)
	switch {
	case id == check.RolloutMTUMismatch:
		suspects = []string{"pods.mtu"}
	case t.Cause == reach.WrongDNS:
		suspects = []string{"services.cidrs", "services.dns", "clusterDNS"}
	case blind != nil:
		suspects = []string{"pods.cidrs"}
	case next != nil:
		suspects = []string{"pods.dataplane", "pods.addresses", "pods.routing", "pods.tunnel", "pods.cidrs", "pods.families", "nodeIP"}
	}
	changes, done := r.compared[[2]*cluster.Pool{was, is}]
	if !done {
		changes = comparePools(side{r.old, was, r.oldMTUs}, side{r.next, is, r.newMTUs})
		r.compared[[2]*cluster.Pool{was, is}] = changes
	}
	for _, name := range suspects {
		if i := slices.IndexFunc(changes, func(s Setting) bool { return s.Name == name }); i >= 0 {
			return changes[i].Position
		}
	}
	if i := slices.IndexFunc(changes, func(s Setting) bool { return s.was == t.Pos }); i >= 0 {
		return changes[i].Position
	}
	if len(changes) > 0 {
		return changes[0].Position
	}
	return is.Pods.CIDRs.Pos.Or(is.Pos)
}
