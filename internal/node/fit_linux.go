package node

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// fit refuses a plan that cannot work on this node's links. A stand-in is refused
// only what the kernel would refuse, as the lab is there to show what breaks.
func (s *survey) fit(facts plan.Facts, want *plan.Node) error {
	const leastForIPv6 = 1280
	var problems cluster.Problems
	pods, link := &s.pool.Pods, &facts.Links[0]
	room, carrier := link.MTU, link.Name
	if t := want.Tunnel; t != nil && (len(t.Remotes) > 0 || pods.Routing.Of(want.Network.Stacks[0].Family).V == cluster.Tunnelled) {
		room, carrier = t.MTU, "the tunnel"
	}
	least := want.Network.MTU
	if want.Tunnel != nil {
		least = min(least, want.Tunnel.MTU)
	}
	if pods.Has(cluster.IPv6) && least < leastForIPv6 {
		problems.Addf(pods.Families.Pos, "raise the link's MTU, or route without a tunnel", "IPv6 needs an MTU of %d, and pods would have %d", leastForIPv6, least)
	}
	if s.StandIn {
		return problems.Err()
	}
	if !pods.AppliedAsIs() {
		problems.Addf(pods.Tunnel.Pos, "use tunnel: vxlan, or name the dataplane that builds this one", "Plumbline builds only vxlan tunnels, not %s", pods.Tunnel.V)
	}
	for _, r := range cluster.PolicyRefusals(s.cluster, pods) {
		problems.Addf(r.Pos, "change that, or turn networkPolicy off", "%s", r.Reason)
	}
	if want.Network.MTU > room {
		problems.Addf(pods.MTU.Pos, fmt.Sprintf("leave pods.mtu out, or set it to %d or less", room),
			"the pods' MTU is %d, and %s carries %d", want.Network.MTU, carrier, room)
	}
	if pods.Addresses.V.Cloud() == "" {
		s.fitBlocks(facts, want, &problems)
	}
	return problems.Err()
}

// fitBlocks keeps pod blocks off the node's own subnets, where they would take over its router or neighbors.
func (s *survey) fitBlocks(facts plan.Facts, want *plan.Node, problems *cluster.Problems) {
	var blocks []netip.Prefix
	for _, stack := range want.Network.Stacks {
		for _, b := range stack.Blocks {
			if !stack.EgressOnly {
				blocks = append(blocks, b.Prefix)
			}
		}
	}
	for _, r := range want.Routes {
		if r.Table == plan.MainTable {
			blocks = append(blocks, r.To)
		}
	}
	for _, link := range facts.Links {
		for _, a := range link.Addresses {
			switch i := slices.IndexFunc(blocks, a.Overlaps); {
			case i < 0:
			// Both default to one range on Nomad. They share their leases, and each routed pod has its own route.
			case want.Network.Link == cluster.Routed && want.Network.Addresses == cluster.NodeLocal &&
				host.IsDropInBridge(host.Dirs{State: s.Dirs.State, Run: s.Dirs.Run}, link.Name):
				s.out.note("the pod block %s overlaps the drop-in's bridge %s, whose pods reach the others only by mapped ports: give pods.cidrs another range to lift that",
					blocks[i], link.Name)
			default:
				problems.Addf(s.pool.Pods.CIDRs.Pos, "give pods a range that the node's networks don't use",
					"the pod block %s overlaps %s on %s", blocks[i], a.Masked(), link.Name)
			}
		}
	}
}

// notePolicy tells what becomes of networkPolicy where nothing enforces it. Only a stand-in goes without.
func (s *survey) notePolicy(want *plan.Node) {
	switch {
	case !s.pool.Pods.NetworkPolicy.V || want.Network.Policy && s.Enforced:
	case s.StandIn:
		want.Network.Policy = false
		s.out.note("networkPolicy is on, and this stand-in does not enforce it")
	case want.Network.Policy:
		s.out.note("networkPolicy is on, so pods start only while `plumbline agent` runs here, with access to Kubernetes or with --manifests")
	}
}

// noteUnrouted tells of members whose pods only the fabric can lead to, when nothing says that it does.
func (s *survey) noteUnrouted(want *plan.Node) {
	if want.Network.Addresses != cluster.NodeBlocks {
		return
	}
	var routed prefixes.Table[bool]
	for _, r := range want.Routes {
		routed.Add(r.To, true)
	}
	var names []string
	for _, m := range s.others {
		if slices.ContainsFunc(m.PodCIDRs, func(b netip.Prefix) bool {
			f := cluster.FamilyOf(b.Addr())
			_, has := routed.Longest(b.Addr())
			return !has && s.pool.Pods.Has(f) && !s.cluster.Network.RoutesPods.Of(f).V
		}) {
			names = append(names, m.Name)
		}
	}
	if len(names) > 0 {
		s.out.note("this node has no route to the pods of %d of the members, such as %q: use a tunnel, or route their blocks in the fabric and set network.routesPods",
			len(names), names[0])
	}
}
