package livevpc

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/awsvpc"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func active(p types.VpcPeeringConnection) bool {
	return p.Status != nil && p.Status.Code == types.VpcPeeringConnectionStateReasonCodeActive
}

// farEnd returns the other end of a peering, or nil if neither is the VPC.
func farEnd(p types.VpcPeeringConnection, vpc string) *types.VpcPeeringConnectionVpcInfo {
	ends := []*types.VpcPeeringConnectionVpcInfo{p.RequesterVpcInfo, p.AccepterVpcInfo}
	for i, end := range ends {
		if end != nil && aws.ToString(end.VpcId) == vpc {
			return ends[1-i]
		}
	}
	return nil
}

func (v *VPC) peering(id string) *types.VpcPeeringConnection {
	if i := slices.IndexFunc(v.peerings, func(p types.VpcPeeringConnection) bool { return aws.ToString(p.VpcPeeringConnectionId) == id }); i >= 0 {
		return &v.peerings[i]
	}
	return nil
}

// beyond returns the VPC at the other end of an active peering, and its ranges.
func (v *VPC) beyond(peering string) (vpc string, ranges []netip.Prefix) {
	p := v.peering(peering)
	if p == nil || !active(*p) || farEnd(*p, v.id) == nil {
		return "", nil
	}
	far := farEnd(*p, v.id)
	texts := []*string{far.CidrBlock}
	for _, block := range far.CidrBlockSet {
		texts = append(texts, block.CidrBlock)
	}
	for _, block := range far.Ipv6CidrBlockSet {
		texts = append(texts, block.Ipv6CidrBlock)
	}
	return aws.ToString(far.VpcId), parse(texts...)
}

// reach returns the ranges at which a route to a peer arrives.
func (v *VPC) reach(s *subnet, r route) []netip.Prefix {
	ranges := []netip.Prefix{r.to}
	if _, far := v.beyond(r.target); far != nil { // a peering ends in the far VPC, however wide the route
		ranges = prefixes.Intersect(ranges, far)
	} else if r.to.Bits() == 0 || r.to == nat64Range {
		return nil
	}
	var holes []netip.Prefix
	for _, other := range v.routes[s.table] {
		if !other.hop.toPeer() && other.to.Bits() > r.to.Bits() {
			holes = append(holes, other.to)
		}
	}
	return prefixes.Subtract(ranges, holes)
}

func (v *VPC) describePeers() {
	var ways []awsvpc.Way
	transit := map[string]bool{}
	add := func(target string, ranges []netip.Prefix, at cluster.Pos) {
		for _, to := range ranges {
			if !slices.ContainsFunc(ways, func(w awsvpc.Way) bool { return w.Target == target && w.To == to }) {
				ways = append(ways, awsvpc.Way{Target: target, To: to, At: at})
			}
		}
	}
	tags, seen := map[string][]types.Tag{}, map[string]bool{}
	for _, s := range v.members {
		if seen[s.table] {
			continue
		}
		seen[s.table] = true
		for _, r := range v.routes[s.table] {
			if r.hop.toPeer() {
				tags[r.target], transit[r.target] = nil, r.hop != hopPeering
				add(r.target, v.reach(s, r), r.at)
			}
		}
	}
	// A peered VPC to which nothing routes is listed, so that the checker can say so.
	for _, p := range v.peerings {
		id := aws.ToString(p.VpcPeeringConnectionId)
		if _, routed := tags[id]; !routed {
			_, far := v.beyond(id)
			add(id, slices.DeleteFunc(far, func(to netip.Prefix) bool {
				return slices.ContainsFunc(ways, func(w awsvpc.Way) bool { return w.To.Overlaps(to) })
			}), cluster.InAWS(id))
		}
		tags[id] = p.Tags
	}
	slices.SortFunc(ways, func(a, b awsvpc.Way) int { return cmp.Or(a.To.Compare(b.To), cmp.Compare(a.Target, b.Target)) })
	named, notes := names(tags), map[cluster.Pos][]string{}
	for i := range ways {
		w := &ways[i]
		w.Subnets, w.RoutesBack = v.senders(*w), v.routesBack(w.Target)
		if w.Subnets.Unknown {
			notes[w.At] = append(notes[w.At], fmt.Sprintf("Subnets route %s to different targets, so which of them reach %s is left unknown.", w.To, w.Target))
		}
		// A gateway has routes of its own, and so has all that lies beyond it.
		if transit[w.Target] {
			w.RoutesBack.Source = cluster.UnknownAt(w.At)
		}
		if !w.RoutesBack.Known() {
			notes[w.At] = append(notes[w.At], fmt.Sprintf("What lies beyond %s is unknown: its routes are not read.", w.Target))
		}
		w.Target = named[w.Target]
	}
	v.network.Peers = awsvpc.Peers(ways, v.network.CIDRs.Values())
	for _, p := range v.network.Peers {
		v.notes[p.Name.V] = append(v.notes[p.Name.V], notes[p.Pos]...)
	}
}

// senders lists the subnets whose traffic takes the way. The model gives an address
// one peer, so they are unknown if another subnet takes it to a different one.
func (v *VPC) senders(w awsvpc.Way) cluster.List[string] {
	list := cluster.List[string]{Source: written(w.At)}
	for _, s := range v.members {
		switch r, routed := v.lookup(s.table, w.To); {
		case !routed || !r.hop.toPeer() || v.dead(r, s.Zone.V) != "":
		case r.target == w.Target:
			list.Items = append(list.Items, cluster.At(s.ID.V, r.at))
		case r.to.Bits() > 0:
			return cluster.List[string]{Source: cluster.UnknownAt(r.at)}
		}
	}
	return list
}

// routesBack returns what any table of the far VPC sends through a peering. It is unset if those cannot be seen.
func (v *VPC) routesBack(peering string) (back cluster.List[netip.Prefix]) {
	vpc, _ := v.beyond(peering)
	for _, t := range v.farTables[vpc] {
		back.Source = written(cluster.InAWS(peering))
		for _, r := range v.routesOf(t) {
			if r.target == peering && !r.blackhole && !slices.Contains(back.Values(), r.to) {
				back.Items = append(back.Items, cluster.At(r.to, r.at))
			}
		}
	}
	slices.SortFunc(back.Items, func(a, b cluster.Value[netip.Prefix]) int { return a.V.Compare(b.V) })
	return back
}
