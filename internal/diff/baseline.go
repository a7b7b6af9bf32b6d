package diff

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// ask answers a flow that may be named after something that only the other version has.
// It reports false if the question means nothing here, as with a pool that is gone.
func ask(w, other *reach.World, flow fleet.Flow) (reach.Answer, bool) {
	local := renamed(w.Cluster, other.Cluster, flow)
	if w.Cluster.CheckFlow(local.From, local.To) == nil {
		a := w.Ask(local)
		a.Flow = flow
		return a, !a.Vacant()
	}
	for _, end := range []cluster.Party{local.From, local.To} {
		if end.Kind == cluster.PeerParty && w.Cluster.Peer(end.Name) == nil {
			trip := reach.Trip{
				Fate: fleet.Fate{Verdict: cluster.Dropped}, Cause: reach.NoRoute,
				Pos: w.Cluster.Network.Pos, Reason: fmt.Sprintf("the network has no peer %q", end.Name),
			}
			return reach.Summarise(flow, []reach.Trip{trip}), true
		}
	}
	return reach.Answer{}, false
}

// renamed names a flow's peers as c does: one that has another name there is known by its ranges.
func renamed(c, other *cluster.Cluster, flow fleet.Flow) fleet.Flow {
	for _, end := range []*cluster.Party{&flow.From, &flow.To} {
		if end.Kind != cluster.PeerParty || c.Peer(end.Name) != nil {
			continue
		}
		ranges := other.Peer(end.Name).CIDRs.Values()
		for _, p := range c.Network.Peers {
			if len(prefixes.Subtract(ranges, p.CIDRs.Values())) == 0 {
				end.Name = p.Name.V
			}
		}
	}
	return flow
}

// A baseline finds the connections of one version's answer that are like a connection of another fleet.
// The two fleets have different stand-ins, so they are compared by class.
type baseline struct {
	reach.Answer
	delivers bool
	alike    map[likeness][]reach.Trip
}

type class struct{ pool, subnet string }

type likeness struct {
	from, to   class
	sameSubnet bool
}

// A namer gives a node's class, by the names of its own version.
type namer func(*fleet.Node) class

func sameNames(n *fleet.Node) class { return class{n.Pool.Name.V, n.Subnet.Name.V} }

// likenesses lists the ways to look a connection up, the closest first.
func likenesses(t reach.Trip, name namer) []likeness {
	var from, to class
	if t.From.Node != nil {
		from = name(t.From.Node)
	}
	if t.To.Node != nil {
		to = name(t.To.Node)
	}
	same := t.From.Node != nil && t.To.Node != nil && from.subnet == to.subnet
	return slices.Compact([]likeness{
		{from, to, same},
		{class{pool: from.pool}, class{pool: to.pool}, same},
		{class{subnet: from.subnet}, class{subnet: to.subnet}, same},
		{sameSubnet: same},
	})
}

func newBaseline(a reach.Answer) *baseline {
	b := &baseline{Answer: a, alike: map[likeness][]reach.Trip{}}
	b.delivers = slices.ContainsFunc(a.Trips, func(t reach.Trip) bool { return t.Verdict == cluster.Delivered })
	if a.Verdict != cluster.Delivered && a.Verdict != cluster.Dropped {
		for _, t := range a.Trips {
			for _, key := range likenesses(t, sameNames) {
				b.alike[key] = append(b.alike[key], t)
			}
		}
	}
	return b
}

// verdictOf returns what became of the connections most like t.
func (b *baseline) verdictOf(t reach.Trip, name namer) cluster.Verdict {
	apart := func(g, h fleet.Host) bool {
		return len(g.Stands) > 0 && len(h.Stands) > 0 && len(prefixes.Intersect(g.Stands, h.Stands)) == 0
	}
	for _, key := range likenesses(t, name) {
		var fate fleet.Fate
		for _, other := range b.alike[key] {
			if fate.Verdict != cluster.Partial && !apart(t.From, other.From) && !apart(t.To, other.To) {
				fate = fate.Join(other.Fate)
			}
		}
		if fate.Verdict != "" {
			return fate.Verdict
		}
	}
	return b.Verdict
}

// shows reports whether any of the connections is seen as that source.
func (b *baseline) shows(as cluster.SeenAs) bool {
	if b.SeenAs != cluster.AsMixed && b.Verdict != cluster.Unknown {
		return b.SeenAs == as
	}
	return slices.ContainsFunc(b.Trips, func(t reach.Trip) bool { return t.SeenAs == as })
}
