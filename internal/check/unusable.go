package check

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// An asker walks each flow once.
type asker struct {
	world   *reach.World
	answers map[fleet.Flow]reach.Answer
}

func (a asker) ask(flow fleet.Flow) reach.Answer {
	answer, asked := a.answers[flow]
	if !asked {
		answer = a.world.Ask(flow)
		a.answers[flow] = answer
	}
	return answer
}

// find returns a connection with one of the verdicts, in any family. The pods' families come first, as those are walked already.
func (a asker) find(from, to cluster.Party, verdicts ...cluster.Verdict) (reach.Trip, bool) {
	c := a.world.Cluster
	for _, f := range append(c.PodFamilies(), cluster.Families()...) {
		if !exists(c, from, f) || !exists(c, to, f) {
			continue
		}
		answer := a.ask(fleet.Flow{From: from, To: to, Family: f})
		if i := slices.IndexFunc(answer.Trips, func(t reach.Trip) bool { return slices.Contains(verdicts, t.Verdict) }); i >= 0 {
			return answer.Trips[i], true
		}
	}
	return reach.Trip{}, false
}

func (a asker) mayReach(from, to cluster.Party) bool {
	_, ok := a.find(from, to, cluster.Delivered, cluster.Unknown)
	return ok
}

// closedOnPurpose returns the destinations to which some flow is declared dropped.
func closedOnPurpose(c *cluster.Cluster) map[cluster.Party]bool {
	type declaration struct {
		from, to cluster.Party
		family   cluster.Family
		port     int
	}
	last := map[declaration]cluster.Verdict{}
	for _, e := range c.Expect {
		if e.From.V.Kind != cluster.WorkloadParty { // one workload's door is not the cluster's
			last[declaration{e.From.V, e.To.V, e.Family.V, e.Port.V}] = e.Verdict.V
		}
	}
	closed := map[cluster.Party]bool{}
	for d, verdict := range last {
		if verdict == cluster.Dropped || verdict == cluster.Partial {
			closed[d.to] = true
		}
	}
	return closed
}

// unusable warns of what the spec provides and nothing can use, and of what only nodes can.
func (s *survey) unusable(a asker, closed map[cluster.Party]bool) {
	c := s.Cluster
	// An error on the way to a destination has said why it is out of reach.
	told := map[cluster.Party]bool{}
	for _, f := range s.found {
		for _, flow := range f.Flows {
			told[flow.To] = told[flow.To] || f.Severity == Error
		}
	}
	pod, node, internet := cluster.Party{Kind: cluster.PodParty}, cluster.Party{Kind: cluster.NodeParty}, cluster.Party{Kind: cluster.InternetParty}
	judge := func(to cluster.Party, id ID, pos cluster.Pos) {
		if closed[to] || told[to] || a.mayReach(pod, to) {
			return
		}
		if t, ok := a.find(node, to, cluster.Delivered); ok {
			s.report(OnlyNodesReach, Warning, pos.Or(t.From.Node.Pool.Pods.Families.Pos), "pods reach %s in no family, though nodes do over %s: %s",
				noun(to), cluster.FamilyOf(t.Dial.Addr()).Title(), whyNot(a, pod, to))
		} else if _, explained := s.explains[cause{id, pos}]; id != "" && !explained && !a.mayReach(node, to) {
			s.report(id, Warning, pos, "no node or pod can reach %s: %s", noun(to), whyNot(a, node, to))
		}
	}
	judge(internet, "", cluster.Pos{})
	exits := map[string]bool{}
	for subnet := range s.nodeSubnets {
		exits[subnet.Egress.V.Peer], exits[subnet.Egress6.V.Peer] = true, true
	}
	for _, peer := range c.Network.Peers {
		// A peer that is the way out is of use even if nothing reaches its own ranges.
		if to := (cluster.Party{Kind: cluster.PeerParty, Name: peer.Name.V}); exits[to.Name] && a.mayReach(node, internet) {
			judge(to, "", peer.Pos)
		} else {
			judge(to, PeerUnusable, peer.Pos)
		}
	}
	for _, e := range c.Network.Endpoints {
		to := cluster.Party{Kind: cluster.CloudParty, Name: e.Name.V}
		judge(to, EndpointUnusable, e.Pos)
		if e.Type.V == cluster.GatewayEndpoint && !closed[to] && !told[to] && !e.Subnets.Unknown && !s.anyInUse(e.Subnets) {
			s.report(EndpointUnusable, Warning, e.Pos, "no node or pod can use the %s endpoint: none of the subnets that have a route to it holds any", e.Name.V)
		}
	}
	if !closed[internet] {
		for _, f := range c.PodFamilies() {
			s.gateways(a, f)
		}
	}
}

func whyNot(a asker, from, to cluster.Party) string {
	if t, ok := a.find(from, to, cluster.Dropped); ok {
		return t.Reason
	}
	return "they have no family in common"
}

// anyInUse reports whether a node, or an interface of one, stands in any of the subnets.
func (s *survey) anyInUse(names cluster.List[string]) bool {
	return slices.ContainsFunc(names.Items, func(name cluster.Value[string]) bool {
		subnet := s.Cluster.Subnet(name.V)
		return s.nodeSubnets[subnet] || s.nicSubnets[subnet]
	})
}

// gateways warns of each node subnet whose gateway passes nothing from it.
func (s *survey) gateways(a asker, f cluster.Family) {
	erring := s.erring()
	used, why := map[*cluster.Subnet]bool{}, map[*cluster.Subnet]string{}
	for _, from := range []cluster.PartyKind{cluster.PodParty, cluster.NodeParty} {
		answer := a.ask(fleet.Flow{From: cluster.Party{Kind: from}, To: cluster.Party{Kind: cluster.InternetParty}, Family: f})
		for _, t := range answer.Trips {
			if n := t.From.Node; n != nil {
				used[n.Subnet] = used[n.Subnet] || t.Verdict != cluster.Dropped || erring[s.blame(t)]
				why[n.Subnet] = t.Reason
			}
		}
	}
	for i := range s.Cluster.Network.Subnets {
		subnet := &s.Cluster.Network.Subnets[i]
		egress := subnet.WayOut(f)
		isGateway := slices.Contains([]cluster.EgressKind{cluster.InternetGateway, cluster.NATGateway, cluster.EgressOnly}, egress.V.Kind)
		if reason, walked := why[subnet]; walked && isGateway && !used[subnet] && subnet.Range(f).IsValid() {
			s.report(GatewayUnusable, Warning, egress.Pos, "no node or pod of subnet %q reaches the internet through its %s: %s", subnet.Name.V, egress.V, reason)
		}
	}
}
