package reach

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/policy"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A cast is the stand-ins of the flows that have one casting, and split the outside alike.
type cast struct {
	fleet.Casting
	cuts string
}

// Conns is [fleet.Fleet.Conns] for any flow. Where it names a workload, stand-ins play that, on each port that may fare differently.
func (w *World) Conns(flow fleet.Flow) []fleet.Conn {
	if !flow.NamesWorkload() {
		return w.Fleet.Conns(flow)
	}
	from, to := w.Ends(flow)
	var cuts []netip.Prefix
	if isOutside(flow.From) || isOutside(flow.To) {
		for _, p := range slices.Concat(w.Access(from, cluster.Outbound).Isolating, w.Access(to, cluster.Inbound).Isolating) {
			cuts = append(cuts, p.Ranges()...)
		}
	}
	return w.Play(w.Cast(flow, cuts), flow, from, to)
}

// Cast returns the flow's connections among stand-ins, one for each that the network or a policy can tell apart.
// What lies outside the nodes is also split at the cuts.
func (w *World) Cast(flow fleet.Flow, cuts []netip.Prefix) []fleet.Conn {
	key := cast{w.Casting(flow), prefixes.Join(cuts)}
	conns, known := w.casts[key]
	if !known {
		conns = w.thin(w.ConnsOf(key.Casting, cuts))
		w.casts[key] = conns
	}
	return conns
}

// Play gives the pods of a flow's connections their workloads, once for each of its ports.
func (w *World) Play(stands []fleet.Conn, flow fleet.Flow, from, to *cluster.Workload) (conns []fleet.Conn) {
	for _, ports := range w.PortsOf(flow) {
		for _, c := range stands {
			c.Ports, c.Lookup = ports, flow.To.Kind == cluster.DNSParty
			if c.From.Kind == cluster.PodParty {
				c.From.Workload = from
			}
			if c.To.Kind == cluster.PodParty {
				c.To.Workload = to
			}
			conns = append(conns, c)
		}
	}
	return conns
}

func isOutside(p cluster.Party) bool {
	return p.Kind == cluster.InternetParty || p.Kind == cluster.PeerParty || p.Kind == cluster.ControlPlaneParty
}

// Ends returns the workloads that send and receive a flow, or nil for an end that is none.
func (w *World) Ends(flow fleet.Flow) (from, to *cluster.Workload) {
	m := &w.Cluster.Manifests
	from, to = m.Named(flow.From), m.Named(flow.To)
	switch flow.To.Kind {
	case cluster.DNSParty:
		to = w.dns
	case cluster.SelfParty:
		to = from
	}
	return from, to
}

// DNS is the workload behind the cluster's DNS Service.
func (w *World) DNS() *cluster.Workload { return w.dns }

// thin keeps one of the connections that neither the network nor any policy can tell apart.
// That spares hundreds of workloads a walk for each class of node.
func (w *World) thin(conns []fleet.Conn) []fleet.Conn {
	mixed := slices.ContainsFunc(w.Nodes, func(n *fleet.Node) bool {
		return n.Generation != nil || n.Pool.Pods.EnforcesPolicy() != w.Nodes[0].Pool.Pods.EnforcesPolicy()
	})
	// An expectation for one pool speaks of that pool's connections alone.
	mixed = mixed || slices.ContainsFunc(w.Cluster.Expect, func(e cluster.Expectation) bool {
		return e.From.V.Pool+e.To.V.Pool != "" && fleet.Flow{From: e.From.V, To: e.To.V}.NamesWorkload()
	})
	var blocks prefixes.Table[bool]
	for _, p := range w.Cluster.Manifests.Policies {
		for _, r := range p.Ranges() {
			blocks.Add(r, true)
		}
	}
	type traits struct {
		fleet.Fate
		pos              cluster.Pos
		near             bool
		from, to, source netip.Prefix
		outFrom, outTo   netip.Addr
		fromPool, toPool *cluster.Pool
	}
	seen := map[traits]bool{}
	return slices.DeleteFunc(conns, func(c fleet.Conn) bool {
		t, family := w.Walk(c), cluster.FamilyOf(c.Dial.Addr())
		key := traits{Fate: t.Fate, near: c.From.Node == c.To.Node, outFrom: c.From.Addr, outTo: c.To.Addr}
		key.source, _ = blocks.Longest(t.Source)
		if key.to, _ = blocks.Longest(c.Dial.Addr()); c.To.Pod != nil {
			key.to, _ = blocks.Longest(c.To.Pod.Addr(family))
		}
		if c.From.Pod != nil {
			key.from, _ = blocks.Longest(family.Addr(c.From.Pod.Addresses))
		}
		if t.Verdict != cluster.Delivered {
			key.pos = t.Pos
		}
		if mixed || t.Verdict != cluster.Delivered {
			key.fromPool, key.toPool = poolOf(c.From), poolOf(c.To)
		}
		again := seen[key]
		seen[key] = true
		return again
	})
}

