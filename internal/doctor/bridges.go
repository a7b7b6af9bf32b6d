//go:build linux

package doctor

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func bridgeFilter(f cluster.Family) sysctl.Key {
	return sysctl.Key("net/bridge/bridge-nf-call-" + cluster.Pick(f, "iptables", "ip6tables"))
}

func (f *facts) filtersBridged(bridge *link, family cluster.Family) bool {
	all, loaded := f.sysctls[bridgeFilter(family)]
	return all == "1" || loaded && bridge.filters[family]
}

// hasServices reports whether kube-proxy translates the family's Service addresses here.
func (f *facts) hasServices(family cluster.Family) bool {
	return slices.ContainsFunc(f.tables, func(t *netfilter.Table) bool {
		return t.Family == family && (t.Name == "kube-proxy" || t.Name == "nat" && t.Chain("KUBE-SERVICES") != nil)
	})
}

// wantsHairpin is what the pod's own network says, and stated whether it says anything.
func (e *exam) wantsHairpin(n *podNet, p pod) (wants, stated bool) {
	if n.isNative() {
		i := slices.IndexFunc(e.ours.Pods, func(lease host.PodView) bool { return lease.Veth == p.veth.Name })
		return e.ours.Pods[i].HasHairpin(&n.plan.Network), true
	}
	if conf := e.confOf(n.bridge); conf != nil && conf.HairpinMode {
		return true, true
	}
	if e.pool != nil && e.pool.Pods.Hairpin.Origin == cluster.Written {
		return e.pool.Pods.Hairpin.V, true
	}
	return false, false
}

func (e *exam) hairpin() {
	mapped := e.mappedAddresses()
	for _, n := range e.nets {
		var ports, named []string
		for _, p := range n.pods {
			if n.bridge == nil || p.veth == nil || p.veth.hairpin || !e.filtersBridged(n.bridge, p.family()) || slices.Contains(ports, p.veth.Name) {
				continue
			}
			if wants, stated := e.wantsHairpin(n, p); wants || !stated && (mapped[p.addr] || e.hasServices(p.family())) {
				ports, named = append(ports, p.veth.Name), append(named, fmt.Sprintf("%s (%s)", p.veth.Name, p.addr))
			}
		}
		if len(ports) == 0 {
			continue
		}
		lasting := `set "hairpinMode": true in the CNI file`
		if n.isNative() {
			lasting = "run `plumbline node up` again"
		} else if n.bridge.Name == nomadBridge {
			lasting = "set bridge_network_hairpin_mode = true in Nomad's client block"
		}
		e.report(check.PortWithoutHairpin, check.Warning, atLink(n.bridge),
			"on bridge %s, hairpin is off for %s, so those pods cannot reach themselves through a mapped port or a Service", n.bridge.Name, some(named)).
			Remedy = fmt.Sprintf("%s; for a running pod, run: bridge link set dev %s hairpin on", lasting, spelling.ShellWord(ports[0]))
	}
}

func (e *exam) bridgeNetfilter() {
	mapped := e.mappedAddresses()
	for _, n := range e.nets {
		for _, sample := range n.samples() {
			f := sample.family()
			if n.bridge == nil || e.filtersBridged(n.bridge, f) {
				continue
			}
			through := "a Service"
			if !e.hasServices(f) {
				i := slices.IndexFunc(n.pods, func(p pod) bool { return p.family() == f && mapped[p.addr] && !e.masqueradesNeighbors(n, p) })
				if i < 0 {
					continue
				}
				through = "the mapped ports of " + n.pods[i].addr.String()
			}
			key := bridgeFilter(f)
			state, remedy := dotted(key)+" is 0", fmt.Sprintf("sysctl -w %s=1", dotted(key))
			if e.sysctls[key] == "" {
				state, remedy = "br_netfilter is not loaded", "modprobe br_netfilter; "+remedy
			}
			e.report(check.BridgeNetfilterOff, check.Error, atSysctl(key), "%s, so pods on bridge %s cannot reach each other through %s", state, n.bridge.Name, through).
				Remedy = "run: " + remedy + "; and keep that in /etc/modules-load.d and /etc/sysctl.d"
		}
	}
}

// masqueradesNeighbors reports whether any rule may bring the pod's replies to a neighbor back by the node.
func (e *exam) masqueradesNeighbors(n *podNet, p pod) bool {
	neighbor := p.addr.Next()
	packet := &netfilter.Packet{In: p.via, Out: p.via, Source: neighbor, Dest: p.addr, DNATed: true}
	return n.isNative() || slices.ContainsFunc(netfilter.Walk(e.tables, netfilter.Postrouting, packet), func(fate netfilter.Fate) bool {
		return fate.Verdict.ChangesSource() || fate.Doubt(func(v netfilter.Verdict) bool { return !v.ChangesSource() }) != nil
	})
}
