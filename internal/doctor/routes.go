//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

const (
	ipForward   sysctl.Key = "net/ipv4/ip_forward"
	forwarding6 sysctl.Key = "net/ipv6/conf/all/forwarding"
)

// faraway stands for the internet, and is sent nothing. A documentation address would not do, as firewalls drop those.
func faraway(f cluster.Family) netip.Addr {
	return netip.MustParseAddr(cluster.Pick(f, "44.0.0.1", "2600::1"))
}

func (f *facts) link(name string) *link {
	if i := slices.IndexFunc(f.links, func(l *link) bool { return l.Name == name }); i >= 0 {
		return f.links[i]
	}
	return nil
}

// holder returns the link that has the address, or nil.
func (f *facts) holder(a netip.Addr) *link {
	for _, l := range f.links {
		if slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Addr() == a }) {
			return l
		}
	}
	return nil
}

// isUplink reports whether the link leads to other machines.
func (f *facts) isUplink(l *link) bool {
	return slices.ContainsFunc(f.routes, func(r route) bool { return r.link == l && (r.to.Bits() == 0 || r.viaGateway && l.kind != "bridge") })
}

// lookup returns the table's best route to the address, or nil.
func (f *facts) lookup(table int, a netip.Addr) (best *route) {
	for i := range f.routes {
		r := &f.routes[i]
		if r.table == table && r.to.Contains(a) && (best == nil || cmp.Or(r.to.Bits()-best.to.Bits(), best.metric-r.metric) > 0) {
			best = r
		}
	}
	return best
}

// routeFrom is the route of an unmarked packet, by the rules that ask for its source and then the main table.
func (f *facts) routeFrom(source, to netip.Addr) *route {
	for _, rule := range f.rules {
		if rule.Mark == 0 && rule.From.Contains(source) {
			if r := f.lookup(rule.Table, to); r != nil {
				return r
			}
		}
	}
	return f.lookup(plan.MainTable, to)
}

// wayOut is the link by which the pod's packets leave for the internet, or nil.
func (f *facts) wayOut(p pod) *link {
	if r := f.routeFrom(p.addr, faraway(p.family())); r != nil {
		return r.link
	}
	return nil
}

// leftToPlugins reports whether a CNI file has one of the plugins, which do at a node's first pod what is undone so far.
func (e *exam) leftToPlugins(types ...string) bool {
	return e.spec != nil && (e.spec.Orchestrator.V == cluster.Nomad || e.pool != nil && e.pool.Pods.Dataplane.V.Profile().Ours) ||
		e.link(nomadBridge) != nil ||
		slices.ContainsFunc(e.networks(), func(f *confFile) bool { return f.has(append(types, netconf.PluginName)...) })
}

func (e *exam) forwarding() {
	for _, n := range e.nets {
		if n.imagined && e.leftToPlugins("bridge", "ptp", "flannel") {
			continue
		}
		for _, p := range n.pods {
			keys := []sysctl.Key{forwarding6}
			if p.family() == cluster.IPv4 {
				// In IPv4 it is the link that a packet arrives by that counts. ip_forward sets them all.
				keys = []sysctl.Key{sysctl.OfLink(cluster.IPv4, p.via.Name, "forwarding")}
				if e.sysctls[keys[0]] == "" {
					keys[0] = ipForward
				}
				if out := e.wayOut(p); out != nil {
					keys = append(keys, sysctl.OfLink(cluster.IPv4, out.Name, "forwarding"))
				}
			}
			for _, key := range keys {
				if e.sysctls[key] != "0" {
					continue
				}
				if key != forwarding6 && e.sysctls[ipForward] == "0" {
					key = ipForward
				}
				if !e.has(check.ForwardingOff, atSysctl(key)) {
					e.report(check.ForwardingOff, errorIf(!n.imagined), atSysctl(key), "%s is 0, so the node does not forward %s for pods %s", dotted(key), p.family().Title(), n.title).
						Remedy = fmt.Sprintf("run: sysctl -w %s=1; and correct the file in /etc/sysctl.d that sets it to 0", spelling.ShellWord(dotted(key)))
				}
			}
		}
	}
}

func (e *exam) reversePath() {
	for _, n := range e.nets {
		if n.plan != nil {
			e.plannedAsymmetry(n.plan)
		} else if !n.imagined {
			e.markedAsymmetry(n)
		}
	}
	outside := faraway(cluster.IPv4)
	for _, r := range e.routes {
		own := cluster.IPv4.Range(r.link.addresses).Addr()
		if r.to != cluster.IPv4.Everything() || !own.IsValid() {
			continue
		}
		// Of several next hops, any will do for the kernel.
		if back := e.routeFrom(own, outside); back != nil && back.link != r.link && (back.table != r.table || back.metric != r.metric) {
			e.strict(r.link.Name, check.Warning, "what comes to %s from beyond its subnet is answered by %s", own, back.link.Name)
		}
	}
}

