package lab

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// addServices does on a node what kube-proxy and a node-local DNS cache do. Each
// pod is the backend of one port of every Service address, so a probe can pick its backend.
func (l *lab) addServices(n *fleet.Node, s *space) {
	if l.Cluster.Orchestrator.V != cluster.Kubernetes {
		return
	}
	table := nft.Table{Family: nft.Inet, Name: "lab"}
	var rules []nft.Rule
	for _, f := range cluster.Families() {
		backends := nft.Set{Name: "backends_" + string(f), Key: []nft.Type{nft.PortType}, Data: []nft.Type{nft.AddrType(f), nft.PortType}}
		for _, other := range l.Nodes {
			for _, pod := range other.Pods {
				if a := pod.Addr(f); a.IsValid() {
					backends.Elements = append(backends.Elements, nft.Element{
						Key: []nft.Value{nft.Port(pod.ServicePort)}, Data: []nft.Value{nft.Addr(a), nft.Port(probePort)},
					})
				}
			}
		}
		table.Sets = append(table.Sets, backends)
	}
	for _, a := range l.ServiceIPs() {
		f := cluster.FamilyOf(a)
		rules = append(rules, nft.Rule{nft.To(prefixes.Single(a)), nft.Protocol.Is(nft.TCP), nft.DNATByMap(f, nft.Concat{nft.DestPort}, "backends_"+string(f))})
	}
	table.Chains = []nft.Chain{
		hooked("from_pods", nft.NAT, nft.Prerouting, nft.DstNAT, rules...),
		hooked("from_node", nft.NAT, nft.Output, nft.DstNAT, rules...),
	}
	s.try("add Services", func() error { return s.Do(func() error { return nft.Apply(table) }) })

	for _, a := range l.LocalDNS(n) {
		s.route(prefixes.Single(a), netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, LinkIndex: 1})
	}
}
