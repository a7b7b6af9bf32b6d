//go:build linux

package datapath

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A name is that of a set or chain that exists once per family.
type name string

// The sets that pods add elements to.
const (
	sourcesSet    name = "sources"     // veth . address that it may send from
	selfSet       name = "self"        // address . the same address
	portsMap      name = "ports"       // protocol . host port : address . port
	boundPortsMap name = "bound_ports" // host address . protocol . host port : address . port
	mappedSet     name = "mapped"      // address . protocol . host port, on bridges only
	hairpinOnSet  name = "hairpin_on"  // address of a pod that chose for itself
	hairpinOffSet name = "hairpin_off"
)

func (n name) of(f cluster.Family) string { return string(n) + cluster.Pick(f, "4", "6") }

// in is the name of one network's own set or chain.
func (n name) in(network *plan.Network, f cluster.Family) string {
	const longest = 40
	if len(network.Name) > longest {
		return hashedName(n.of(f)+"_", network.Name)
	}
	return n.of(f) + "_" + network.Name
}

var (
	loopback4 = netip.MustParsePrefix("127.0.0.0/8")
	loopback6 = netip.MustParsePrefix("::1/128")
	linkLocal = netip.MustParsePrefix("fe80::/10")

	fromVeth   = nft.InLink.Is(nft.LinkPrefix(vethPrefix))
	fromBridge = nft.InLink.Is(nft.LinkPrefix(bridgePrefix))
	icmpv6     = nft.Protocol.Is(nft.ICMPv6)
)

// A ruleset is a table being built.
type ruleset struct{ nft.Table }

func (r *ruleset) set(sets ...nft.Set) { r.Sets = append(r.Sets, sets...) }

// hook starts a chain that sees packets.
func (r *ruleset) hook(chain string, kind nft.ChainType, point nft.Point, priority int32) {
	r.Chains = append(r.Chains, nft.Chain{Name: chain, Hook: &nft.Hook{Type: kind, Point: point, Priority: priority}})
}

// rule appends to a chain, and starts a plain one if there is none of the name.
func (r *ruleset) rule(chain string, terms ...nft.Term) {
	i := slices.IndexFunc(r.Chains, func(c nft.Chain) bool { return c.Name == chain })
	if i < 0 {
		i, r.Chains = len(r.Chains), append(r.Chains, nft.Chain{Name: chain})
	}
	r.Chains[i].Rules = append(r.Chains[i].Rules, terms)
}

// tables returns all our tables. One that the plans don't need is empty.
func tables(plans []*plan.Node, pods []*Pod) []nft.Table {
	inet := ruleset{nft.Table{Family: nft.Inet, Name: TableName}}
	bridge := ruleset{nft.Table{Family: nft.Bridge, Name: TableName}}
	if len(plans) > 0 {
		inet.guard(plans)
		inet.noteDialedPorts()
		inet.portMaps(len(dropIns(plans)) > 0)
		inet.sourceNAT(plans)
		inet.dropIns(dropIns(plans))
	}
	for _, p := range plans {
		if p.Steering != nil {
			inet.steer(&p.Network, p.Steering, plans)
		}
	}
	if slices.ContainsFunc(plans, hasOwnBridge) {
		bridge.guardPorts()
	}
	both := map[nft.Family]*ruleset{nft.Inet: &inet, nft.Bridge: &bridge}
	for _, pod := range pods {
		for _, m := range pod.members() {
			sets := both[m.Family].Sets
			if i := slices.IndexFunc(sets, func(s nft.Set) bool { return s.Name == m.Set }); i >= 0 {
				sets[i].Elements = append(sets[i].Elements, m.Element)
			}
		}
	}
	return []nft.Table{inet.Table, bridge.Table, policyFrame(plans)}
}

func (s State) tables() []nft.Table {
	all := tables(s.Plans, s.Pods)
	for _, a := range s.Spared {
		f := cluster.FamilyOf(a)
		ofPods := []string{sourcesSet.of(f), selfSet.of(f), portsMap.of(f), boundPortsMap.of(f), mappedSet.of(f),
			hairpinOnSet.of(f), hairpinOffSet.of(f), masqueradedSet.of(f), targetsSet}
		for _, t := range all {
			for i := range t.Sets {
				if slices.Contains(ofPods, t.Sets[i].Name) {
					t.Sets[i].Spared = append(t.Sets[i].Spared, nft.Addr(a))
				}
			}
		}
	}
	return all
}