func (e *exam) plannedAsymmetry(p *plan.Node) {
	inUse := true
	names, why := p.Asymmetric, "a pod's packets may come by one ENI and leave by another"
	if t := p.Tunnel; t != nil {
		stack := p.Network.Stack(cluster.IPv4)
		if len(t.Remotes) == 0 || stack == nil || stack.EgressOnly {
			return
		}
		// Masqueraded, a pod reaches other nodes as its own does.
		inUse = t.Local.Is6() || stack.Decide(t.Remotes[0].Underlay).Action != plan.Masquerade
		names, why = append(slices.Clip(names), plan.TunnelLink), "traffic between nodes and other nodes' pods takes the tunnel one way only"
	} else if len(names) < 2 {
		return
	}
	for _, name := range names {
		e.strict(name, errorIf(inUse), "%s", why)
	}
}

// markedAsymmetry is the VPC CNI's way: a pod's source picks its ENI, and a mark brings a node port's replies back to the first.
func (e *exam) markedAsymmetry(n *podNet) {
	outside := faraway(cluster.IPv4)
	for _, rule := range e.rules {
		marked := e.lookup(rule.Table, outside)
		if rule.Mark == 0 || marked == nil || e.ipv4Setting(marked.link.Name, "src_valid_mark") == "1" {
			continue
		}
		for _, p := range n.pods {
			if own := e.routeFrom(p.addr, outside); p.addr.Is4() && own != nil && own.table != plan.MainTable && own.link != marked.link {
				e.strict(marked.link.Name, check.Error, "what it brings for the pod %s is checked against that pod's route, by %s", p.addr, own.link.Name)
			}
		}
	}
}

// ipv4Setting is the greater of the link's and that of all, as the kernel takes it.
func (f *facts) ipv4Setting(link, name string) string {
	own := f.sysctls[sysctl.OfLink(cluster.IPv4, link, name)]
	if own == "" {
		return ""
	}
	return max(own, f.sysctls[sysctl.OfLink(cluster.IPv4, "all", name)])
}

func (e *exam) strict(link string, severity check.Severity, format string, args ...any) {
	key := sysctl.OfLink(cluster.IPv4, link, "rp_filter")
	if e.ipv4Setting(link, "rp_filter") != "1" || e.has(check.StrictRPFilter, atSysctl(key)) {
		return
	}
	culprit := key
	if e.sysctls[key] != "1" {
		culprit = sysctl.OfLink(cluster.IPv4, "all", "rp_filter")
	}
	e.report(check.StrictRPFilter, severity, atSysctl(key), "%s is 1, so %s drops what would be answered by another link, and %s", dotted(culprit), link, fmt.Sprintf(format, args...)).
		Remedy = fmt.Sprintf("run: sysctl -w %s=2; and keep that in /etc/sysctl.d", spelling.ShellWord(dotted(key)))
}

// narrowest returns the least MTU on the family's ways off the node, and what has it. It is zero without any.
func (e *exam) narrowest(f cluster.Family) (mtu int, at *link, why string) {
	consider := func(carries int, l *link, format string, args ...any) {
		if carries > 0 && (mtu == 0 || carries < mtu) {
			mtu, at, why = carries, l, fmt.Sprintf(format, args...)
		}
	}
	out := e.lookup(plan.MainTable, faraway(f))
	if out != nil {
		consider(out.link.mtu, out.link, "%s carries %d", out.link.Name, out.link.mtu)
		consider(out.mtu, out.link, "the default route by %s carries %d", out.link.Name, out.mtu)
		if e.spec != nil && e.spec.Network.MTU.Origin == cluster.Written && !slices.ContainsFunc(e.spec.Network.Subnets, e.hasOwnMTU) {
			consider(e.spec.Network.MTU.V, out.link, "the network carries %d (%s)", e.spec.Network.MTU.V, e.spec.Network.MTU.Pos)
		}
	}
	for _, r := range e.routes {
		if r.table == plan.MainTable && cluster.FamilyOf(r.to.Addr()) == f && e.leadsToRemotePods(r) {
			consider(r.link.mtu, r.link, "%s, which leads to the pods in %s, carries %d", r.link.Name, r.to, r.link.mtu)
			consider(r.mtu, r.link, "the route to the pods in %s carries %d", r.to, r.mtu)
		}
		if t := r.link; t.overhead > 0 && r.viaGateway && cluster.FamilyOf(r.to.Addr()) == f {
			consider(t.mtu, t, "the tunnel %s carries %d", t.Name, t.mtu)
			if under := t.underlay; under != nil || out != nil && out.link != t {
				if under == nil {
					under = out.link
				}
				consider(under.mtu-t.overhead, under, "%s carries %d, of which the tunnel %s leaves %d", under.Name, under.mtu, t.Name, under.mtu-t.overhead)
			}
		}
	}
	return mtu, at, why
}

