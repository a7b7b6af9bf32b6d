package check

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A demand says how much rides on a flow.
type demand uint8

const (
	shown     demand = iota // nothing: it is only listed
	hoped                   // a warning if it is dropped
	likeNode                // expected of each pod whose own node gets through, or may
	unpoliced               // expected not to be dropped by a policy
	expected
	declared // expected, because the spec says so
)

type expectation struct {
	fleet.Flow
	fleet.Fate
	demand demand
	pos    cluster.Pos
}

// expectations lists the flows of a check: what any cluster needs, then what the spec declares.
func expectations(c *cluster.Cluster) []expectation {
	var list []expectation
	families := c.PodFamilies()
	for _, family := range families {
		list = append(list, usual(c, family)...)
	}
	if !slices.Contains(families, cluster.IPv4) && hasIPv4Egress(c) {
		for _, to := range beyond(c, cluster.IPv4) {
			list = append(list, expectation{Flow: fleet.Flow{From: cluster.Party{Kind: cluster.PodParty}, To: to, Family: cluster.IPv4}})
		}
	}
	// Pods need the nodes in some family, even if the two have none in common.
	pod, node := cluster.Party{Kind: cluster.PodParty}, cluster.Party{Kind: cluster.NodeParty}
	if !slices.ContainsFunc(families, func(f cluster.Family) bool { return exists(c, node, f) }) {
		flow := fleet.Flow{From: pod, To: node, Family: FamiliesFor(c, pod, node)[0]}
		list = append(list, expectation{Flow: flow, Fate: fleet.Fate{Verdict: cluster.Delivered}, demand: expected})
	}
	for _, e := range c.Expect {
		if e.From.V.Kind == cluster.WorkloadParty || e.To.V.Kind == cluster.WorkloadParty {
			if c.CheckFlow(e.From.V, e.To.V) != nil { // a node is set up without the manifests
				continue
			}
		}
		covered := FamiliesFor(c, e.From.V, e.To.V)
		if e.Family.IsSet() {
			covered = []cluster.Family{e.Family.V}
		}
		for _, family := range covered {
			list = append(list, expectation{
				Flow: fleet.Flow{From: e.From.V, To: e.To.V, Family: family, Port: e.Port.V, Protocol: e.Protocol.V},
				Fate: fleet.Fate{Verdict: e.Verdict.V, SeenAs: e.SeenAs.V}, demand: declared, pos: e.Pos,
			})
		}
	}
	return list
}

// FamiliesFor lists the families that a flow covers unless it is given one, the primary first.
func FamiliesFor(c *cluster.Cluster, from, to cluster.Party) []cluster.Family {
	if to.Kind == cluster.AddressParty {
		return []cluster.Family{cluster.FamilyOf(to.Addr)}
	}
	from, to = c.Manifests.Role(from), c.Manifests.Role(to)
	families := c.PodFamilies()
	for _, name := range []string{to.Pool, from.Pool} {
		if pool, err := c.Pool(name); err == nil {
			families = pool.Pods.Families.Values()
		}
	}
	// An IPv4-only peer is not asked for IPv6 just because the pods have both.
	for _, end := range []cluster.Party{from, to} {
		if common := slices.DeleteFunc(slices.Clone(families), func(f cluster.Family) bool { return !exists(c, end, f) }); len(common) > 0 {
			families = common
		} else if from.Kind == cluster.PodParty && hasIPv4Egress(c) && exists(c, to, cluster.IPv4) {
			families = []cluster.Family{cluster.IPv4}
		}
	}
	return families
}

func hasIPv4Egress(c *cluster.Cluster) bool {
	return slices.ContainsFunc(c.Nodes, func(p cluster.Pool) bool { return p.Pods.HasIPv4Egress() })
}

// exists reports whether the party has an address in the family.
func exists(c *cluster.Cluster, p cluster.Party, f cluster.Family) bool {
	switch {
	case p.Kind == cluster.PeerParty:
		return f.Range(c.Peer(p.Name).CIDRs.Values()).IsValid()
	case p.Kind == cluster.ControlPlaneParty && c.Network.ControlPlane.Managed():
		return f.Range(c.Network.ControlPlane.CIDRs.Values()).IsValid()
	case p.Kind == cluster.ServiceParty:
		return len(c.Services.CIDRs.Items) == 0 || f.Range(c.Services.CIDRs.Values()).IsValid()
	case p.Kind == cluster.NodeParty, p.Kind == cluster.HostPortParty, p.Kind == cluster.SelfParty, p.Kind == cluster.ControlPlaneParty:
		return slices.ContainsFunc(c.Network.Subnets, func(s cluster.Subnet) bool { return s.Range(f).IsValid() })
	default:
		return true
	}
}

// beyond lists what lies outside the cluster and has an address in the family.
func beyond(c *cluster.Cluster, f cluster.Family) []cluster.Party {
	parties := []cluster.Party{{Kind: cluster.InternetParty}}
	for _, p := range c.Network.Peers {
		parties = append(parties, cluster.Party{Kind: cluster.PeerParty, Name: p.Name.V})
	}
	for _, e := range c.Network.Endpoints {
		parties = append(parties, cluster.Party{Kind: cluster.CloudParty, Name: e.Name.V})
	}
	return slices.DeleteFunc(parties, func(p cluster.Party) bool { return !exists(c, p, f) })
}

