package agent

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Change is one member before and after. Old is zero for one that came, and New for one that went.
type Change struct{ Old, New plan.Member }

// bounds are what the members' claims are held against.
type bounds struct {
	// ranges are the pod ranges of all pools.
	ranges []netip.Prefix
	// blocks and addresses are this node's own. Each address has its subnet's length.
	blocks, addresses []netip.Prefix
}

func (b bounds) equal(other bounds) bool {
	return slices.Equal(b.ranges, other.ranges) && slices.Equal(b.blocks, other.blocks) && slices.Equal(b.addresses, other.addresses)
}

// A membership holds the other nodes, and decides whose claims to believe, so that one
// bad node costs only its own routes. A range stays with the member that has it.
type membership struct {
	bounds
	admitted map[string]plan.Member
	refused  map[string]Refusal
	// claims are the admitted blocks in order. None overlaps another.
	claims []claim
	// holders counts the admitted members that have each address.
	holders map[netip.Addr]int
	// held is the news so far, while there is nothing to judge it by.
	held news
}

type claim struct {
	block netip.Prefix
	owner string
}

func newMembership(b bounds) *membership {
	return &membership{bounds: b, admitted: map[string]plan.Member{}, refused: map[string]Refusal{}, holders: map[netip.Addr]int{}}
}

func sameMember(a, b plan.Member) bool {
	return a.Name == b.Name && a.Pool == b.Pool && slices.Equal(a.Addresses, b.Addresses) && slices.Equal(a.PodCIDRs, b.PodCIDRs)
}

// hear takes in the news, and returns what it changes among the admitted. Edits cost the same however many members there are.
func (m *membership) hear(n news) []Change {
	if len(m.ranges) == 0 {
		m.hold(n)
		return nil
	}
	before := map[string]plan.Member{}
	if n.listed {
		listed := make(map[string]bool, len(n.all))
		for _, member := range n.all {
			listed[member.Name] = true
		}
		for name := range m.admitted {
			if !listed[name] {
				m.drop(name, before)
			}
		}
		clear(m.refused)
		for _, member := range n.all {
			m.put(member, before)
		}
	}
	for _, e := range n.edits {
		if e.gone {
			m.drop(e.Name, before)
		} else {
			m.put(e.Member, before)
		}
	}
	if len(before) > 0 { // a range may have come free
		for _, r := range m.refusals() {
			m.put(r.Member, before)
		}
	}
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if old, now := before[name], m.admitted[name]; !sameMember(old, now) {
			changes = append(changes, Change{old, now})
		}
	}
	return changes
}

// within judges all members again by other bounds.
func (m *membership) within(b bounds) *membership {
	if b.equal(m.bounds) {
		return m
	}
	all := m.list()
	for _, r := range m.refusals() {
		all = append(all, r.Member)
	}
	next := newMembership(b)
	for _, n := range []news{{listed: true, all: all}, m.held} {
		next.hear(n)
	}
	return next
}

// remember keeps the state that a member had when the news began.
func (m *membership) remember(name string, before map[string]plan.Member) {
	if _, seen := before[name]; !seen {
		before[name] = m.admitted[name]
	}
}

func (m *membership) drop(name string, before map[string]plan.Member) {
	delete(m.refused, name)
	old, had := m.admitted[name]
	if !had {
		return
	}
	m.remember(name, before)
	delete(m.admitted, name)
	for _, a := range old.Addresses {
		if m.holders[a]--; m.holders[a] == 0 {
			delete(m.holders, a)
		}
	}
	for _, block := range old.PodCIDRs {
		i := m.place(block)
		m.claims = slices.Delete(m.claims, i, i+1)
	}
}

func (m *membership) put(member plan.Member, before map[string]plan.Member) {
	if old, had := m.admitted[member.Name]; had && sameMember(old, member) {
		return
	}
	m.drop(member.Name, before)
	if reason := m.objection(member); reason != "" {
		m.refused[member.Name] = Refusal{member, reason}
		return
	}
	m.remember(member.Name, before)
	m.admitted[member.Name] = member
	for _, a := range member.Addresses {
		m.holders[a]++
	}
	for _, block := range member.PodCIDRs {
		m.claims = slices.Insert(m.claims, m.place(block), claim{block, member.Name})
	}
}

// place is the index of the first claim that does not start before the block.
func (m *membership) place(block netip.Prefix) int {
	i, _ := slices.BinarySearchFunc(m.claims, block.Addr(), func(c claim, a netip.Addr) int { return c.block.Addr().Compare(a) })
	return i
}

func (m *membership) objection(member plan.Member) string {
	for n, block := range member.PodCIDRs {
		switch {
		case block != block.Masked() || block.Bits() > block.Addr().BitLen()-2:
			return fmt.Sprintf("%s is not a block of four addresses or more", block)
		case !slices.ContainsFunc(m.ranges, func(r netip.Prefix) bool { return prefixes.Covers(r, block) }):
			return fmt.Sprintf("its block %s lies outside pods.cidrs (%s)", block, prefixes.Join(m.ranges))
		case prefixes.Overlap(m.blocks, block):
			return fmt.Sprintf("its block %s overlaps this node's", block)
		case prefixes.Overlap(member.PodCIDRs[:n], block):
			return fmt.Sprintf("its block %s overlaps another of its own", block)
		case prefixes.Overlap(m.addresses, block):
			return fmt.Sprintf("its block %s overlaps one of this node's subnets", block)
		}
		if c := m.overlapping(block); c != nil {
			return fmt.Sprintf("its block %s overlaps %s of node %q", block, c.block, c.owner)
		}
	}
	for _, a := range member.Addresses {
		switch {
		case slices.ContainsFunc(m.addresses, func(own netip.Prefix) bool { return own.Addr() == a }):
			return fmt.Sprintf("its address %s is this node's", a)
		case !a.IsValid() || a.IsUnspecified() || a.IsLoopback() || a.IsMulticast() || a.Zone() != "" || a.Is4In6():
			return fmt.Sprintf("%s cannot be a node's address", a)
		case prefixes.Contain(member.PodCIDRs, a) || prefixes.Contain(m.blocks, a) || m.overlapping(prefixes.Single(a)) != nil:
			return fmt.Sprintf("its address %s lies in a block of pods", a)
		}
	}
	return ""
}

// overlapping returns an admitted claim that overlaps the range, or nil.
func (m *membership) overlapping(p netip.Prefix) *claim {
	at := m.place(p)
	for i := max(at-1, 0); i < min(at+1, len(m.claims)); i++ {
		if m.claims[i].block.Overlaps(p) {
			return &m.claims[i]
		}
	}
	return nil
}

// list returns the admitted members by name. It is never nil.
func (m *membership) list() []plan.Member {
	out := slices.AppendSeq(make([]plan.Member, 0, len(m.admitted)), maps.Values(m.admitted))
	slices.SortFunc(out, func(a, b plan.Member) int { return cmp.Compare(a.Name, b.Name) })
	return out
}

func (m *membership) refusals() []Refusal {
	return slices.SortedFunc(maps.Values(m.refused), func(a, b Refusal) int { return cmp.Compare(a.Member.Name, b.Member.Name) })
}

func (m *membership) hold(n news) {
	if n.listed {
		m.held = n
		return
	}
	for _, e := range n.edits { // one entry for each member, however long the wait
		m.held.edits = append(slices.DeleteFunc(m.held.edits, func(old edit) bool { return old.Name == e.Name }), e)
	}
}