func poolOf(h fleet.Host) *cluster.Pool {
	if h.Node == nil {
		return nil
	}
	return h.Node.Pool
}

// PortsOf lists the ports that settle a flow. Without one given, those are the
// receiver's own; if it declares none, all ports, split where a policy's ranges end.
func (w *World) PortsOf(flow fleet.Flow) []fleet.Ports {
	const dnsPort = 53
	if flow.To.Kind == cluster.DNSParty {
		return []fleet.Ports{{Protocol: cmp.Or(flow.Protocol, cluster.UDP), Number: uint16(cmp.Or(flow.Port, dnsPort))}}
	}
	if flow.Port != 0 {
		return []fleet.Ports{{Protocol: cmp.Or(flow.Protocol, cluster.TCP), Number: uint16(flow.Port)}}
	}
	from, to := w.Ends(flow)
	return w.portsBetween(from, to, flow.Protocol)
}

func (w *World) portsBetween(from, to *cluster.Workload, protocol cluster.Protocol) (list []fleet.Ports) {
	if to != nil {
		for _, p := range to.Ports {
			if port := (fleet.Ports{Protocol: p.Protocol, Number: p.Number}); cmp.Or(protocol, p.Protocol) == p.Protocol && !slices.Contains(list, port) {
				list = append(list, port)
			}
		}
	}
	if len(list) > 0 {
		return list
	}
	return splitPorts(cmp.Or(protocol, cluster.TCP), slices.Concat(w.Access(from, cluster.Outbound).Grants, w.Access(to, cluster.Inbound).Grants))
}

// splitPorts returns one port for each set of the grants' ranges that a port can lie in.
func splitPorts(protocol cluster.Protocol, grants []policy.Grant) (list []fleet.Ports) {
	var ranges []cluster.PolicyPort
	starts := []uint16{1}
	for _, g := range grants {
		for _, p := range g.Ports {
			if p.Protocol == protocol && p.Name == "" && !slices.Contains(ranges, p) {
				ranges, starts = append(ranges, p), append(starts, max(p.First, 1), min(p.Last, math.MaxUint16-1)+1)
			}
		}
	}
	slices.Sort(starts)
	seen := map[string]bool{}
	for _, port := range starts {
		holding := slices.DeleteFunc(slices.Clone(ranges), func(p cluster.PolicyPort) bool { return port < p.First || port > p.Last })
		if key := fmt.Sprint(holding); !seen[key] {
			seen[key], list = true, append(list, fleet.Ports{Protocol: protocol, Number: port, Unnamed: len(holding) == 0})
		}
	}
	return list
}

// Permits reports on which of its ports the policies let one workload reach another, as a text to compare, and
// whether that is any. It looks at one pair of pods and at no route, so it only serves to choose flows that are worth a walk.
func (w *World) Permits(from, to *cluster.Workload, family cluster.Family) (ports string, some bool) {
	if len(w.Nodes) == 0 {
		return "", false
	}
	near, far := w.Nodes[0], w.Nodes[len(w.Nodes)-1]
	if len(near.Pods) == 0 || len(far.Pods) == 0 {
		return "", false
	}
	c := fleet.Conn{From: fleet.PodHost(near.Pods[0]), To: fleet.PodHost(far.Pods[len(far.Pods)-1])}
	c.From.Workload, c.To.Workload = from, to
	source, destination := c.From.Pod.Addr(family), c.To.Pod.Addr(family)
	if from.HostNetwork {
		source = family.Addr(near.NodeIPs)
	}
	if to.HostNetwork {
		destination = family.Addr(far.NodeIPs)
	}
	var text strings.Builder
	closed := false
	for _, c.Ports = range w.portsBetween(from, to, "") {
		if (!near.Pool.Pods.EnforcesPolicy() || w.decide(c, cluster.Outbound, destination, false).Allowed) &&
			(!far.Pool.Pods.EnforcesPolicy() || w.decide(c, cluster.Inbound, source, false).Allowed) {
			text.WriteString(c.Ports.String())
		} else {
			closed = true
		}
	}
	if !closed {
		return "all", true
	}
	return text.String(), text.Len() > 0
}
