package plan

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// pinned lists what a pod must reach through the cluster's network even after Multus has moved its
// default route: other pods, Services, and its node, whose probes would otherwise go unanswered.
func (p *planner) pinned(f cluster.Family) []netip.Prefix {
	if !p.cluster.UnderMultus(p.pods) {
		return nil
	}
	all := append(p.pods.CIDRs.Values(), p.cluster.Services.CIDRs.Values()...)
	if p.pods.Addresses.V == cluster.AWSENI {
		all = append(all, p.cluster.Network.CIDRs.Values()...)
	}
	if own := p.facts.Links[0].Addr(f); own.IsValid() {
		all = append(all, prefixes.Single(own))
	}
	return f.Ranges(all)
}