// leadsToRemotePods needs the cluster's ranges, from the stored plan or the spec. A tunnel is judged by itself.
func (e *exam) leadsToRemotePods(r route) bool {
	var ranges []netip.Prefix
	if stored := e.managed(); stored != nil && stored.Network.Addresses == cluster.NodeBlocks {
		for _, stack := range stored.Network.Stacks {
			ranges = append(ranges, stack.Ranges...)
		}
	} else if e.pool != nil {
		ranges = e.pool.Pods.CIDRs.Values()
	}
	local := slices.ContainsFunc(e.nets, func(n *podNet) bool { return n.bridge == r.link }) || r.to.IsSingleIP()
	return !local && r.link.overhead == 0 && slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Bits() <= r.to.Bits() && p.Contains(r.to.Addr()) })
}

func (e *exam) hasOwnMTU(s cluster.Subnet) bool { return s.MTU.V != e.spec.Network.MTU.V }

func (e *exam) mtu() {
	for _, n := range e.nets {
		for _, sample := range n.samples() {
			limit, at, why := e.narrowest(sample.family())
			largest, culprits := 0, []string{}
			// A standalone network's next pod may get what the link carries then.
			if n.isNative() && n.plan == e.managed() && n.plan.Network.MTU > limit {
				largest, culprits = n.plan.Network.MTU, append(culprits, "new ones")
			}
			for _, p := range n.pods {
				if p.veth != nil && p.veth.peer != nil && p.family() == sample.family() && p.veth.peer.MTU > limit {
					largest, culprits = max(largest, p.veth.peer.MTU), append(culprits, fmt.Sprintf("%s on %s", p.addr, p.veth.Name))
				}
			}
			if limit > 0 && largest > 0 {
				e.report(check.MTUAbovePath, check.Error, atLink(at), "pods %s have an MTU of %d (%s), and %s", n.title, largest, some(culprits), why).
					Remedy = fmt.Sprintf("give pods an MTU of %d or less and replace them, or raise the MTU of %s", limit, at.Name)
				break
			}
		}
	}
}

// A claim is a range that belongs beyond the node.
type claim struct {
	netip.Prefix
	what string
	// forPods means that a bridge of pods may well lie within it.
	forPods bool
}

func (e *exam) claims() (claims []claim) {
	add := func(forPods bool, what string, ranges ...netip.Prefix) {
		for _, r := range ranges {
			claims = append(claims, claim{r, what, forPods})
		}
	}
	if e.spec != nil {
		for _, peer := range e.spec.Network.Peers {
			add(false, fmt.Sprintf("of the peer %q", peer.Name.V), stated(peer.CIDRs)...)
		}
		add(false, "of the Services", stated(e.spec.Services.CIDRs)...)
		add(true, "of the network", stated(e.spec.Network.CIDRs)...)
	}
	if e.pool != nil {
		add(true, "of the pods", stated(e.pool.Pods.CIDRs)...)
	}
	if e.discovered != nil {
		add(false, "of the Services", e.discovered.ServiceCIDRs.Value...)
	}
	for _, n := range e.nets {
		if n.isNative() {
			for _, stack := range n.plan.Network.Stacks {
				add(true, "of the pods", stack.Ranges...)
			}
		}
	}
	for _, r := range e.routes {
		const halfDefault = 1 // as VPNs route everything
		if r.table == plan.MainTable && r.to.Bits() > halfDefault && r.link.kind != "bridge" && !r.to.Addr().IsLinkLocalUnicast() && (r.viaGateway || e.isUplink(r.link)) {
			add(r.viaGateway, "that is routed by "+r.link.Name, r.to)
		}
	}
	return claims
}

func (e *exam) coveredRanges() {
	claims := e.claims()
	for _, r := range e.routes {
		bridge := r.link
		joinsOthers := func(port *link) bool {
			return port.master == bridge && (port.kind != "veth" && port.kind != "tuntap" || e.isUplink(port))
		}
		if bridge.kind != "bridge" || r.table != plan.MainTable || r.viaGateway || e.isUplink(bridge) || slices.ContainsFunc(e.links, joinsOthers) {
			continue
		}
		ofPods := slices.ContainsFunc(e.nets, func(n *podNet) bool { return n.bridge == bridge })
		for _, c := range claims {
			shared := prefixes.Intersect([]netip.Prefix{c.Prefix}, []netip.Prefix{r.to})
			if len(shared) == 0 || ofPods && c.forPods {
				continue
			}
			if wins := e.lookup(plan.MainTable, shared[0].Addr()); wins.link == bridge {
				e.report(check.BridgeCoversRange, check.Warning, atLink(bridge), "the bridge %s has %s, which wins over the range %s %s", bridge.Name, r.to, c.Prefix, c.what)
				break
			}
		}
	}
}
