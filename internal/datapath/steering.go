//go:build linux

package datapath

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// steer carries out [plan.Steering]. Only a node's own plan has one, so the chains need no network's name.
func (r *ruleset) steer(network *plan.Network, s *plan.Steering, plans []*plan.Node) {
	const steer, choose, restore, stray, unused = "steer", "choose_lane", "restore_lane", "stray_lane", "unused_address"
	if len(s.Lanes) == 0 {
		return
	}
	r.hook(steer, nft.Filter, nft.Prerouting, nft.DstNAT+10)
	r.rule(steer, nft.ConnMark.Is(0, s.Mask), nft.Jump(choose))
	r.hook(unused, nft.Filter, nft.Forward, 0)
	pick := func(lane plan.Lane, when ...nft.Term) {
		r.rule(choose, append(when, nft.ConnMark.Set(lane.Mark, s.Mask), nft.Return)...)
	}
	for _, lane := range s.Lanes {
		if arrives := nft.InLink.Is(nft.Link(lane.Link)); s.RepliesFollow {
			pick(lane, arrives)
		} else {
			pick(lane, arrives, nft.DNATed)
		}
		r.rule(restore, nft.ConnMark.Is(lane.Mark, s.Mask), nft.PacketMark.Set(lane.Mark, s.Mask), nft.Return)
	}
	for _, stack := range network.Stacks {
		f := stack.Family
		fromPod := nft.Source(f).In(podsSet.in(network, f))
		var outward []nft.Term
		for _, p := range plans {
			if p.Network.Stack(f) != nil {
				outward = append(outward, nft.Dest(f).NotIn(podsSet.in(&p.Network, f)))
			}
		}
		r.rule(steer, slices.Concat([]nft.Term{fromVeth, fromPod}, outward, []nft.Term{nft.Jump(restore)})...)
		// A NodePort's answer may come from another node's pod, and will bear the address that was dialed.
		r.rule(steer, slices.Concat([]nft.Term{nft.DNATed, nft.Reply}, outward, []nft.Term{nft.Jump(restore)})...)
		// What belongs to no connection, such as a late FIN, is never translated.
		r.rule(steer, slices.Concat([]nft.Term{nft.Unconnected, fromVeth}, outward, []nft.Term{nft.Jump(stray)})...)

		viaPrimary := name("via_primary").of(f)
		r.set(nft.RangeSet(viaPrimary, f, s.ViaPrimary))
		pick(s.Lanes[0], fromVeth, fromPod, nft.Dest(f).In(viaPrimary))
		for _, lane := range s.Lanes {
			sources := fmt.Sprintf("%s_%x", name("lane").of(f), lane.Mark)
			r.set(nft.RangeSet(sources, f, lane.Sources))
			pick(lane, fromVeth, nft.Source(f).In(sources))
			r.rule(stray, nft.Source(f).In(sources), nft.PacketMark.Set(lane.Mark, s.Mask), nft.Return)
			// No pod has the address, so the packet would go back out under a source that is not the ENI's.
			r.rule(unused, nft.OutLink.Is(nft.Link(lane.Link)), nft.Dest(f).In(podsSet.in(network, f)), nft.Drop)
		}
	}
}
