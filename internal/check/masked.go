package check

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/policy"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// masquerades finds the ingress rules that name a sender who arrives under a node's address.
type masquerades struct {
	*survey
	// direct and mapped are the connections that get from pods to those of other nodes, at their own addresses and at mapped ports.
	direct, mapped []reach.Trip
}

func newMasquerades(s *survey) masquerades {
	delivered := func(to cluster.PartyKind) (trips []reach.Trip) {
		for _, family := range s.Cluster.PodFamilies() {
			for _, c := range s.Cast(fleet.Flow{From: thePods, To: cluster.Party{Kind: to}, Family: family}, nil) {
				if t := s.Walk(c); t.Verdict == cluster.Delivered && t.To.Node.Pool.Pods.EnforcesPolicy() {
					trips = append(trips, t)
				}
			}
		}
		return trips
	}
	return masquerades{s, delivered(cluster.PodParty), delivered(cluster.HostPortParty)}
}

func (m masquerades) judge(w *cluster.Workload, g policy.Grant) {
	port, exists := portOf(w, g)
	if _, said := m.index[cause{ID(reach.PolicySourceMasqueraded), g.Pos}]; said || !exists {
		return
	}
	// Pods with node-local addresses have no other way to each other than a mapped port.
	local := slices.ContainsFunc(m.pools, func(p *cluster.Pool) bool { return p.Pods.Addresses.V == cluster.NodeLocal })
	if !m.fromPods(w, g, port, m.direct, "") && (w.Mapped && g.Group == nil || local) {
		m.fromPods(w, g, port, m.mapped, " through a mapped port")
	}
	m.fromOutside(w, g, port)
}

// portOf returns a port on which the grant lets anything in to the workload.
func portOf(w *cluster.Workload, g policy.Grant) (fleet.Ports, bool) {
	for _, p := range g.Ports {
		if p.Name == "" {
			return fleet.Ports{Protocol: p.Protocol, Number: max(p.First, 1)}, true
		}
		if i := slices.IndexFunc(w.Ports, func(own cluster.ContainerPort) bool { return own.Name == p.Name && own.Protocol == p.Protocol }); i >= 0 {
			return fleet.Ports{Protocol: p.Protocol, Number: w.Ports[i].Number}, true
		}
	}
	if len(w.Ports) > 0 {
		return fleet.Ports{Protocol: w.Ports[0].Protocol, Number: w.Ports[0].Number}, len(g.Ports) == 0
	}
	return fleet.Ports{Protocol: cluster.TCP, Number: fleet.Port}, len(g.Ports) == 0
}

// fromPods reports a grant for pods that arrive masqueraded, and whether it did.
func (m masquerades) fromPods(w *cluster.Workload, g policy.Grant, port fleet.Ports, trips []reach.Trip, way string) bool {
	if !slices.ContainsFunc(trips, func(t reach.Trip) bool { return t.SeenAs != cluster.AsPod }) {
		return false
	}
	var lost *reach.Trip
	matches := "never matches pods that come from other nodes"
	for i, t := range trips {
		if g.Group == nil && !prefixes.Contain(g.Ranges, cluster.FamilyOf(t.Source).Addr(t.From.Pod.Addresses)) {
			continue
		}
		if t.SeenAs == cluster.AsPod || m.Admits(w, t.Source, port) {
			matches = "does not match some pods that come from other nodes"
		} else {
			lost = cmp.Or(lost, &trips[i])
		}
	}
	if lost == nil {
		return false
	}
	what := "ipBlock"
	if g.Group != nil {
		what = "selector"
	}
	m.report(ID(reach.PolicySourceMasqueraded), Warning, g.Pos, "this %s of NetworkPolicy %s %s%s: they are masqueraded as their node's address, such as %s, because %s (%s)",
		what, g.Policy, matches, way, lost.Source, lost.Reason, lost.Pos)
	return true
}

// fromOutside reports an ipBlock for callers who come in through a Service that hides them.
func (m masquerades) fromOutside(w *cluster.Workload, g policy.Grant, port fleet.Ports) {
	inlets := m.Cluster.Manifests.Inlets
	i := slices.IndexFunc(inlets, func(in *cluster.Inlet) bool {
		for key, value := range in.Selector {
			if own, has := w.Labels[key]; !has || own != value {
				return false
			}
		}
		return in.Namespace == w.Namespace
	})
	if i < 0 || len(g.Ranges) == 0 {
		return
	}
	var shut netip.Addr
	for _, n := range m.Nodes {
		if slices.ContainsFunc(n.Pods, func(p *fleet.Pod) bool {
			return prefixes.Contain(g.Ranges, cluster.FamilyOf(g.Ranges[0].Addr()).Addr(p.Addresses))
		}) {
			return // it is meant for the cluster's own pods
		}
		if a := cluster.FamilyOf(g.Ranges[0].Addr()).Addr(n.NodeIPs); a.IsValid() && !m.Admits(w, a, port) {
			shut = cmp.Or(shut, a)
		}
	}
	if in := inlets[i]; shut.IsValid() {
		m.report(ID(reach.PolicySourceMasqueraded), Warning, g.Pos,
			"this ipBlock of NetworkPolicy %s never matches what comes through Service %s/%s (%s): that is masqueraded as a node's address, such as %s, because its externalTrafficPolicy is not Local",
			g.Policy, in.Namespace, in.Name, in.Pos, shut)
	}
}
