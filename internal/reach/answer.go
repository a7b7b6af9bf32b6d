package reach

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// An Answer is what becomes of a flow.
type Answer struct {
	fleet.Flow
	fleet.Fate
	Reason string `json:"reason"`
	// Trips has the flow's connections; there is at least one.
	Trips []Trip `json:"-"`
}

// Ask walks every connection of a flow. The flow must have passed [cluster.Cluster.CheckFlow].
func (w *World) Ask(flow fleet.Flow) Answer {
	conns := w.Conns(flow)
	trips := make([]Trip, len(conns))
	for i, c := range conns {
		trips[i] = w.Walk(c)
	}
	if len(trips) == 0 {
		trips = []Trip{{Fate: fleet.Fate{Verdict: cluster.Unknown}, Cause: NoSuchFlow, Pos: w.Cluster.Nodes[0].Pos, Reason: "the pools have too few nodes for such a flow"}}
	}
	return Summarise(flow, trips)
}

// Summarise returns the answer that a flow's connections add up to. There must be one at least.
func Summarise(flow fleet.Flow, trips []Trip) Answer {
	a := Answer{Flow: flow, Trips: trips}
	for _, t := range trips {
		a.Fate = a.Join(t.Fate)
	}
	decisive := a.Decisive()
	a.Reason = decisive.Reason
	if a.Verdict == cluster.Partial || a.SeenAs == cluster.AsMixed && a.Verdict == cluster.Delivered {
		what := "fails"
		if a.Verdict == cluster.Delivered {
			what = "is seen as " + string(decisive.SeenAs)
		}
		alike := func(t Trip) bool { return t.Fate == decisive.Fate }
		a.Reason = fmt.Sprintf("it %s %s: %s", what, Which(a.Trips, alike), decisive.Reason)
	}
	return a
}

// Vacant reports whether the fleet has no two ends for the flow. Its one trip then has no connection.
func (a Answer) Vacant() bool { return a.Trips[0].From.Kind == "" }

// Decisive returns the connection that best explains the answer: a dropped one before an unknown one.
func (a Answer) Decisive() Trip {
	for _, v := range []cluster.Verdict{cluster.Dropped, cluster.Unknown} {
		if i := slices.IndexFunc(a.Trips, func(t Trip) bool { return t.Verdict == v }); i >= 0 {
			return a.Trips[i]
		}
	}
	if a.NamesWorkload() { // those between nodes come first
		return a.Trips[0]
	}
	// The last pod of a node is on a secondary ENI, whose way is the longer story.
	return a.Trips[min(1, len(a.Trips)-1)]
}

// Which says what sets the chosen connections apart from the others, as in "from pool old".
func Which(trips []Trip, chosen func(Trip) bool) string {
	for _, trait := range traits() {
		var in, out []string
		for _, t := range trips {
			if value := trait.of(t); chosen(t) {
				in = append(in, value)
			} else {
				out = append(out, value)
			}
		}
		slices.Sort(in)
		in = slices.Compact(in)
		shared := func(value string) bool { _, found := slices.BinarySearch(in, value); return found }
		if !shared("") && !slices.ContainsFunc(out, shared) {
			return trait.label + " " + abridge(in)
		}
	}
	t := trips[slices.IndexFunc(trips, chosen)]
	return fmt.Sprintf("for some, such as from %s to %s", t.From, t.To)
}

type trait struct {
	label string
	of    func(Trip) string
}

// traits lists the ways in which connections differ, the most telling first.
func traits() []trait {
	ports := trait{"on", func(t Trip) string {
		if t.Ports == (fleet.Ports{}) {
			return ""
		}
		return t.Ports.String()
	}}
	near := trait{"from", func(t Trip) string {
		if t.To.Workload == nil || t.From.Node == nil {
			return ""
		}
		return map[bool]string{true: "its own node", false: "other nodes"}[t.From.Node == t.To.Node]
	}}
	list := []trait{ports, near, {"between nodes", func(t Trip) string {
		if t.From.Node == nil || t.To.Node == nil {
			return ""
		}
		return map[bool]string{true: "that share a subnet", false: "in different subnets"}[t.From.Node.Subnet == t.To.Node.Subnet]
	}}}
	ends := map[string]func(Trip) fleet.Host{"from": func(t Trip) fleet.Host { return t.From }, "to": func(t Trip) fleet.Host { return t.To }}
	add := func(label string, of func(fleet.Host, Trip) string) {
		for _, side := range []string{"from", "to"} {
			list = append(list, trait{side + label, func(t Trip) string { return of(ends[side](t), t) }})
		}
	}
	onNode := func(of func(*fleet.Node) string) func(fleet.Host, Trip) string {
		return func(h fleet.Host, _ Trip) string {
			if h.Node == nil {
				return ""
			}
			return of(h.Node)
		}
	}
	add(" pool", onNode(func(n *fleet.Node) string { return n.Pool.Name.V }))
	add(" subnet", onNode(func(n *fleet.Node) string { return n.Subnet.Name.V }))
	add(" pods on", func(h fleet.Host, _ Trip) string {
		if h.Pod == nil || h.Node.Pool.Pods.Addresses.V != cluster.AWSENI {
			return ""
		}
		return map[bool]string{true: "the primary ENI", false: "secondary ENIs"}[prefixes.Contain(h.Node.NICs[0].Assigned, h.Pod.Addresses[0])]
	})
	add("", func(h fleet.Host, _ Trip) string { return abridge(h.Stands) })
	add(" pods in blocks like", func(h fleet.Host, _ Trip) string {
		if h.Pod == nil {
			return ""
		}
		return abridge(h.Node.Blocks)
	})
	return append(list, trait{"between pools", func(t Trip) string {
		if t.From.Node == nil || t.To.Node == nil {
			return ""
		}
		return t.From.Node.Pool.Name.V + " -> " + t.To.Node.Pool.Name.V
	}})
}

func abridge[T any](items []T) string { return spelling.Abridge(items, 4) }