func usual(c *cluster.Cluster, family cluster.Family) []expectation {
	var list []expectation
	add := func(from, to cluster.Party, d demand) {
		flow := fleet.Flow{From: from, To: to, Family: family}
		if exists(c, from, family) && exists(c, to, family) {
			list = append(list, expectation{Flow: flow, Fate: fleet.Fate{Verdict: cluster.Delivered}, demand: d})
		}
	}
	the := func(kind cluster.PartyKind) cluster.Party { return cluster.Party{Kind: kind} }
	pod, node, controlPlane := the(cluster.PodParty), the(cluster.NodeParty), the(cluster.ControlPlaneParty)
	isLocal := func(p cluster.Pool) bool { return p.Pods.Addresses.V == cluster.NodeLocal }
	anyLocal, anyRouted := slices.ContainsFunc(c.Nodes, isLocal), slices.ContainsFunc(c.Nodes, func(p cluster.Pool) bool { return !isLocal(p) })

	// From another node, a pod with a node-local address is reached at its mapped port.
	inbound, ports := the(cluster.HostPortParty), shown
	if anyRouted {
		inbound = pod
		add(pod, pod, expected)
	}
	if anyLocal {
		ports = expected
	}
	add(pod, the(cluster.NeighborParty), expected)
	add(pod, the(cluster.SelfParty), hoped)
	add(pod, the(cluster.HostPortParty), ports)
	add(pod, node, expected)
	if c.Orchestrator.V == cluster.Kubernetes {
		add(pod, the(cluster.ServiceParty), expected)
		add(pod, the(cluster.DNSParty), expected)
		add(pod, controlPlane, expected)
	}
	outside := beyond(c, family)
	for _, to := range outside {
		add(pod, to, likeNode)
	}
	if c.Network.Provider.V.IsCloud() && family == cluster.IPv4 {
		add(pod, the(cluster.MetadataParty), shown)
	}
	add(node, node, shown)
	add(node, inbound, shown)
	for _, to := range outside {
		add(node, to, shown)
	}
	if c.Network.ControlPlane.Managed() {
		add(controlPlane, node, expected)
		add(controlPlane, pod, hoped)
	}
	for _, from := range outside {
		if from.Kind != cluster.CloudParty {
			add(from, inbound, shown)
		}
	}
	return list
}

// concerns reports whether an expectation that the checker made up is about this connection.
func (e *expectation) concerns(w *reach.World, t reach.Trip) bool {
	if e.demand == declared {
		return true
	}
	for _, end := range []fleet.Host{t.From, t.To} {
		if end.Kind != cluster.PodParty {
			continue
		}
		pods := &end.Node.Pool.Pods
		if !pods.Has(e.Family) || e.To.Kind == cluster.PodParty && pods.Addresses.V == cluster.NodeLocal {
			return false
		}
	}
	switch e.demand {
	case likeNode:
		if t.To.Kind == cluster.PeerParty && lentToPods(w.Peer(t.To.Name), &t.From.Node.Pool.Pods, t.To.Addr) {
			return false
		}
		ofNode := t.Conn
		ofNode.From, ofNode.Gap = fleet.NodeHost(t.From.Node), fleet.NoGap
		return w.Walk(ofNode).Verdict != cluster.Dropped
	case unpoliced:
		return t.Cause.IsPolicy() || t.Verdict == cluster.Delivered
	case hoped:
		return t.Verdict == cluster.Dropped
	default:
		return e.demand == expected
	}
}

// lentToPods reports whether a lies in a pod range that is carved out of a wider range of the
// peer's, such as 10.0.0.0/8. The peer is then not expected to use it; the overlap has its own warning.
func lentToPods(peer *cluster.Peer, pods *cluster.Pods, a netip.Addr) bool {
	return slices.ContainsFunc(pods.CIDRs.Items, func(own cluster.Value[netip.Prefix]) bool {
		return own.V.Contains(a) && slices.ContainsFunc(peer.CIDRs.Values(), func(p netip.Prefix) bool { return p.Contains(a) && p.Bits() < own.V.Bits() })
	})
}

// covers reports whether the expectation speaks of a connection of the other's flow.
func (e *expectation) covers(other *expectation, t reach.Trip) bool {
	same := func(p, q cluster.Party, h fleet.Host) bool {
		inPool := p.Pool == "" || h.Node != nil && h.Node.Pool.Name.V == p.Pool
		p.Pool = q.Pool
		return p == q && inPool
	}
	samePort := e.Port == other.Port && e.Protocol == other.Protocol ||
		t.Lookup && other.demand == unpoliced && cmp.Or(e.Port, int(t.Ports.Number)) == int(t.Ports.Number) && cmp.Or(e.Protocol, t.Ports.Protocol) == t.Ports.Protocol
	return e.Family == other.Family && samePort && same(e.From, other.From, t.From) && same(e.To, other.To, t.To)
}

// narrowness counts the ends that name a pool. A narrower entry outranks a wider one, wherever it stands.
func (e *expectation) narrowness() int {
	return min(len(e.From.Pool), 1) + min(len(e.To.Pool), 1)
}
