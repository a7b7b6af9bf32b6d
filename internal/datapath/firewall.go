//go:build linux

package datapath

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/kernel/xtables"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A drop in any table is final, so where a host firewall drops forwarding, as
// Docker's does, the pods' traffic must be accepted in that very chain.

const (
	// firewallMark starts the comment of each rule of ours in another program's chain.
	firewallMark = "plumbline"
	filterTable  = "filter"
	forwardChain = "FORWARD"
)

func iptablesChain(f cluster.Family, table, chain string) nft.Place {
	return nft.Place{Family: nft.TablesOf(f), Table: table, Chain: chain}
}

// A chainWish is what one of a firewall's chains should hold of ours.
type chainWish struct {
	nft.Place
	// first go at the top. last go at the end, so that the owner's own drops still hold.
	first, last []nft.Rule
}

func (a *applier) firewall() error {
	var changes []string
	err := a.nft.Edit(func(e *nft.Edits) (err error) {
		changes, err = a.firewallEdits(a.Plans, e)
		return err
	})
	if err == nil {
		a.changes = append(a.changes, changes...)
	}
	return err
}

// FirewallInStep reports whether the host's firewall holds just the rules that the plans call for.
func (k *Kernel) FirewallInStep(plans []*plan.Node) (bool, error) {
	var e nft.Edits
	_, err := k.firewallEdits(plans, &e)
	return e.IsEmpty(), err
}

func (k *Kernel) firewallEdits(plans []*plan.Node, e *nft.Edits) (changes []string, err error) {
	chains, err := k.forwardChains()
	if err != nil {
		return nil, err
	}
	jumps := map[nft.Place][]nft.Rule{}
	for _, f := range cluster.Families() {
		forward := iptablesChain(f, filterTable, forwardChain)
		if jumps[forward], err = k.adminJumps(plans, f, e); err != nil {
			return nil, err
		}
		if len(jumps[forward]) > 0 && !slices.ContainsFunc(chains, func(c nft.FoundChain) bool { return c.Place == forward }) {
			e.AddChain(forward, &nft.Hook{Type: nft.Filter, Point: nft.Forward})
			chains = append(chains, nft.FoundChain{Place: forward})
		}
	}
	for _, chain := range chains {
		rules, err := k.nft.Rules(chain.Place)
		if err != nil {
			return nil, err
		}
		wish := chainWish{Place: chain.Place, first: jumps[chain.Place]}
		if chain.Drops || chain.Table == filterTable && slices.ContainsFunc(rules, refusesAll) {
			wish.last = accepts(plans, chain.Place)
		}
		if wish.isMet(rules) {
			continue
		}
		if owned, err := k.nft.IsOwned(chain.Place); err != nil {
			return nil, err
		} else if !owned {
			changes = append(changes, wish.grant(rules, e))
		}
	}
	return changes, nil
}

// forwardChains finds the chains in which a host firewall may drop forwarding. Those
// of iptables' families are asked for by name, since kube-proxy can have 100,000 there.
func (k *Kernel) forwardChains() ([]nft.FoundChain, error) {
	chains, err := k.nft.Chains(nft.Inet)
	if err != nil {
		return nil, err
	}
	for _, f := range cluster.Families() {
		for _, name := range []string{forwardChain, "forward"} {
			if chain, err := k.nft.Chain(iptablesChain(f, filterTable, name)); err != nil {
				return nil, err
			} else if chain != nil {
				chains = append(chains, *chain)
			}
		}
	}
	return slices.DeleteFunc(chains, func(c nft.FoundChain) bool { return !c.Forwards || c.Table == TableName }), nil
}

