package reach

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A packet meets a node's stages in the order of this file: it comes from a
// pod, the node or a link; then DNAT, steering, routing and SNAT; then it leaves.

func (k *walk) fromPod(pod *fleet.Pod) bool {
	n, pods := k.node(pod.Node), &pod.Node.Pool.Pods
	if !k.replying {
		f := cluster.FamilyOf(k.packet.dst)
		if k.packet.src = f.Addr(pod.Addresses); !k.packet.src.IsValid() {
			return k.stop(pod.Name, NoAddress, pods.Families.Pos, "pods have no %s address", f.Title())
		}
	}
	k.step(pod.Name, pods.Addresses.Pos, "sent")
	if slices.Contains(pod.Addresses, k.packet.dst) {
		return k.arrive(fleet.PodHost(pod), pods.Pos)
	}
	if b, _ := n.block(k.packet.src); n.plan.Network.Link == cluster.Bridge && b.Prefix.Contains(k.packet.dst) && k.packet.dst != b.Gateway {
		k.step(n.Name+" bridge", pods.Link.Pos, "bridged")
		return k.egress(n) && k.ingress(n, false) && k.toPod(n)
	}
	return k.throughNode(n, podLink)
}

func (k *walk) fromNode(n *node) bool {
	if !k.packet.src.IsValid() {
		if n.Owns(k.packet.dst) {
			k.packet.src = k.packet.dst
		} else if r := n.lookup(k.packet, 0); r != nil {
			k.packet.src = n.sourceFor(r, k.packet.dst)
		}
	}
	k.step(n.Name, n.Pool.Pos, "sent")
	return k.throughNode(n, "")
}

// throughNode handles a packet that came in on a link, or from the node itself if link is empty.
func (k *walk) throughNode(n *node, link string) bool {
	if k.looping(n.Name) {
		return false
	}
	t, known := k.tracked[n], false
	switch {
	case k.carrying:
		t = &translation{in: k.packet, out: k.packet}
	case !k.replying:
		t = &translation{in: k.packet}
		k.tracked[n] = t
		if !k.dnat(n, link) || link == podLink && !k.egress(n) {
			return false
		}
		t.out = k.packet
	case t != nil && k.packet == t.out.reversed():
		known = true
		if k.packet.dst != t.in.src {
			k.packet.dst = t.in.src
			k.step(n.Name+" prerouting", k.source.Pos, "the masquerade is undone")
		}
	default:
		t = &translation{in: k.packet, out: k.packet}
	}

	mark := n.steer(t, k.packet, link)
	if n.Owns(k.packet.dst) || slices.Contains(k.LocalDNS(n.Node), k.packet.dst) {
		if known {
			k.packet.src = t.in.dst
		}
		return k.arrive(fleet.NodeHost(n.Node), n.Pool.Pos)
	}
	r := k.route(n, mark)
	if r == nil || r.Link == podLink && !k.ingress(n, link == "") {
		return false
	}
	switch {
	case known && k.packet.src != t.in.dst:
		k.packet.src = t.in.dst
		k.step(n.Name+" postrouting", n.Pool.Pods.Pos, "the port mapping is undone")
	case !k.replying && !k.carrying && link == podLink:
		if !k.snat(n, t, r) {
			return false
		}
		t.out = k.packet
	}
	return k.leave(n, r)
}

// dnat turns a mapped port or a Service address into its pod's.
func (k *walk) dnat(n *node, link string) bool {
	to, port, at := k.conn.To.Pod, k.conn.Dial.Port(), n.Name+" prerouting"
	if to == nil {
		return true
	}
	f := cluster.FamilyOf(k.packet.dst)
	switch {
	case port == to.HostPort && to.Node == n.Node && n.Owns(k.packet.dst):
		k.packet.dst = to.Addr(f)
		k.step(at, n.Pool.Pods.Pos, "the mapped port leads to %s", to.Name)
	case port == to.ServicePort && (link == podLink || link == "") && slices.Contains(k.ServiceIPs(), k.packet.dst):
		k.packet.dst = to.Addr(f)
		k.step(at, k.Cluster.Services.Pos, "the Service leads to %s", to.Name)
	}
	if hairpin := n.Pool.Pods.Hairpin; link == podLink && k.packet.src == k.packet.dst && k.conn.From.Pod == to {
		if hairpin.Unknown {
			k.doubtful(at, DataplaneUnknown, hairpin.Pos, "nothing says whether the dataplane has hairpin")
		} else if !n.plan.Network.Hairpin {
			return k.stop(at, HairpinOff, hairpin.Pos, "hairpin is off, so a packet cannot go back to the pod that sent it")
		}
	}
	return true
}

