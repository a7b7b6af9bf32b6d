//go:build linux

package datapath

import (
	"fmt"

	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// steer carries out [plan.Steering]. Only a node's own plan has one, so the chains need no network's name.
func (r *ruleset) steer(network *plan.Network, s *plan.Steering, plans []*plan.Node) {
	const steer, choose, restore = "steer", "choose_lane", "restore_lane"
	if len(s.Lanes) == 0 {
		return
	}
	r.hook(steer, nft.Filter, nft.Prerouting, nft.DstNAT+10)
	r.rule(steer, nft.ConnMark.Is(0, s.Mask), nft.Jump(choose))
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
		leaving := []nft.Term{fromVeth, fromPod}
		for _, p := range plans {
			if p.Network.Stack(f) != nil {
				leaving = append(leaving, nft.Dest(f).NotIn(podsSet.in(&p.Network, f)))
			}
		}
		r.rule(steer, append(leaving, nft.Jump(restore))...)

		viaPrimary := name("via_primary").of(f)
		r.set(nft.RangeSet(viaPrimary, f, s.ViaPrimary))
		pick(s.Lanes[0], fromVeth, fromPod, nft.Dest(f).In(viaPrimary))
		for _, lane := range s.Lanes {
			sources := fmt.Sprintf("%s_%x", name("lane").of(f), lane.Mark)
			r.set(nft.RangeSet(sources, f, lane.Sources))
			pick(lane, fromVeth, nft.Source(f).In(sources))
		}
	}
}
