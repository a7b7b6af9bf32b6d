package reach

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/policy"
)

// policies holds the manifests' policies, and what each comes to for a workload once that was asked.
type policies struct {
	book     policy.Book
	accesses map[side]policy.Access
}

type side struct {
	workload  *cluster.Workload
	direction cluster.Direction
}

func newPolicies(m *cluster.Manifests) policies {
	p := policies{accesses: map[side]policy.Access{}}
	for _, n := range m.Namespaces {
		p.book.SetNamespace(n.Name, n.Labels)
	}
	for _, each := range m.Policies {
		p.book.SetPolicy(each)
	}
	return p
}

// podOf returns one pod of a workload. Without a workload it is a pod of no namespace, with no labels.
func podOf(w *cluster.Workload, name string) *policy.Pod {
	if w == nil {
		return &policy.Pod{Name: name}
	}
	return &policy.Pod{Namespace: w.Namespace, Name: name, Labels: w.Labels, Ports: w.Ports}
}

// Access returns the policies that select a workload, and what they allow. None selects nil, or one in the host's network.
func (p *policies) Access(w *cluster.Workload, d cluster.Direction) policy.Access {
	if w == nil || w.HostNetwork {
		return policy.Access{}
	}
	a, known := p.accesses[side{w, d}]
	if !known {
		a = p.book.Access(podOf(w, ""), d)
		p.accesses[side{w, d}] = a
	}
	return a
}

// Holds reports whether a workload's pods are among those that a peer's selectors name.
func (p *policies) Holds(g *policy.Group, w *cluster.Workload) bool {
	return !w.HostNetwork && p.book.Holds(g, podOf(w, ""))
}

// decide judges a connection at one of its pods, where the other end shows as the address far.
func (p *policies) decide(c fleet.Conn, d cluster.Direction, far netip.Addr, fromOwnNode bool) policy.Decision {
	own, other := c.From, c.To
	if d == cluster.Inbound {
		own, other = other, own
	}
	seen := policy.Conn{Far: far, FarIsOwnNode: fromOwnNode, Protocol: c.Ports.Protocol, Port: c.Ports.Number}
	if other.Pod != nil && slices.Contains(other.Pod.Addresses, far) {
		seen.FarPod = podOf(other.Workload, other.Pod.Name)
	}
	return p.book.DecideBy(p.Access(own.Workload, d), podOf(own.Workload, own.Pod.Name), d, seen)
}

// Unmasked returns the grant that would let a connection in, had its pod's address not been changed to
// source. It returns nil if the connection is let in as it is, or would not be either way.
func (p *policies) Unmasked(c fleet.Conn, source netip.Addr) *policy.Grant {
	if c.From.Pod == nil || p.decide(c, cluster.Inbound, source, false).Allowed {
		return nil
	}
	return p.decide(c, cluster.Inbound, cluster.FamilyOf(source).Addr(c.From.Pod.Addresses), false).By
}

// Admits reports whether the policies let an address that is no pod's in to a workload.
func (p *policies) Admits(w *cluster.Workload, source netip.Addr, port fleet.Ports) bool {
	seen := policy.Conn{Far: source, Protocol: port.Protocol, Port: port.Number}
	return p.book.DecideBy(p.Access(w, cluster.Inbound), podOf(w, ""), cluster.Inbound, seen).Allowed
}

// egress meets a pod's request on its own node, after DNAT and before masquerade.
func (k *walk) egress(n *node) bool {
	if k.replying || k.conn.From.Workload == nil {
		return true
	}
	decision := k.decide(k.conn, cluster.Outbound, k.packet.dst, false)
	if k.hangsOnUnnamedPod(n, decision) {
		return k.stop(n.Name+" policy", FabricUnknown, decision.Isolating[0].Pos,
			"%s is isolated for egress by %s, and nothing says which pod %s leads to: ask for dns, or for pod:NAMESPACE/NAME",
			k.conn.From.Workload, Cite(decision.Isolating), k.packet.dst)
	}
	return k.enforce(n, cluster.Outbound, decision)
}

