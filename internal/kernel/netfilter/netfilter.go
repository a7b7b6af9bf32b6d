// Package netfilter models any program's rules, in nftables or iptables-legacy, and
// follows a packet through them. What it does not understand may or may not
// match, so an answer is either certain or says what it hangs on. It does no I/O.
package netfilter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A Table is those chains of one table that were read.
type Table struct {
	// Family is empty in a table that sees both.
	Family cluster.Family
	Name   string
	Legacy bool
	Chains []*Chain

	byName map[string]*Chain
}

// Chain returns the named chain, or nil. No chain may be added after the first call.
func (t *Table) Chain(name string) *Chain {
	if t.byName == nil {
		t.byName = map[string]*Chain{}
		for _, c := range t.Chains {
			t.byName[c.Name] = c
		}
	}
	return t.byName[name]
}

// Reachable lists the rules of the base chains at the hook, and of all the chains that those lead to.
func (t *Table) Reachable(hook Hook) (rules []*Rule) {
	seen := map[*Chain]bool{nil: true}
	var visit func(*Chain)
	visit = func(c *Chain) {
		if !seen[c] {
			seen[c] = true
			for _, r := range c.Rules {
				rules = append(rules, r)
				visit(t.Chain(r.Target))
			}
		}
	}
	for _, c := range t.Chains {
		if c.Base != nil && c.Base.Hook == hook {
			visit(c)
		}
	}
	return rules
}

// A Hook is a place on a packet's way, by the kernel's number for it.
type Hook int

// The hooks that forwarded packets pass.
const (
	Prerouting  Hook = 0
	Forward     Hook = 2
	Postrouting Hook = 4
)

// A Chain is a list of rules.
type Chain struct {
	Table *Table
	Name  string
	// Base is nil in a chain that only rules lead to.
	Base  *Base
	Rules []*Rule
}

// A Base says where a chain sees packets.
type Base struct {
	Hook     Hook
	Priority int
	NAT      bool
	// Drops means that its policy is drop.
	Drops bool
}

// Program names the command that edits the table.
func (t *Table) Program() string {
	program := cluster.Pick(t.Family, "iptables", "ip6tables")
	switch {
	case t.Legacy:
		return program + "-legacy"
	case t.Family != "" && slices.Contains([]string{"filter", "nat", "mangle", "raw", "security"}, t.Name) &&
		slices.ContainsFunc([]string{"PREROUTING", "FORWARD", "POSTROUTING"}, func(name string) bool { return t.Chain(name) != nil }):
		return program + "-nft"
	default:
		return "nft"
	}
}

// Path is the family, the table and the chain, as nft takes them.
func (c *Chain) Path() string { return c.path(func(name string) string { return name }) }

// ShellPath is [Chain.Path] for a command line.
func (c *Chain) ShellPath() string { return c.path(spelling.ShellWord) }

func (c *Chain) path(spell func(string) string) string {
	family := "inet"
	if c.Table.Family != "" {
		family = cluster.Pick(c.Table.Family, "ip", "ip6")
	}
	return fmt.Sprintf("%s %s %s", family, spell(c.Table.Name), spell(c.Name))
}

func (c *Chain) String() string {
	if program := c.Table.Program(); program != "nft" {
		return fmt.Sprintf("chain %s of table %s in %s", c.Name, c.Table.Name, program)
	}
	return fmt.Sprintf("chain %s of nftables table %s", c.Name, strings.TrimSuffix(c.Path(), " "+c.Name))
}

// A Verdict is what a rule does to a packet that it matches.
type Verdict string

// The verdicts.
const (
	Continue   Verdict = ""
	Accept     Verdict = "accept"
	Drop       Verdict = "drop"
	Reject     Verdict = "reject"
	Return     Verdict = "return"
	Jump       Verdict = "jump"
	Goto       Verdict = "goto"
	Masquerade Verdict = "masquerade"
	SNAT       Verdict = "snat"
	DNAT       Verdict = "dnat"
	// KeepSource translates the source to itself, so that no later chain can change it.
	KeepSource Verdict = "snat to saddr"
	// Queue leaves the packet to a program.
	Queue Verdict = "queue"
)

// Refuses reports whether the packet ends there.
func (v Verdict) Refuses() bool { return v == Drop || v == Reject }

// ChangesSource reports whether the connection gets another source.
func (v Verdict) ChangesSource() bool { return v == Masquerade || v == SNAT }

// A Rule is one rule, or one entry of a rule's verdict map.
type Rule struct {
	Chain *Chain
	// Number counts from one. Handle is nftables' name for the rule.
	Number int
	Handle uint64

	Matches []Match
	Verdict Verdict
	// Target is the chain of a jump or a goto.
	Target string
	// To is the address that a NAT rule translates to, if it has just one.
	To      []byte
	Comment string
}

// Text gives the gist of the rule, in words like nft's.
func (r *Rule) Text() string {
	var words []string
	for _, m := range r.Matches {
		if m.Field != Family {
			words = append(words, m.Text(r.Family()))
		}
	}
	return strings.TrimSpace(strings.Join(append(words, string(r.Verdict), r.Target), " "))
}

func (r *Rule) String() string {
	return fmt.Sprintf("rule %d (%s) in %s", r.Number, r.Text(), r.Chain)
}

// Removal is the command that removes the rule.
func (r *Rule) Removal() string {
	if program := r.Chain.Table.Program(); program != "nft" {
		return fmt.Sprintf("%s -t %s -D %s %d", program, r.Chain.Table.Name, spelling.ShellWord(r.Chain.Name), r.Number)
	}
	return fmt.Sprintf("nft delete rule %s handle %d", r.Chain.ShellPath(), r.Handle)
}