func (k *walk) route(n *node, mark uint32) *plan.Route {
	at, f := n.Name+" routing", cluster.FamilyOf(k.packet.dst)
	if far := k.farEnd(); !k.carrying && far.Pod != nil && far.Node != n.Node && n.plan.Network.Addresses == cluster.NodeBlocks {
		if routing := n.Pool.Pods.Routing.Of(f); routing.Unknown && far.Pod.Addr(f) == k.packet.dst {
			k.stop(at, DataplaneUnknown, routing.Pos, "nothing says how the dataplane routes between nodes")
			return nil
		}
	}
	// On a routed link such a packet takes the default route, but no way leads to a range that every node has.
	if far := k.farEnd(); !k.carrying && far.Pod != nil && far.Node != n.Node && far.Pod.Addr(f) == k.packet.dst &&
		n.plan.Network.Addresses == cluster.NodeLocal && far.Node.Pool.Pods.Addresses.V == cluster.NodeLocal && holds(n.Pool.Pods.CIDRs, k.packet.dst) {
		k.misdelivered(at, n.Node, "no pod here has that address")
		return nil
	}
	r := n.lookup(k.packet, mark)
	switch {
	case r == nil:
		k.stop(at, NoAddress, n.Subnet.CIDRs.Pos, "subnet %q has no %s range, so its nodes have no %[2]s route", n.Subnet.Name.V, f.Title())
	case r.Link == otherBridge:
		k.stop(at, ShadowedRoute, r.Why.Pos, "%s and swallows %s", r.Why.Text, k.packet.dst)
	case r.Link == "":
		k.misdelivered(at, n.Node, "no pod here has that address")
	default:
		k.step(at, r.Why.Pos, "%s leaves by %s: %s", r.To, r.Link, r.Why.Text)
		return r
	}
	return nil
}

// snat decides the source of a connection that one of the node's pods opens.
func (k *walk) snat(n *node, t *translation, r *plan.Route) bool {
	at, pods := n.Name+" postrouting", &n.Pool.Pods
	mapped := t.in.dst != k.packet.dst && r.Link == podLink && k.conn.Dial.Port() == k.conn.To.Pod.HostPort
	d := *n.plan.Network.Stack(cluster.FamilyOf(k.packet.dst)).Decide(k.packet.dst)
	switch {
	case mapped && k.packet.src == k.packet.dst:
		d = plan.Decision{Action: plan.Masquerade, Why: plan.Reason{Text: "hairpin is on", Source: pods.Hairpin.Source}}
	case d.Why.Unknown:
		return k.stop(at, DataplaneUnknown, d.Why.Pos, "%s", d.Why.Text)
	}
	k.source, k.exposed = d.Why, d.Action != plan.Masquerade
	if k.exposed {
		k.step(at, d.Why.Pos, "the source is kept: %s", d.Why.Text)
		return true
	}
	if k.packet.src = n.sourceFor(r, k.packet.dst); !k.packet.src.IsValid() {
		return k.stop(at, NoAddress, n.Subnet.CIDRs.Pos, "the node has no address of that family to masquerade as")
	}
	k.step(at, d.Why.Pos, "masqueraded: %s", d.Why.Text)
	return true
}

func (k *walk) leave(n *node, r *plan.Route) bool {
	switch r.Link {
	case podLink:
		return k.toPod(n)
	case plan.TunnelLink:
		return k.throughTunnel(n, r)
	default:
		return k.ontoLink(n.nic(r.Link), r.Via)
	}
}

func (k *walk) toPod(n *node) bool {
	pod := n.Pod(k.packet.dst)
	if pod == nil {
		return k.misdelivered(n.Name+" bridge", n.Node, "no pod here has that address")
	}
	return k.arrive(fleet.PodHost(pod), n.Pool.Pods.Addresses.Pos)
}

// throughTunnel walks the outer packet to the other node, and goes on from there with the inner one.
func (k *walk) throughTunnel(n *node, r *plan.Route) bool {
	t, pods := n.plan.Tunnel, &n.Pool.Pods
	if k.carrying {
		return k.misdelivered(n.Name+" tunnel", n.Node, "the tunnel's own packets are routed into it")
	}
	remote := t.Remotes[slices.IndexFunc(t.Remotes, func(rem plan.Remote) bool { return slices.Contains(rem.NextHops, r.Via) })]
	inner := k.packet
	k.packet, k.carrying = packet{t.Local, remote.Underlay}, true
	k.step(n.Name+" tunnel", pods.Tunnel.Pos, "wrapped in %s for %s", t.Kind, remote.Name)
	if !k.throughNode(n, "") {
		return false
	}
	if k.arrived.Kind != cluster.NodeParty || k.arrived.Node.Name != remote.Name {
		return k.misdelivered(k.arrived.String(), n.Node, "the tunnel's packet reaches "+k.arrived.String())
	}
	far := k.node(k.arrived.Node)
	if other := far.plan.Tunnel; other == nil || other.VNI != t.VNI || other.Port != t.Port || other.Local != remote.Underlay {
		if routing := far.Pool.Pods.Routing.Of(cluster.FamilyOf(inner.dst)); routing.Unknown {
			return k.stop(far.Name, DataplaneUnknown, routing.Pos, "nothing says how the dataplane routes between nodes")
		}
		if other != nil && other.Kind == t.Kind && other.Port != t.Port {
			return k.stop(far.Name, TunnelMismatch, r.Why.Pos, "pool %q sends %s to port %d, and pool %q listens on %d", n.Pool.Name.V, t.Kind, t.Port, far.Pool.Name.V, other.Port)
		}
		return k.stop(far.Name, TunnelMismatch, r.Why.Pos, "pool %q sends %s, and pool %q has no such tunnel", n.Pool.Name.V, t.Kind, far.Pool.Name.V)
	}
	if theirs := far.Pool.Pods.Dataplane; far.Generation != n.Generation && theirs.V != pods.Dataplane.V {
		return k.stop(far.Name, TunnelMismatch, theirs.Pos, "%s and %s don't know each other's ends of the tunnel", pods.Dataplane.V, theirs.V)
	}
	k.packet, k.carrying = inner, false
	k.step(far.Name+" tunnel", far.Pool.Pods.Tunnel.Pos, "unwrapped")
	return k.throughNode(far, plan.TunnelLink)
}