// hangsOnUnnamedPod reports whether a flow to a bare address of a Service or a pod depends on which pod that is.
func (k *walk) hangsOnUnnamedPod(n *node, decision policy.Decision) bool {
	grants, dst := k.Access(k.conn.From.Workload, cluster.Outbound).Grants, k.packet.dst
	switch {
	case k.conn.To.Kind != cluster.AddressParty || len(grants) == 0 || !n.Pool.Pods.EnforcesPolicy() || slices.Contains(k.LocalDNS(n.Node), dst):
		return false
	case holds(k.Cluster.Services.CIDRs, dst):
		return true
	default:
		return !decision.Allowed && holds(n.Pool.Pods.CIDRs, dst) && slices.ContainsFunc(grants, func(g policy.Grant) bool { return g.Group != nil })
	}
}

// ingress meets a request on the node of the pod that it is for, before that node would masquerade it.
func (k *walk) ingress(n *node, fromOwnNode bool) bool {
	if to := k.conn.To; k.replying || to.Workload == nil || to.Pod == nil || n.Pod(k.packet.dst) != to.Pod {
		return true
	}
	return k.enforce(n, cluster.Inbound, k.decide(k.conn, cluster.Inbound, k.packet.src, fromOwnNode))
}

func (k *walk) enforce(n *node, d cluster.Direction, decision policy.Decision) bool {
	if len(decision.Isolating) == 0 {
		return true
	}
	at, first, pods := n.Name+" policy", decision.Isolating[0], &n.Pool.Pods
	own, other, far, way := k.conn.From, k.conn.To, k.packet.dst, "to"
	if d == cluster.Inbound {
		own, other, far, way = other, own, k.packet.src, "from"
	}
	pass := func(pos cluster.Pos, format string, args ...any) bool {
		k.passed, k.passedAt = append(k.passed, fmt.Sprintf(format, args...)), pos
		k.step(at, pos, format, args...)
		return true
	}
	switch {
	case !decision.Allowed && !pods.EnforcesPolicy():
		return pass(first.Pos, "%s would drop it, but nothing enforces policy", Cite(decision.Isolating))
	case decision.By != nil:
		return pass(decision.By.Pos, "NetworkPolicy %s (%s) allows the %s", decision.By.Policy, decision.By.Pos, d)
	case decision.Allowed && other.Pod == own.Pod:
		return pass(first.Pos, "no policy keeps a pod from itself")
	case decision.Allowed:
		return pass(first.Pos, "no policy keeps a node from its own pods")
	}
	if d == cluster.Inbound {
		if g := k.Unmasked(k.conn, far); g != nil {
			return k.stop(at, PolicySourceMasqueraded, g.Pos, "NetworkPolicy %s (%s) allows the pod, but sees it as %s, its node's address: %s (%s)",
				g.Policy, g.Pos, far, k.source.Text, k.source.Pos)
		}
	}
	cause, whom := PolicyDenies, far.String()
	if k.conn.Lookup {
		cause = PolicyBlocksDNS
	}
	if other.Workload != nil && other.Pod != nil && slices.Contains(other.Pod.Addresses, far) {
		whom = other.Workload.String()
	}
	return k.stop(at, cause, first.Pos, "%s is isolated for %s by %s, and no rule allows %s %s %s", own.Workload, d, Cite(decision.Isolating), k.conn.Ports, way, whom)
}

// Cite names policies, each with its line.
func Cite(list []*cluster.NetworkPolicy) string {
	words := make([]string, len(list))
	for i, p := range list {
		words[i] = fmt.Sprintf("%s (%s)", p, p.Pos)
	}
	if len(list) == 1 {
		return "NetworkPolicy " + words[0]
	}
	return "NetworkPolicies " + abridge(words)
}

// credit adds the policies that a delivered connection passed to its reason.
func (k *walk) credit(trip *Trip) {
	if len(k.passed) > 0 {
		trip.Reason, trip.Granted = strings.Join(append(k.passed, trip.Reason), "; "), k.passedAt
	}
}
