//go:build linux

package datapath

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The table for NetworkPolicy has two writers. Applying a plan makes its frame, which drops the
// new connections of every pod that its maps don't name. The agent fills the maps, and adds what they lead to.
const (
	PolicyTable = TableName + "_policy"
	// PolicyPrefix starts the names of the agent's chains and sets.
	PolicyPrefix = "np_"
	// PolicyLoops holds each judged veth twice, as a pod may always reach itself.
	PolicyLoops = PolicyPrefix + "self"
)

// PolicyMap names the map from a pod's veth to its verdict.
func PolicyMap(d cluster.Direction) string { return PolicyPrefix + string(d) }

// unpolicedSet holds the addresses of the node's other networks.
const unpolicedSet name = "unpoliced"

// PolicyStamp changes when the frame is made anew, and is empty while there is none.
func PolicyStamp(c nft.Conn) (string, error) {
	frame := policyFrame(nil)
	if exists, err := c.Exists(frame); !exists {
		return "", err
	}
	return c.Stamp(frame)
}

// TouchesPolicy reports whether any of an [Observation]'s damaged parts is of the frame.
func TouchesPolicy(damaged []string) bool {
	frame := policyFrame([]*plan.Node{{Network: plan.Network{Policy: true}}})
	return slices.ContainsFunc(frame.Chains, func(c nft.Chain) bool { return slices.Contains(damaged, c.Name) })
}

// policyFrame judges after DNAT and before SNAT. Each direction has hooks of its own, since an accept ends a hook's chain.
func policyFrame(plans []*plan.Node) nft.Table {
	r := ruleset{nft.Table{Family: nft.Inet, Name: PolicyTable, Guest: PolicyPrefix}}
	if !slices.ContainsFunc(plans, func(p *plan.Node) bool { return p.Network.Policy }) {
		return r.Table
	}
	var others []netip.Prefix
	for _, p := range plans {
		if !p.Network.Policy {
			others = append(others, claimedBlocks(&p.Network)...)
		}
	}
	for _, f := range cluster.Families() {
		r.set(nft.RangeSet(unpolicedSet.of(f), f, others))
	}
	r.set(nft.Set{Name: PolicyLoops, Key: []nft.Type{nft.LinkType, nft.LinkType}})

	const fromPod, toPod, priority = "judge_sender", "judge_receiver", -10
	toVeth := nft.OutLink.Is(nft.LinkPrefix(vethPrefix))
	hook := func(chain string, point nft.Point, priority int32, rules ...nft.Rule) {
		r.hook(chain, nft.Filter, point, priority)
		r.rule(chain, nft.Established, nft.Accept)
		for _, rule := range rules {
			r.rule(chain, rule...)
		}
	}
	hook("egress", nft.Forward, priority, nft.Rule{fromVeth, nft.Jump(fromPod)})
	hook("ingress", nft.Forward, priority+1, nft.Rule{toVeth, nft.Jump(toPod)})
	hook("egress_to_node", nft.Input, priority,
		nft.Rule{icmpv6, nft.ICMPv6Type.Is(nft.NeighborSolicit), nft.Accept},
		nft.Rule{icmpv6, nft.ICMPv6Type.Is(nft.NeighborAdvert), nft.Accept},
		nft.Rule{fromVeth, nft.Jump(fromPod)})
	// The node also sends on others' behalf, with their addresses, as IPVS and transparent proxies do.
	hook("ingress_by_node", nft.Output, priority,
		nft.Rule{toVeth, nft.From(linkLocal), nft.Accept},
		nft.Rule{toVeth, nft.FromLocal, nft.Accept},
		nft.Rule{toVeth, nft.Jump(toPod)})

	judge := func(chain string, d cluster.Direction, veth nft.Field, own func(cluster.Family) nft.Field) {
		r.set(nft.Set{Name: PolicyMap(d), Key: []nft.Type{nft.LinkType}, Data: []nft.Type{nft.VerdictType}})
		r.rule(chain, veth.Dispatch(PolicyMap(d)))
		r.rule(chain, nft.Concat{nft.InLink, nft.OutLink}.In(PolicyLoops), nft.Accept)
		for _, f := range cluster.Families() {
			r.rule(chain, own(f).In(unpolicedSet.of(f)), nft.Accept)
		}
		r.rule(chain, nft.Drop)
	}
	judge(fromPod, cluster.Outbound, nft.InLink, nft.Source)
	judge(toPod, cluster.Inbound, nft.OutLink, nft.Dest)
	return r.Table
}

func claimedBlocks(network *plan.Network) (blocks []netip.Prefix) {
	for _, stack := range network.Stacks {
		for _, b := range stack.Blocks {
			blocks = append(blocks, b.Prefix)
		}
	}
	return blocks
}
