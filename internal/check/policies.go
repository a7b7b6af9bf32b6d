package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/policy"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

var thePods, theDNS = cluster.Party{Kind: cluster.PodParty}, cluster.Party{Kind: cluster.DNSParty}

func isolated(w *reach.World, workload *cluster.Workload, d cluster.Direction) bool {
	return len(w.Access(workload, d).Isolating) > 0
}

// lookups expects each workload to reach the cluster's DNS, where a policy stands at either end. One family is enough.
func lookups(w *reach.World) (list []expectation) {
	c := w.Cluster
	if c.Orchestrator.V != cluster.Kubernetes {
		return nil
	}
	for _, each := range c.Manifests.Workloads {
		if !each.OwnDNS && each != w.DNS() && (isolated(w, each, cluster.Outbound) || isolated(w, w.DNS(), cluster.Inbound)) {
			flow := fleet.Flow{From: each.Party(), To: theDNS, Family: FamiliesFor(c, thePods, theDNS)[0]}
			list = append(list, expectation{Flow: flow, Fate: fleet.Fate{Verdict: cluster.Delivered}, demand: unpoliced})
		}
	}
	return list
}

// policies finds the policies that don't do what they say, because of the network that they stand in.
func (s *survey) policies(erring map[cause]bool) {
	m := &s.Cluster.Manifests
	if len(m.Policies) == 0 {
		return
	}
	s.unenforced()
	if !slices.ContainsFunc(s.pools, func(p *cluster.Pool) bool { return p.Pods.EnforcesPolicy() }) {
		return
	}
	examples := s.examples()
	s.lookupsOf(examples)
	masked := newMasquerades(s)
	for _, w := range slices.Concat(m.Workloads, examples) {
		for _, g := range s.Access(w, cluster.Inbound).Grants {
			if at := (cause{ID(reach.PolicySourceMasqueraded), g.Pos}); !erring[at] {
				masked.judge(w, g)
			}
		}
		for _, g := range s.Access(w, cluster.Outbound).Grants {
			s.namesService(g)
		}
	}
}

func (s *survey) unenforced() {
	list := s.Cluster.Manifests.Policies
	idle := slices.DeleteFunc(slices.Clone(s.pools), func(p *cluster.Pool) bool { return p.Pods.EnforcesPolicy() })
	if len(idle) == 0 {
		return
	}
	pods, where := &idle[0].Pods, ""
	why := fmt.Sprintf("pods.networkPolicy is off (%s)", pods.NetworkPolicy.Pos)
	if pods.Dataplane.V.Profile().NoPolicy {
		why = fmt.Sprintf("%s enforces no policy by itself (%s)", pods.Dataplane.V, pods.Dataplane.Pos)
	} else if pods.NetworkPolicy.Origin != cluster.Written {
		why = "no file turns pods.networkPolicy on"
	}
	if len(idle) < len(s.pools) {
		names := make([]string, len(idle))
		for i, p := range idle {
			names[i] = fmt.Sprintf("%q", p.Name.V)
		}
		where = " on the nodes of pool " + strings.Join(names, ", ")
	}
	s.report(PolicyUnenforced, Warning, list[0].Pos, "nothing enforces %s%s: %s", reach.Cite(list), where, why)
}

// examples makes up a workload for each policy that selects none of those in the files.
func (s *survey) examples() (list []*cluster.Workload) {
	used := map[*cluster.NetworkPolicy]bool{}
	use := func(w *cluster.Workload) {
		for _, d := range cluster.Directions() {
			for _, p := range s.Access(w, d).Isolating {
				used[p] = true
			}
		}
	}
	for _, w := range append(slices.Clip(s.Cluster.Manifests.Workloads), s.DNS()) {
		use(w)
	}
	for _, p := range s.Cluster.Manifests.Policies {
		if used[p] {
			continue
		}
		w := &cluster.Workload{Pos: p.Pos, Namespace: p.Namespace, Name: "*", Labels: cluster.Labels{}}
		for _, r := range p.Selector {
			if _, has := w.Labels[r.Key]; !r.Not && (!has || len(r.Values) > 0) {
				w.Labels[r.Key] = append(slices.Clip(r.Values), "")[0]
			}
		}
		list = append(list, w)
	}
	return list
}

// lookupsOf warns of the policies that would cut DNS off for pods whose manifests are not there.
func (s *survey) lookupsOf(examples []*cluster.Workload) {
	if len(examples) == 0 {
		return
	}
	flow := fleet.Flow{From: thePods, To: theDNS, Family: FamiliesFor(s.Cluster, thePods, theDNS)[0]}
	conns := s.Cast(flow, nil)
	for _, w := range examples {
		isolating := s.Access(w, cluster.Outbound).Isolating
		if !slices.ContainsFunc(isolating, func(p *cluster.NetworkPolicy) bool { return p.Pos == w.Pos }) {
			continue
		}
		for _, c := range s.Play(conns, flow, w, s.DNS()) {
			if t := s.Walk(c); t.Cause == reach.PolicyBlocksDNS {
				s.report(ID(t.Cause), Warning, w.Pos, "the pods that this policy selects are not among the files, and would not reach the cluster's DNS: %s", t.Reason)
				break
			}
		}
	}
}

// namesService warns of an ipBlock for Services' addresses, which are gone by the time that a policy sees the packet.
func (s *survey) namesService(g policy.Grant) {
	services := s.Cluster.Services
	if services.CIDRs.Origin == cluster.Assumed || len(g.Ranges) == 0 || len(prefixes.Subtract(g.Ranges, services.CIDRs.Values())) > 0 ||
		slices.ContainsFunc(services.NodeLocalDNS.Values(), func(a netip.Addr) bool { return prefixes.Contain(g.Ranges, a) }) {
		return
	}
	s.report(PolicyNamesService, Warning, g.Pos, "this ipBlock of NetworkPolicy %s never matches: it holds only Services' addresses, and a policy sees the pod that a Service leads to", g.Policy)
}

func policyAssumptions(w *reach.World) (list []string) {
	m := &w.Cluster.Manifests
	if len(m.Policies) == 0 {
		return nil
	}
	list = []string{"The policies in the files are all that there are. None selects a plain pod, and a workload may run on any node."}
	if _, given := m.DNS(); !given {
		list = append(list, "The cluster's DNS runs in kube-system, with the label k8s-app=kube-dns.")
	}
	if slices.ContainsFunc(append(slices.Clip(m.Workloads), w.DNS()), func(each *cluster.Workload) bool {
		return !slices.ContainsFunc(m.Namespaces, func(n *cluster.Namespace) bool { return n.Name == each.Namespace })
	}) {
		list = append(list, "A namespace without a manifest has no label but kubernetes.io/metadata.name.")
	}
	if cuts, complete := fleet.PolicyCuts(w.Cluster); !complete {
		list = append(list, fmt.Sprintf("Of the ipBlocks inside the nodes' and pods' ranges, only the %d widest hold any node or pod.", len(cuts)))
	}
	return list
}
