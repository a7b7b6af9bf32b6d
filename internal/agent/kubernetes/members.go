package kubernetes

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// The methods in this file are called with o.mu held.

// replace takes a whole list. The others come first, so that the node never starts without its routes.
func (o *Orchestrator) replace(self *node, others map[string]peer) {
	o.self, o.others = self, others
	if o.follows {
		o.tellOthers()
	}
	o.tellSelf()
}

// change takes one Node's new state. Most are heartbeats, and go no further.
func (o *Orchestrator) change(n *node, deleted bool) {
	p := n.peer()
	old, had := o.others[p.Name]
	switch {
	case p.Name == o.name:
		was := o.underlay()
		if o.self = n; deleted {
			o.self = nil
		} else if o.underlay() != was && o.follows {
			o.tellOthers()
		}
		o.tellSelf()
		return
	case deleted || len(p.PodCIDRs) == 0:
		if !had {
			return
		}
		delete(o.others, p.Name)
		o.roster.Remove(p.Name)
	case had && old.same(p):
		return
	default:
		o.others[p.Name] = p
		o.roster.Put(p.member(o.underlay()))
	}
	if o.rival != "" {
		o.tellSelf()
	}
}

func (o *Orchestrator) tellOthers() {
	members, underlay := make([]plan.Member, 0, len(o.others)), o.underlay()
	for _, p := range slices.SortedFunc(maps.Values(o.others), bySeniority) {
		members = append(members, p.member(underlay))
	}
	o.roster.Replace(members)
}

// underlay is IPv6 if that would carry this node's tunnel, or IPv4, or empty if it cannot be told.
func (o *Orchestrator) underlay() cluster.Family {
	if o.self == nil {
		return ""
	}
	self := o.self.peer()
	if len(self.PodCIDRs) == 0 || !cluster.FamilyOf(self.PodCIDRs[0].Addr()).Addr(self.Addresses).IsValid() {
		return ""
	}
	return cluster.FamilyOf(self.PodCIDRs[0].Addr())
}

// member holds back a kubelet's address that lacks the tunnel's family until the node's agent has
// spoken. The tunnel takes the family that reaches every member, so each new node would remake it twice.
func (p peer) member(underlay cluster.Family) plan.Member {
	if !p.setUp && underlay != "" && !underlay.Addr(p.Addresses).IsValid() {
		p.Addresses = nil
	}
	return p.Member
}

// tellSelf gives the loop this node's pool, and its blocks unless a senior Node has them.
// Blocks once given are kept, since pods may live in them.
func (o *Orchestrator) tellSelf() {
	if o.self == nil {
		return
	}
	self := o.self.peer()
	if o.rival = ""; len(self.PodCIDRs) > 0 && !slices.Equal(self.PodCIDRs, o.held) {
		if o.rival = o.rivalOf(self); o.rival == "" {
			o.held = self.PodCIDRs
		}
	}
	o.roster.SetSelf(plan.Member{Name: o.name, Pool: o.self.pool(o.roster.Pools()), PodCIDRs: o.held})
}

// rivalOf passes over a Node that is refused itself, or one wide claim would keep every new node from starting.
func (o *Orchestrator) rivalOf(self peer) string {
	for _, rival := range o.seniorsInTheWay(self) {
		if len(o.seniorsInTheWay(rival)) == 0 {
			return fmt.Sprintf("its podCIDRs (%s) overlap those of node %q (%s)", prefixes.Join(self.PodCIDRs), rival.Name, prefixes.Join(rival.PodCIDRs))
		}
	}
	return ""
}

func (o *Orchestrator) seniorsInTheWay(of peer) (seniors []peer) {
	overlaps := func(block netip.Prefix) bool { return prefixes.Overlap(of.PodCIDRs, block) }
	for _, p := range o.others {
		if slices.ContainsFunc(p.PodCIDRs, overlaps) && bySeniority(p, of) < 0 {
			seniors = append(seniors, p)
		}
	}
	slices.SortFunc(seniors, bySeniority)
	return seniors
}

// trouble is what is wrong with this node's own Node.
func (o *Orchestrator) trouble() error {
	switch {
	case o.self == nil:
		return fmt.Errorf("there is no Node %q\n\tif its kubelet has registered under another name, give that with --node-name", o.name)
	case o.rival != "":
		return fmt.Errorf("this Node is refused, as %s\n\tdelete the Node that should not have the range, and let it register again", o.rival)
	}
	return nil
}
