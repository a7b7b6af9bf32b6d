//go:build linux

package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// kernelDrift holds the kernel against the plans.
func (e *exam) kernelDrift() {
	var rules, lacking []string
	for _, n := range e.ours.Networks {
		for _, name := range n.Damaged {
			switch {
			case strings.HasPrefix(name, "net/") || !e.persists(check.KernelDrift, name): // forwarding has a finding of its own
			case name == "FORWARD":
				if !slices.ContainsFunc(e.findings, func(f check.Finding) bool { return f.ID == check.ForwardDropped }) {
					e.report(check.KernelDrift, check.Warning, onNode("nftables"), "Plumbline's rules in the host firewall's forward chain are not those that it would write now")
				}
			case name == plan.TunnelLink || name == datapath.BridgeName(n.Plan.Network.Name):
				lacking = appendNew(lacking, "link "+name+" up")
			default:
				rules = appendNew(rules, name)
			}
		}
		if n.Unenforced != nil {
			e.report(check.KernelDrift, check.Error, onNode("nftables/inet/"+datapath.PolicyTable), "networkPolicy is on, and no pod can start: %v", n.Unenforced).
				Remedy = "run `plumbline agent` on this node, and read its log"
		}
	}
	for _, what := range e.lacking {
		if e.persists(check.KernelDrift, what) {
			lacking = append(lacking, what)
		}
	}
	severity := errorIf(slices.ContainsFunc(e.ours.Pods, func(p host.PodView) bool { return p.Live }))
	if len(rules) > 0 {
		e.report(check.KernelDrift, severity, onNode("nftables/inet/"+datapath.TableName), "these chains and sets of Plumbline's tables are missing or changed: %s", some(rules))
	}
	if len(lacking) > 0 {
		e.report(check.KernelDrift, severity, onNode("routes"), "the kernel lacks %s", some(lacking))
	}
}

// specDrift holds the stored plan and the CNI file against the spec.
func (e *exam) specDrift() {
	if e.pool == nil || e.failedToRead(ourState) {
		return
	}
	have, pods := e.managed(), &e.pool.Pods
	switch ours := pods.Dataplane.V.Profile().Ours; {
	case ours && have == nil:
		e.report(check.SpecDrift, check.Warning, pods.Dataplane.Pos, "the node has not been set up: %s holds no plan", e.ours.Dirs.State)
	case !ours && have != nil:
		e.report(check.SpecDrift, check.Warning, pods.Dataplane.Pos, "the dataplane is %s, and the node has a plan of Plumbline's in %s", pods.Dataplane.V, e.ours.Dirs.State).
			Remedy = "drain the node, and run `plumbline node down`"
	case e.refusal != nil:
		e.refused()
	case e.want != nil:
		e.comparePlans(have, e.want, pods)
	}
}

// refused tells why the spec gives this node no plan: a fault in the spec, or something that could not be asked.
func (e *exam) refused() {
	problems, _ := errors.AsType[cluster.Problems](e.refusal)
	if one, ok := errors.AsType[cluster.Problem](e.refusal); ok && len(problems) == 0 {
		problems = cluster.Problems{one}
	}
	for _, p := range problems {
		e.report(check.SpecDrift, check.Warning, p.Pos, "the spec cannot be applied to this node as it is: %s", p.Message).Remedy = p.Remedy
	}
	if len(problems) == 0 {
		e.gaps = append(slices.Clip(e.gaps), gap{"the node against the spec", e.refusal})
	}
}

