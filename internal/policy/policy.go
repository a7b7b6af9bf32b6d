// Package policy says what NetworkPolicies allow. The checker asks it about one
// connection, and the agent compiles the same grants into the kernel. It does no I/O.
package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Pod is one on the pod network. Policies neither select nor name a pod in the host's network.
type Pod struct {
	Namespace, Name string
	Labels          cluster.Labels
	Ports           []cluster.ContainerPort
}

// PortsNamed returns the numbers of the pod's ports that have the name and protocol.
func (p *Pod) PortsNamed(name string, protocol cluster.Protocol) (numbers []uint16) {
	for _, port := range p.Ports {
		if port.Name == name && port.Protocol == protocol {
			numbers = append(numbers, port.Number)
		}
	}
	return numbers
}

// A Book is a cluster's policies, and the labels of its namespaces. The zero value is an empty one.
type Book struct {
	policies   map[string][]*cluster.NetworkPolicy // by namespace, in order of name
	namespaces map[string]cluster.Labels
}

// SetPolicy adds a policy, in place of any with its namespace and name.
func (b *Book) SetPolicy(p *cluster.NetworkPolicy) {
	b.RemovePolicy(p.Namespace, p.Name)
	if b.policies == nil {
		b.policies = map[string][]*cluster.NetworkPolicy{}
	}
	list := b.policies[p.Namespace]
	at, _ := slices.BinarySearchFunc(list, p, func(a, b *cluster.NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
	b.policies[p.Namespace] = slices.Insert(list, at, p)
}

// RemovePolicy takes a policy out, if it is there.
func (b *Book) RemovePolicy(namespace, name string) {
	if left := slices.DeleteFunc(b.policies[namespace], func(p *cluster.NetworkPolicy) bool { return p.Name == name }); len(left) > 0 {
		b.policies[namespace] = left
	} else {
		delete(b.policies, namespace)
	}
}

// SetNamespace records a namespace's labels, or with nil forgets them.
func (b *Book) SetNamespace(name string, labels cluster.Labels) {
	if labels == nil {
		delete(b.namespaces, name)
		return
	}
	if b.namespaces == nil {
		b.namespaces = map[string]cluster.Labels{}
	}
	b.namespaces[name] = labels
}

// A Grant is one peer of one rule: what an isolated pod may talk with.
type Grant struct {
	Policy *cluster.NetworkPolicy
	Pos    cluster.Pos // of the peer, or of a rule that has none
	// The far end is a pod of Group if there is one, and else an address in Ranges.
	Group  *Group
	Ranges []netip.Prefix
	// Ports is empty for every protocol, those without ports too. A name is that of a port of the receiving pod.
	Ports []cluster.PolicyPort
}

// Access is what holds for one pod in one direction. If no policy isolates it, all is allowed; otherwise only the grants are.
type Access struct {
	Isolating []*cluster.NetworkPolicy
	Grants    []Grant
}

// Access gathers the policies that select the pod. Their order is that of their names.
func (b *Book) Access(pod *Pod, d cluster.Direction) Access {
	var a Access
	for _, p := range b.policies[pod.Namespace] {
		rules, isolates := p.Rules[d]
		if !isolates || !matches(p.Selector, pod.Labels) {
			continue
		}
		a.Isolating = append(a.Isolating, p)
		for _, rule := range rules {
			if len(rule.Peers) == 0 {
				anywhere := []netip.Prefix{cluster.IPv4.Everything(), cluster.IPv6.Everything()}
				a.Grants = append(a.Grants, Grant{Policy: p, Pos: rule.Pos, Ranges: anywhere, Ports: rule.Ports})
			}
			for _, peer := range rule.Peers {
				g := Grant{Policy: p, Pos: peer.Pos, Ports: rule.Ports}
				if peer.Block.IsValid() {
					g.Ranges = prefixes.Subtract([]netip.Prefix{peer.Block}, peer.Except)
				} else {
					g.Group = groupOf(p, peer)
				}
				a.Grants = append(a.Grants, g)
			}
		}
	}
	return a
}

// A Conn is a connection as a pod's own node sees it: after any DNAT, and with the source that it has there.
type Conn struct {
	// Far is the other end's address, and FarPod the pod that has it, if any does.
	Far    netip.Addr
	FarPod *Pod
	// FarIsOwnNode is set if the address is one of the pod's own node.
	FarIsOwnNode bool
	// Protocol is empty for one without ports.
	Protocol cluster.Protocol
	Port     uint16
}

// A Decision is whether a connection may pass, and why.
type Decision struct {
	Allowed bool
	// Isolating lists the policies that select the pod in this direction, and By is the first grant that fits.
	Isolating []*cluster.NetworkPolicy
	By        *Grant
}

// Decide judges a connection at one of its ends. It must pass at both; its replies then do too.
func (b *Book) Decide(pod *Pod, d cluster.Direction, c Conn) Decision {
	return b.DecideBy(b.Access(pod, d), pod, d, c)
}

// DecideBy is [Book.Decide] for one who has kept the pod's [Book.Access] in that direction.
func (b *Book) DecideBy(a Access, pod *Pod, d cluster.Direction, c Conn) Decision {
	self := c.FarPod != nil && c.FarPod.Namespace == pod.Namespace && c.FarPod.Name == pod.Name
	decision := Decision{Allowed: len(a.Isolating) == 0 || self || d == cluster.Inbound && c.FarIsOwnNode, Isolating: a.Isolating}
	receiver := pod
	if d == cluster.Outbound {
		receiver = c.FarPod
	}
	for i, g := range a.Grants {
		peerFits := g.Group != nil && c.FarPod != nil && b.Holds(g.Group, c.FarPod) || prefixes.Contain(g.Ranges, c.Far)
		if peerFits && (len(g.Ports) == 0 || slices.ContainsFunc(g.Ports, func(p cluster.PolicyPort) bool { return c.isTo(p, receiver) })) {
			decision.Allowed, decision.By = true, &a.Grants[i]
			break
		}
	}
	return decision
}

func (c Conn) isTo(p cluster.PolicyPort, receiver *Pod) bool {
	if p.Name != "" {
		return p.Protocol == c.Protocol && receiver != nil && slices.Contains(receiver.PortsNamed(p.Name, p.Protocol), c.Port)
	}
	return p.Protocol == c.Protocol && p.First <= c.Port && c.Port <= p.Last
}
