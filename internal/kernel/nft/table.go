//go:build linux

// Package nft describes nftables tables as typed data, prints them as nft
// text, and makes the kernel match them.
//
//	table := nft.Table{Family: nft.Inet, Name: "gateway", Chains: []nft.Chain{{
//		Name: "out",
//		Hook: &nft.Hook{Type: nft.NAT, Point: nft.Postrouting, Priority: nft.SrcNAT},
//		Rules: []nft.Rule{
//			{nft.OutLink.Is(nft.Link("wan")), nft.From(lan), nft.Masquerade},
//		},
//	}}}
//	err := nft.Apply(table)
package nft

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Family says which packets a table sees.
type Family uint8

// The families.
const (
	Inet   Family = unix.NFPROTO_INET
	Bridge Family = unix.NFPROTO_BRIDGE
)

func (f Family) String() string {
	switch f {
	case Bridge:
		return "bridge"
	case IP:
		return "ip"
	case IP6:
		return "ip6"
	default:
		return "inet"
	}
}

// A Table is all that one table should hold. One without chains should not exist.
type Table struct {
	Family Family
	Name   string
	Sets   []Set
	Chains []Chain
	// Guest, if not empty, starts the names of chains and sets that another writer keeps. They are
	// left alone, and those among Sets are only declared.
	Guest string
}

func (t *Table) isGuests(name string) bool { return t.Guest != "" && strings.HasPrefix(name, t.Guest) }

// A Chain is a list of rules. With a Hook it sees packets, and accepts those that no rule decides.
type Chain struct {
	Name  string
	Hook  *Hook
	Rules []Rule
}

// A Hook is a chain's place on a packet's way. Lower priorities run first.
type Hook struct {
	Type     ChainType
	Point    Point
	Priority int32
}

// A ChainType says what a hooked chain may do.
type ChainType string

// The chain types. A NAT chain sees only the first packet of a connection.
const (
	Filter ChainType = "filter"
	NAT    ChainType = "nat"
)

// A Point is one of netfilter's hooks.
type Point uint32

// The hooks, numbered alike in both families.
const (
	Prerouting Point = iota
	Input
	Forward
	Output
	Postrouting
)

func (p Point) String() string {
	return [...]string{"prerouting", "input", "forward", "output", "postrouting"}[p]
}

// The usual priorities of the inet family.
const (
	Raw    = -300
	Mangle = -150
	DstNAT = -100
	SrcNAT = 100
)

// A Rule is matches followed by actions.
type Rule []Term

// A Set is a named set of keys, or with Data a map, or with Ranges a set of address ranges.
type Set struct {
	Name      string
	Key, Data []Type
	Elements  []Element
	// Capacity, if not zero, makes it a set that rules add to. Its elements are then left alone.
	Capacity uint32
	// Spared are values whose elements stay as the kernel has them, unless Elements gives their keys.
	Spared []Value

	interval bool
	ranges   []span
}

// RangeSet is the set of those ranges that are of the family. They may overlap.
func RangeSet(name string, f cluster.Family, ranges []netip.Prefix) Set {
	var b netipx.IPSetBuilder
	for _, p := range f.Ranges(ranges) {
		b.AddPrefix(p)
	}
	merged, _ := b.IPSet() // fails only on invalid prefixes, which it leaves out
	s := Set{Name: name, Key: []Type{AddrType(f)}, interval: true}
	for _, r := range merged.Ranges() {
		s.ranges = append(s.ranges, span{r})
	}
	return s
}

// TargetSet is a set for the key [InLink], [NDTarget], whose elements are a [Link]
// and a [Target]. The nft program of version 1.0.6 has no name for that field, and
// refuses a saved ruleset that looks it up among ordinary addresses.
func TargetSet(name string) Set { return Set{Name: name, Key: []Type{LinkType, targetType}} }

func (s Set) holdsTargets() bool { return slices.Contains(s.Key, targetType) }

// A span is a run of addresses, which prints as a prefix if it is one.
type span struct{ netipx.IPRange }

func (s span) String() string {
	if p, ok := s.Prefix(); ok {
		return p.String()
	}
	return s.IPRange.String()
}

// An Element is a member of a set. In a map it has Data, or else Then.
type Element struct {
	Key, Data []Value
	Then      Verdict
}

func (e Element) String() string {
	if e.Then != "" {
		return join(e.Key, " . ") + " : " + string(e.Then)
	}
	if e.Data == nil {
		return join(e.Key, " . ")
	}
	return join(e.Key, " . ") + " : " + join(e.Data, " . ")
}

// String returns the table as `nft -f` reads it.
func (t Table) String() string {
	var blocks []string
	for _, s := range t.Sets {
		blocks = append(blocks, s.String())
	}
	for _, c := range t.Chains {
		blocks = append(blocks, c.text(t.Family))
	}
	return fmt.Sprintf("table %s %s {\n%s}\n", t.Family, t.Name, strings.Join(blocks, "\n"))
}

func (s Set) String() string {
	var b strings.Builder
	switch {
	case s.holdsTargets():
		fmt.Fprintf(&b, "\tset %s {\n\t\ttypeof %s . %s\n", s.Name, InLink.text, NDTarget.text)
	case s.Data == nil:
		fmt.Fprintf(&b, "\tset %s {\n\t\ttype %s\n", s.Name, join(s.Key, " . "))
	default:
		fmt.Fprintf(&b, "\tmap %s {\n\t\ttype %s : %s\n", s.Name, join(s.Key, " . "), join(s.Data, " . "))
	}
	if s.Capacity != 0 {
		fmt.Fprintf(&b, "\t\tsize %d\n\t\tflags dynamic\n", s.Capacity)
	}
	if s.interval {
		b.WriteString("\t\tflags interval\n")
	}
	if elements := join(s.ranges, ", ") + join(s.Elements, ", "); elements != "" {
		fmt.Fprintf(&b, "\t\telements = { %s }\n", elements)
	}
	return b.String() + "\t}\n"
}

func (c Chain) text(f Family) string {
	var b strings.Builder
	fmt.Fprintf(&b, "\tchain %s {\n", c.Name)
	if h := c.Hook; h != nil {
		fmt.Fprintf(&b, "\t\ttype %s hook %s priority %d; policy accept;\n", h.Type, h.Point, h.Priority)
	}
	for _, r := range c.Rules {
		fmt.Fprintf(&b, "\t\t%s\n", r.text(f))
	}
	return b.String() + "\t}\n"
}

func (r Rule) text(f Family) string {
	var words []string
	for _, t := range r.complete(f) {
		if t.text != "" {
			words = append(words, t.text)
		}
	}
	return strings.Join(words, " ")
}

// complete puts the test for a network protocol before the first term that reads its header.
func (r Rule) complete(f Family) Rule {
	var out Rule
	var tested network
	for _, t := range r {
		if t.needs != anyNetwork && t.needs != tested && f != IP && f != IP6 {
			tested = t.needs
			test := tested.test(f)
			// nft infers the test, but on a bridge one that does not look inside a VLAN tag.
			if t.implies && f != Bridge {
				test.text = ""
			}
			out = append(out, test)
		}
		out = append(out, t)
	}
	return slices.Clip(out)
}

// digest goes in the rule's comment. The kernel's own form of a rule cannot be read back without loss.
func (r Rule) digest(f Family) string {
	sum := sha256.Sum256([]byte(r.text(f)))
	return fmt.Sprintf("%x", sum[:4])
}

func join[T fmt.Stringer](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, separator)
}