func (e *exam) comparePlans(have, want *plan.Node, pods *cluster.Pods) {
	differ := func(setting string, pos cluster.Pos, is, should any) {
		if is, should := fmt.Sprint(is), fmt.Sprint(should); is != should {
			e.report(check.SpecDrift, check.Warning, pos, "%s is %s on this node, and %s by the spec", setting, is, should)
		}
	}
	a, b := &have.Network, &want.Network
	differ("addresses", pods.Addresses.Pos, a.Addresses, b.Addresses)
	differ("link", pods.Link.Pos, a.Link, b.Link)
	differ("mtu", pods.MTU.Pos.Or(pods.Dataplane.Pos), a.MTU, b.MTU)
	differ("hairpin", pods.Hairpin.Pos, a.Hairpin, b.Hairpin)
	differ("jobHairpin", pods.JobHairpin.Pos, a.JobHairpin, b.JobHairpin)
	differ("openFirewall", pods.OpenFirewall.Pos, a.OpenFirewall, b.OpenFirewall)
	differ("networkPolicy", pods.NetworkPolicy.Pos, a.Policy, b.Policy)
	differ("the list of families", pods.Families.Pos, familiesOf(a), familiesOf(b))
	differ("the tunnel", pods.Routing.Of(b.Stacks[0].Family).Pos, tunnelOf(have), tunnelOf(want))
	if b.Addresses != cluster.AWSENI { // whose addresses the agent changes all the time
		differ("the block", pods.CIDRs.Pos, blocksOf(a), blocksOf(b))
	}
	for i := range b.Stacks {
		next := &b.Stacks[i]
		if now := a.Stack(next.Family); now != nil {
			differ("cidrs", pods.CIDRs.Pos, now.Ranges, next.Ranges)
			differ("the list of the pods' pinned routes", pods.Dataplane.Pos, now.Pinned, next.Pinned)
			e.compareNAT(now, next, pods)
		}
	}
	if !e.hasMembers {
		// Without members, the routing shows only in what became of the node's own.
		direct := slices.IndexFunc(have.Routes, func(r plan.Route) bool { return r.Via.IsValid() && r.Link != plan.TunnelLink })
		if direct >= 0 && have.Tunnel != nil && want.Tunnel != nil {
			if routing := pods.Routing.Of(cluster.FamilyOf(have.Routes[direct].Via)); routing.V == cluster.Tunnelled {
				differ("routing", routing.Pos, cluster.CrossSubnet, routing.V)
			}
		}
	} else {
		if extra := waysOnlyIn(have, want); len(extra) > 0 {
			e.report(check.SpecDrift, check.Warning, onNode("routes"), "this node has routes to other nodes that the spec and the members do not give: %s", some(extra))
		}
		if missing := waysOnlyIn(want, have); len(missing) > 0 {
			e.report(check.SpecDrift, check.Warning, onNode("routes"), "this node lacks routes to other nodes that the spec and the members give: %s", some(missing))
		}
	}
	for _, f := range e.networks() {
		if f.isManaged() && !bytes.Equal(f.data, e.wantFile) {
			e.report(check.SpecDrift, check.Warning, inFile(f.path), "%s is not the file that the spec's chain and template give", f.path)
		}
	}
}

func (e *exam) compareNAT(have, want *plan.Stack, pods *cluster.Pods) {
	is, should := have.Destinations(plan.Masquerade), want.Destinations(plan.Masquerade)
	for i, only := range [][]string{texts(prefixes.Subtract(is, should)), texts(prefixes.Subtract(should, is))} {
		if len(only) == 0 {
			continue
		}
		towards, far := " towards "+some(only), faraway(want.Family)
		if prefixes.Contain(is, far) != prefixes.Contain(should, far) && prefixes.Contain(is, far) == (i == 0) {
			towards = " towards the internet"
		}
		e.report(check.SpecDrift, check.Warning, pods.Masquerade.Pos.Or(pods.Masquerade.Of(want.Family).Pos), "%s is %s%s",
			want.Family.Title(), []string{"masqueraded on this node, and not by the spec,", "masqueraded by the spec, and not on this node,"}[i], towards)
	}
}

func texts[T fmt.Stringer](items []T) (out []string) {
	for _, item := range items {
		out = append(out, item.String())
	}
	return out
}

func familiesOf(n *plan.Network) (names []string) {
	for _, s := range n.Stacks {
		if names = append(names, string(s.Family)); s.EgressOnly {
			names = append(names, "(egress only)")
		}
	}
	return names
}

func tunnelOf(p *plan.Node) string {
	if p.Tunnel == nil {
		return "none"
	}
	return fmt.Sprintf("%s from %s", p.Tunnel.Kind, p.Tunnel.Local)
}

// waysOnlyIn words the routes to other nodes that the first plan has, and the second lacks.
func waysOnlyIn(p, other *plan.Node) (only []string) {
	way := func(r plan.Route) string { return fmt.Sprintf("%s via %s on %s", r.To, r.Via, r.Link) }
	shared := map[string]bool{}
	for _, r := range other.Routes {
		shared[way(r)] = true
	}
	for _, r := range p.Routes {
		if r.Via.IsValid() && !shared[way(r)] {
			only = append(only, way(r))
		}
	}
	return only
}