// adminJumps returns the jumps to the admin chains that drop-in networks name, and makes those chains.
func (k *Kernel) adminJumps(plans []*plan.Node, f cluster.Family, e *nft.Edits) (jumps []nft.Rule, err error) {
	var names []string
	for _, d := range dropIns(plans) {
		if d.Firewall != nil && len(f.Ranges(d.Subnets)) > 0 {
			names = append(names, d.Firewall.AdminChain)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		place := iptablesChain(f, filterTable, name)
		chain, err := k.nft.Chain(place)
		if err != nil {
			return nil, err
		}
		if chain == nil && xtables.Exists(f, filterTable) {
			// Programs choose between the two kinds of iptables by which has rules.
			if forward, err := k.nft.Chain(iptablesChain(f, filterTable, forwardChain)); err != nil {
				return nil, err
			} else if forward == nil {
				continue
			}
		}
		if chain == nil {
			e.AddChain(place, nil)
		}
		jumps = append(jumps, nft.Rule{nft.Jump(name)})
	}
	return jumps, nil
}

func refusesAll(r nft.FoundRule) bool { return r.RefusesAll }

func isMarked(r nft.FoundRule) bool { return strings.HasPrefix(r.Comment, firewallMark+":") }

func (w chainWish) comments(rules []nft.Rule) (out []string) {
	for _, r := range rules {
		out = append(out, r.Comment(w.Family, firewallMark))
	}
	return out
}

// isMet does not ask that the first rules still be first: Docker puts its own there at every start.
func (w chainWish) isMet(rules []nft.FoundRule) bool {
	var ours, reached []string
	stopped := false
	for _, r := range rules {
		if isMarked(r) {
			ours = append(ours, r.Comment)
		}
		if stopped = stopped || r.RefusesAll; !stopped {
			reached = append(reached, r.Comment)
		}
	}
	return slices.Equal(ours, w.comments(slices.Concat(w.first, w.last))) &&
		slices.Equal(reached[max(0, len(reached)-len(w.last)):], w.comments(w.last))
}

// grant replaces our rules in the chain, and says so.
func (w chainWish) grant(rules []nft.FoundRule, e *nft.Edits) string {
	for _, r := range rules {
		if isMarked(r) {
			e.Remove(w.Place, r)
		}
	}
	for _, r := range slices.Backward(w.first) {
		e.Prepend(w.Place, r, firewallMark)
	}
	var stop *nft.FoundRule
	if i := slices.IndexFunc(rules, refusesAll); i >= 0 {
		stop = &rules[i]
	}
	for _, r := range w.last {
		e.Insert(w.Place, r, firewallMark, stop)
	}
	if len(w.first)+len(w.last) == 0 {
		return "removed our rules from the firewall's chain " + w.String()
	}
	return "wrote our rules in the firewall's chain " + w.String()
}

// accepts lists the rules that let the networks' traffic through one chain.
func accepts(plans []*plan.Node, chain nft.Place) (rules []nft.Rule) {
	// The spec's switch speaks for the drop-in too, whose configuration has no key for it.
	closed := slices.ContainsFunc(plans, func(p *plan.Node) bool { return p.Network.Name == plan.NetworkName && !p.Network.OpenFirewall })
	var all []opening
	for _, p := range plans {
		n := &p.Network
		if n.DropIn == nil && !n.OpenFirewall || n.DropIn != nil && closed {
			continue
		}
		// Routed networks share one prefix for their links, so only addresses tell those that differ apart.
		narrow := slices.ContainsFunc(plans, func(other *plan.Node) bool {
			o := &other.Network
			return n.Link == cluster.Routed && o.Link == cluster.Routed && (!o.OpenFirewall || isPrivate(o) && !isPrivate(n))
		})
		for _, f := range cluster.Families() {
			if chain.Family == nft.Inet || chain.Family == nft.TablesOf(f) {
				all = append(all, openingsOf(n, f, narrow)...)
			}
		}
	}
	for i, o := range all {
		if !slices.Contains(all[:i], o) {
			rules = append(rules, o.rules(chain)...)
		}
	}
	return rules
}

// isPrivate reports whether nothing outside the node has reason to dial the network's pods.
func isPrivate(n *plan.Network) bool { return n.Addresses == cluster.NodeLocal }

// An opening is traffic to accept. What is zero is not asked. A link that ends in + is a prefix.
type opening struct {
	in, out  string
	from, to netip.Prefix
	// solicited limits it to replies, and connections to mapped ports.
	solicited bool
}

func openingsOf(n *plan.Network, f cluster.Family, narrow bool) (out []opening) {
	link, ranges := vethPrefix+"+", []netip.Prefix{{}}
	switch d, stack := n.DropIn, n.Stack(f); {
	case d != nil && d.Firewall != nil:
		// The bridge may be the operator's own, with more on it than pods.
		link, ranges = d.Bridge, f.Ranges(d.Subnets)
		if link != "" && len(ranges) > 0 {
			out = append(out, opening{in: link, out: link})
		}
	case stack == nil:
		return nil
	case n.Link == cluster.Bridge:
		link = BridgeName(n.Name)
	case narrow:
		ranges = nil
		for _, b := range stack.Blocks {
			ranges = append(ranges, b.Prefix)
		}
	}
	for _, r := range ranges {
		out = append(out, opening{in: link, from: r}, opening{out: link, to: r, solicited: isPrivate(n)})
	}
	return out
}

func linkValue(name string) nft.Value {
	if prefix, ok := strings.CutSuffix(name, "+"); ok {
		return nft.LinkPrefix(prefix)
	}
	return nft.WholeLink(name)
}

func (o opening) rules(chain nft.Place) []nft.Rule {
	var match nft.Rule
	if o.in != "" {
		match = append(match, nft.InLink.Is(linkValue(o.in)))
	}
	if o.out != "" {
		match = append(match, nft.OutLink.Is(linkValue(o.out)))
	}
	if o.from.IsValid() {
		match = append(match, nft.From(o.from))
	}
	if o.to.IsValid() {
		match = append(match, nft.To(o.to))
	}
	accept := func(when ...nft.Term) nft.Rule { return slices.Concat(match, when, nft.Rule{nft.Accept}) }
	switch {
	case !o.solicited:
		return []nft.Rule{accept()}
	case chain.Family != nft.Inet && chain.Chain == forwardChain:
		return []nft.Rule{accept(nft.Solicited())}
	default:
		return []nft.Rule{accept(nft.Established), accept(nft.DNATed)}
	}
}

// flags says the same to iptables.
func (o opening) flags() string {
	var words []string
	add := func(given bool, more ...string) {
		if given {
			words = append(words, more...)
		}
	}
	add(o.in != "", "-i", o.in)
	add(o.out != "", "-o", o.out)
	add(o.from.IsValid(), "-s", o.from.String())
	add(o.to.IsValid(), "-d", o.to.String())
	add(o.solicited, "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT")
	return strings.Join(append(words, "-j ACCEPT"), " ")
}

// HasFirewalld reports whether firewalld keeps rules here. Its zones are out of our reach.
func (k *Kernel) HasFirewalld() (bool, error) {
	chain, err := k.nft.Chain(nft.Place{Family: nft.Inet, Table: "firewalld", Chain: "filter_FORWARD"})
	return chain != nil, err
}
