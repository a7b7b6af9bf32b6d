// Package reach walks a packet from sender to receiver and its reply back,
// through the nodes' plans and the fabric. It does no I/O.
package reach

import (
	"fmt"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Step is one decision made about a packet on its way, with the addresses that it leaves with.
type Step struct {
	At          string      `json:"at"`
	Source      netip.Addr  `json:"source"`
	Destination netip.Addr  `json:"destination"`
	Outcome     string      `json:"outcome"`
	Position    cluster.Pos `json:"position"`
	Reply       bool        `json:"reply,omitempty"`
}

// A Trip is what became of one connection.
type Trip struct {
	fleet.Conn
	fleet.Fate
	// Source is the address that the receiver saw, and Receiver is who that was, if it arrived.
	Source   netip.Addr
	Receiver fleet.Host
	// Cause is set unless the connection is delivered.
	Cause Cause
	// Reason and Pos tell what decided: the drop, the doubt, or the source seen.
	Reason string
	Pos    cluster.Pos
	// Granted is the line of the last policy that a delivered connection met, if it met any.
	Granted cluster.Pos
}

// Walk follows one connection, there and back.
func (w *World) Walk(c fleet.Conn) Trip { return (&walk{World: w, conn: c}).run() }

// Steps follows one connection and tells every hop.
func (w *World) Steps(c fleet.Conn) []Step {
	k := &walk{World: w, conn: c, tracing: true}
	k.run()
	return k.steps
}

type packet struct{ src, dst netip.Addr }

func (p packet) reversed() packet { return packet{p.dst, p.src} }

// A translation is a connection as something stateful remembers it: as it came in, and as it left.
type translation struct {
	in, out packet
	mark    uint32
}

type ending struct {
	cause  Cause
	reason string
	pos    cluster.Pos
}

// A walk is one connection under way. Each hop is a method that passes the
// packet on and reports whether it arrived anywhere.
type walk struct {
	*World
	conn     fleet.Conn
	packet   packet
	replying bool
	// carrying is set while the packet is a tunnel's outer one.
	carrying bool
	hops     int
	// ends are the nodes that the connection concerns, which every node on the way must know of.
	ends    [3]*fleet.Node
	tracked map[*node]*translation
	gateway *translation
	arrived fleet.Host

	// source is what last decided the request's source address.
	source plan.Reason
	// exposed is set while the request travels with its pod's own address.
	exposed bool
	// passed tells of the policies that the request got past.
	passed   []string
	passedAt cluster.Pos
	doubt    *ending
	end      *ending

	tracing bool
	steps   []Step
}

func (k *walk) run() Trip {
	trip := Trip{Conn: k.conn}
	k.packet = packet{k.conn.From.Addr, k.conn.Dial.Addr()}
	k.ends = [3]*fleet.Node{k.conn.From.Node, k.conn.To.Node, k.holder(k.conn.To.Addr)}
	k.tracked = map[*node]*translation{}
	if k.start() && k.emit(k.conn.From) && k.reachedReceiver() {
		trip.Source, trip.Receiver = k.packet.src, k.arrived
		k.replying, k.hops, k.packet = true, 0, k.packet.reversed()
		if k.emit(k.arrived) {
			k.reachedSender()
		}
	}
	// A sure drop outweighs a doubt before it: either way the packet is lost.
	end := k.end
	if end == nil || end.cause.Verdict() == cluster.Unknown && k.doubt != nil {
		end = k.doubt
	}
	if end != nil {
		trip.Verdict, trip.Cause, trip.Reason, trip.Pos = end.cause.Verdict(), end.cause, end.reason, end.pos
		return trip
	}
	trip.Fate = fleet.Fate{Verdict: cluster.Delivered, SeenAs: k.SeenAs(k.conn, trip.Source)}
	trip.Reason, trip.Pos = k.source.Text, k.source.Pos.Or(k.Cluster.Network.Pos)
	if trip.Reason == "" {
		trip.Reason = "it is routed both ways, untranslated"
	}
	k.credit(&trip)
	return trip
}

// start ends the walk at once if the connection cannot even be tried.
func (k *walk) start() bool {
	from, to, at := k.conn.From, k.conn.To, k.conn.From.String()
	switch k.conn.Gap {
	case fleet.PodsUnknown:
		n := to.Node
		if from.Kind == cluster.PodParty && from.Pod == nil {
			n = from.Node
		}
		return k.stop(at, DataplaneUnknown, n.Pool.Pods.Addresses.Pos, "nothing says how the dataplane addresses pods")
	case fleet.NoAddress:
		pos := k.Cluster.Network.Pos
		switch {
		case to.Kind == cluster.NodeParty:
			pos = to.Node.Subnet.CIDRs.Pos
		case to.Node != nil:
			pos = to.Node.Pool.Pods.Families.Pos
		case to.Kind == cluster.PeerParty:
			pos = k.Peer(to.Name).CIDRs.Pos
		}
		return k.stop(at, NoAddress, pos, "the destination has no address in this family")
	case fleet.WrongDNS:
		return k.wrongDNS()
	case fleet.DNSUnknown:
		if told := from.Node.Pool.ClusterDNS; told.Unknown {
			return k.stop(at, DNSUnknown, told.Pos, "nothing says which address pods are told to ask for names")
		}
		return k.stop(at, DNSUnknown, from.Node.Pool.ClusterDNS.Pos,
			"pods are told to ask %s, and nothing says where the cluster's DNS is", k.packet.dst)
	case fleet.PublicIPUnknown:
		return k.stop(at, EgressUnknown, to.Node.Subnet.Egress.Pos, "nothing says whether subnet %q is public", to.Node.Subnet.Name.V)
	case fleet.NoServices:
		return k.stop(at, NoSuchFlow, k.Cluster.Orchestrator.Pos, "%s has no Services or cluster DNS", k.Cluster.Orchestrator.V)
	case fleet.NoGap:
	}
	if from.Node == nil && !from.Addr.IsValid() {
		return k.stop(at, NoAddress, k.Cluster.Network.Pos, "%s has no address in this family", from)
	}
	return true
}

func (k *walk) wrongDNS() bool {
	pool, told := k.conn.From.Node.Pool, k.packet.dst
	pos, at := pool.ClusterDNS.Pos.Or(k.Cluster.Services.DNS.Pos), k.conn.From.String()
	if f := cluster.FamilyOf(told); !pool.Pods.Has(f) {
		return k.stop(at, WrongDNS, pos, "pods are told to ask %s, and they have no %s address in the cluster", told, f.Title())
	}
	return k.stop(at, WrongDNS, pos, "pods are told to ask %s, and the cluster's DNS is at %v", told, k.Cluster.Services.DNS.Values())
}

// emit sends the packet from a host.
func (k *walk) emit(from fleet.Host) bool {
	switch {
	case from.Pod != nil:
		return k.fromPod(from.Pod)
	case from.Node != nil:
		return k.fromNode(k.node(from.Node))
	default:
		return k.fromOutside(from)
	}
}

func (k *walk) reachedReceiver() bool {
	want, got := k.conn.To, k.arrived
	// A cloud service without an endpoint is part of the internet.
	if want.Kind == cluster.AddressParty || got.Is(want) || want.Kind == cluster.CloudParty && got.Kind == cluster.InternetParty {
		return true
	}
	return k.misdelivered(got.String(), got.Node, fmt.Sprintf("it reaches %s instead of %s", got, want))
}

func (k *walk) reachedSender() bool {
	if !k.arrived.Is(k.conn.From) {
		return k.misdelivered(k.arrived.String(), k.arrived.Node, fmt.Sprintf("the reply reaches %s instead of %s", k.arrived, k.conn.From))
	}
	if k.packet.src != k.conn.Dial.Addr() {
		return k.stop(k.arrived.String(), AsymmetricPath, k.Cluster.Network.Pos,
			"the reply comes from %s, not from %s, as it took another way back", k.packet.src, k.conn.Dial.Addr())
	}
	return true
}

// misdelivered ends a walk whose destination address means something else on node n.
func (k *walk) misdelivered(at string, n *fleet.Node, what string) bool {
	if n == nil {
		return k.stop(at, ShadowedRoute, k.Cluster.Network.Pos, "%s, as their ranges overlap", what)
	}
	pods := &n.Pool.Pods
	if far := k.farEnd(); pods.Addresses.V == cluster.NodeLocal && far.Pod != nil {
		return k.stop(at, NodeLocalAddresses, pods.Addresses.Pos, "with node-local addresses every node has the same range, so a pod's address means nothing on another")
	}
	return k.stop(at, ShadowedRoute, pods.CIDRs.Pos.Or(pods.Pos), "%s, as the pod range covers %s", what, k.packet.dst)
}

// farEnd is the host that the packet is meant for.
func (k *walk) farEnd() fleet.Host {
	if k.replying {
		return k.conn.From
	}
	return k.conn.To
}

func (k *walk) step(at string, pos cluster.Pos, format string, args ...any) {
	if k.tracing {
		k.steps = append(k.steps, Step{at, k.packet.src, k.packet.dst, fmt.Sprintf(format, args...), pos.Or(k.Cluster.Pos), k.replying})
	}
}

// arrive ends this leg at a host.
func (k *walk) arrive(h fleet.Host, pos cluster.Pos) bool {
	k.arrived = h
	if !k.carrying {
		k.step(h.String(), pos, "received")
	}
	return true
}

// stop ends the walk. It returns false, for the hop to pass on.
func (k *walk) stop(at string, cause Cause, pos cluster.Pos, format string, args ...any) bool {
	k.end = &ending{cause, fmt.Sprintf(format, args...), pos.Or(k.Cluster.Pos)}
	k.step(at, pos, "%s: %s", cause.Verdict(), k.end.reason)
	return false
}

// stopSource ends a walk over the sender's address. If that is a pod's because
// of a masquerade setting, the setting takes the blame: the node would have passed.
func (k *walk) stopSource(at string, cause Cause, pos cluster.Pos, format string, args ...any) bool {
	if k.exposed && !k.carrying && k.conn.To.Pod == nil {
		return k.stop(at, cause, k.source.Pos, "%s, and %s", k.source.Text, fmt.Sprintf(format, args...))
	}
	return k.stop(at, cause, pos, format, args...)
}

// doubtful notes that the packet may die here, and lets the walk go on, in case it surely dies later.
func (k *walk) doubtful(at string, cause Cause, pos cluster.Pos, format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	if k.doubt == nil {
		k.doubt = &ending{cause, reason, pos.Or(k.Cluster.Pos)}
	}
	k.step(at, pos, "unknown: %s", reason)
}

// looping counts a hop, and ends a walk that has had too many.
func (k *walk) looping(at string) bool {
	const ttl = 16
	if k.hops++; k.hops <= ttl {
		return false
	}
	return !k.stop(at, ShadowedRoute, k.Cluster.Network.Pos, "the routes to %s form a loop", k.packet.dst)
}
