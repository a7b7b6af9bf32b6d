package check

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// settings reports what must fail, or may, whatever the flows.
func (s *survey) settings() {
	s.blocks()
	s.subnets()
	for _, pool := range s.pools {
		s.maxPods(pool)
		s.companions(pool)
		s.families(pool)
		s.dns64(pool)
		for _, r := range s.Cluster.Refusals(pool) {
			verb := map[bool]string{true: "does", false: "may"}[r.Certain]
			s.report(ID(r.Kind), errorIf(r.Certain), r.Pos, "the %s agent %s not start, which leaves pods without a network: %s", pool.Pods.Dataplane.V, verb, r.Reason)
		}
	}
	s.mtus()
	s.shortages()
}

func (s *survey) companions(pool *cluster.Pool) {
	pods := &pool.Pods
	own := pods.Dataplane.V
	for _, other := range pods.Alongside.Items {
		switch sharing := pods.Sharing(); {
		case other.V == cluster.Companion(own) && own != cluster.OtherDataplane:
		case own.Profile().StandsAlone:
			s.report(CNIConflict, Error, other.Pos, "pods get only one of their networks: %s shares a node with no other CNI, and %s is alongside", own, other.V)
		case other.V != cluster.Multus && !sharing.Chained:
			s.report(CNIConflict, Error, other.Pos, "pods get whichever network's file sorts first on their node: %s and %s both want the pod's first interface", own, other.V)
		case other.V == cluster.Multus && sharing.Exclusive.V:
			i := s.report(CNIConflict, Error, sharing.Exclusive.Pos.Or(other.Pos),
				"pods silently lack their further interfaces: %s is exclusive, so it renames the configuration of Multus", own)
			s.found[i].Remedy = `set the option cni-exclusive to "false" (cniExclusive on kOps)`
		}
	}
}

func (s *survey) families(pool *cluster.Pool) {
	pods := &pool.Pods
	fromSubnets := pods.Families.Origin == cluster.Default && len(pods.CIDRs.Items) == 0 && len(s.Cluster.Services.CIDRs.Items) == 0
	switch {
	case fromSubnets && len(pods.Families.Items) > 1:
		s.report(FamiliesGuessed, Warning, pods.Families.Pos,
			"flows may be judged in a family that pods don't have: nothing gives the pods' families, so they are taken to be both, like their subnets'")
	case pods.Addresses.V != cluster.AWSENI || !pods.Has(cluster.IPv6) || !pods.Dataplane.V.Profile().IPv6NeedsPrefixes:
	case !pool.PrefixDelegation.V:
		s.report(PrefixesRequired, Error, pool.PrefixDelegation.Pos,
			"the pods of pool %q get no address: %s gives out IPv6 addresses only from prefixes, and prefixDelegation is off", pool.Name.V, pods.Dataplane.V)
	case !pool.HasPrefixes():
		s.report(PrefixesRequired, Error, pool.InstanceType.Pos,
			"the pods of pool %q get no address: %s gives out IPv6 addresses only from prefixes, which %s cannot have", pool.Name.V, pods.Dataplane.V, pool.InstanceType.V)
	}
}

func (s *survey) dns64(pool *cluster.Pool) {
	if !pool.Pods.Has(cluster.IPv6) {
		return
	}
	for _, name := range pool.Subnets.Items {
		ofNode := s.Cluster.Subnet(name.V)
		ofPods := ofNode
		if pool.Pods.Addresses.V == cluster.AWSENI {
			ofPods = s.Cluster.PodSubnet(pool, ofNode)
		}
		for _, subnet := range []*cluster.Subnet{ofPods, ofNode} {
			if subnet.DNS64.V && !ofPods.NAT64.V {
				i := s.report(DNS64WithoutNAT64, Error, subnet.DNS64.Pos,
					"IPv6 pods cannot reach IPv4-only names: DNS64 answers them with addresses in %s, and subnet %q has no NAT64 route", fleet.NAT64Range(), ofPods.Name.V)
				s.explain(i, ID(reach.NoRoute), subnet.DNS64.Pos, ofPods.DNS64.Pos)
				break
			}
		}
	}
}

// mtus holds the pods' MTU against what each node's link leaves of its own.
func (s *survey) mtus() {
	const leastForIPv6 = 1280
	lacking := map[cluster.Family]bool{}
	for _, n := range s.Nodes {
		for _, f := range cluster.Families() {
			lacking[f] = lacking[f] || !f.Addr(n.NodeIPs).IsValid()
		}
	}
	for _, n := range s.Nodes {
		pods, link := &n.Pool.Pods, n.Subnet.MTU
		overhead, carries := 0, ""
		if s.encapsulates(pods) {
			// The pods' primary family carries the tunnel, unless only the other reaches every node.
			over := pods.Families.Items[0].V
			if other := cluster.Pick(over, cluster.IPv6, cluster.IPv4); lacking[over] && !lacking[other] {
				over = other
			}
			for _, nic := range n.NICs {
				if nic.Subnet != nil && slices.Contains(n.NodeIPs, nic.Addr(over)) {
					link = nic.Subnet.MTU
				}
			}
			overhead = pods.Tunnel.V.Overhead(over)
			carries = fmt.Sprintf(", of which %s takes %d", pods.Tunnel.V, overhead)
		}
		room := link.V - overhead
		if pods.MTUIsOfLink() {
			room, carries = link.V, ""
		}
		// Nothing tells the MTU of an unknown provider's links.
		severity := errorIf(link.Origin == cluster.Written || s.Cluster.Network.Provider.V != cluster.OtherProvider)
		switch {
		case pods.MTU.V > room:
			s.report(MTUDoesNotFit, severity, pods.MTU.Pos, "large packets are lost, so connections open and then hang: the pods' MTU is %d, and at most %d fits, as the link carries %d%s",
				pods.MTU.V, room, link.V, carries)
		case pods.Has(cluster.IPv6) && link.V-overhead < leastForIPv6:
			s.report(MTUDoesNotFit, severity, link.Pos, "pods have no IPv6, which needs an MTU of %d: the link carries %d%s", leastForIPv6, link.V, carries)
		}
	}
}

// encapsulates reports whether any packet of the pods is tunnelled. Within one subnet, cross-subnet tunnels none.
func (s *survey) encapsulates(pods *cluster.Pods) bool {
	always := slices.ContainsFunc(pods.Families.Values(), func(f cluster.Family) bool { return pods.Routing.Of(f).V == cluster.Tunnelled })
	return pods.Tunnels() && (always || len(s.nodeSubnets) > 1)
}

func (s *survey) unpinnedNodeIPs(erring map[cause]bool) {
	for _, pool := range s.pools {
		broken := slices.ContainsFunc(pool.Interfaces, func(nic cluster.Interface) bool { return erring[cause{ID(reach.IsolatedInterface), nic.Pos}] })
		other := ""
		if len(pool.Interfaces) > 0 {
			other = pool.Interfaces[0].Name.V
		} else if pool.Pods.Addresses.V == cluster.AWSENI && pool.Pods.Has(cluster.IPv4) { // one ENI holds all the IPv6 pods
			other = "a secondary ENI"
		}
		if pool.NodeIP.V.Unpinned && other != "" && !broken {
			s.report(NodeIPUnpinned, Warning, pool.NodeIP.Pos,
				"a node of pool %q may report the address of %s as its own, which breaks logs, exec and tunnels: its node IP is unpinned", pool.Name.V, other)
		}
	}
}
