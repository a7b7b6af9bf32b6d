package plan

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// podAddresses returns what the link holds for pods. With pod subnets, the primary ENI holds none.
func (p *planner) podAddresses(link *Link) []netip.Prefix {
	if link.ENI == nil || link.ENI.Device == 0 && len(p.pool.PodSubnets.Items) > 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(link.ENI.PodAddresses), func(held netip.Prefix) bool {
		return !p.pods.Has(cluster.FamilyOf(held.Addr()))
	})
}

// steerENIs gives each ENI that holds pods a routing table, and a mark that leads to it.
// What goes by the primary ENI comes from the NAT decisions, so the two cannot disagree.
func (p *planner) steerENIs() error {
	mask := cmp.Or(p.facts.MarkMask, DefaultMarkMask)
	shift := bits.TrailingZeros32(mask)
	if field := mask >> shift; field&(field+1) != 0 {
		return fmt.Errorf("the mark mask %#x has gaps: use adjacent bits, such as %#x", mask, DefaultMarkMask)
	}
	s := &Steering{Mask: mask, RepliesFollow: !p.profile.RoutesByDestination}
	for i := range p.facts.Links {
		link := &p.facts.Links[i]
		lane := Lane{Link: link.Name, Mark: 1 << shift, Sources: p.podAddresses(link)}
		if i > 0 {
			if len(lane.Sources) == 0 {
				continue
			}
			// The device number keeps a lane's mark the same while other ENIs come and go.
			number := uint32(link.ENI.Device) + 1
			if number > mask>>shift {
				return fmt.Errorf("the mark mask %#x has too few bits for ENI %d: widen it", mask, link.ENI.Device)
			}
			lane.Mark = number << shift
			p.routeENI(link, lane.Mark, mask)
		}
		s.Lanes = append(s.Lanes, lane)
		p.node.Asymmetric = append(p.node.Asymmetric, link.Name)
	}
	for i := range p.node.Network.Stacks {
		stack := &p.node.Network.Stacks[i]
		masqueraded := stack.Destinations(Masquerade)
		if p.profile.RoutesByDestination && !stack.EgressOnly {
			masqueraded = prefixes.Subtract(masqueraded, p.cluster.Network.CIDRs.Values())
		}
		s.ViaPrimary = append(s.ViaPrimary, masqueraded...)
	}
	p.node.Steering = s
	return nil
}

func (p *planner) routeENI(link *Link, mark, mask uint32) {
	table := firstENITable + link.ENI.Device
	uplink := Uplink{Name: link.Name, MTU: p.linkMTU(&p.facts.Links[0])}
	for _, f := range p.pods.Families.Values() {
		subnet := f.Range(link.ENI.Subnets)
		if !subnet.IsValid() {
			continue
		}
		p.node.Routes = append(p.node.Routes, Route{
			Table: table, To: f.Everything(), Link: link.Name, Via: subnet.Addr().Next(),
			Why: Reason{"the connection belongs to that ENI", p.pods.Addresses.Source},
		})
		p.node.Rules = append(p.node.Rules, Rule{Family: f, Priority: markPriority, Mark: mark, Mask: mask, Table: table})
		if own := link.Addr(f); own.IsValid() {
			uplink.Addresses = append(uplink.Addresses, own)
			p.node.Rules = append(p.node.Rules, Rule{Family: f, Priority: sourcePriority, From: prefixes.Single(own), Table: table})
		}
	}
	p.node.Uplinks = append(p.node.Uplinks, uplink)
}
