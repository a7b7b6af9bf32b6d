package netfilter

import (
	"cmp"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// An End is where a packet leaves a base chain.
type End struct {
	Verdict Verdict
	// Rule is nil if the chain's policy decided.
	Rule *Rule
}

// A Fate is what one base chain does to a packet.
type Fate struct {
	Chain *Chain
	// End is the packet's if nothing that is unknown matches.
	End
	// Others are the ends that it may meet before that.
	Others []End
}

// Doubt returns an end that the packet may meet instead, and whose verdict is not alike, or nil.
func (f *Fate) Doubt(alike func(Verdict) bool) *End {
	if i := slices.IndexFunc(f.Others, func(e End) bool { return !alike(e.Verdict) }); i >= 0 {
		return &f.Others[i]
	}
	return nil
}

// Walk follows the packet through each base chain at the hook, in the kernel's order.
func Walk(tables []*Table, hook Hook, p *Packet) (fates []Fate) {
	for _, t := range tables {
		if t.Family != "" && t.Family != cluster.FamilyOf(p.Source) {
			continue
		}
		for _, c := range t.Chains {
			if c.Base != nil && c.Base.Hook == hook {
				w := walker{packet: p, seen: map[*Chain]passage{}}
				fates = append(fates, w.base(c))
			}
		}
	}
	slices.SortStableFunc(fates, func(a, b Fate) int { return cmp.Compare(a.Chain.Base.Priority, b.Chain.Base.Priority) })
	return fates
}

// A passage is a packet's way through one chain. An end with the verdict Return leads back to the caller.
type passage struct {
	End
	others []End
}

// may notes an end, unless one with its verdict is known.
func (p *passage) may(ends ...End) {
	for _, e := range ends {
		if !slices.ContainsFunc(p.others, func(other End) bool { return other.Verdict == e.Verdict }) {
			p.others = append(p.others, e)
		}
	}
}

type walker struct {
	packet *Packet
	// seen keeps the walk linear, however many rules lead to one chain.
	seen map[*Chain]passage
}

func (w *walker) base(c *Chain) Fate {
	settle := func(e End) End {
		switch {
		case e.Verdict != Return:
			return e
		case c.Base.Drops:
			return End{Verdict: Drop}
		default:
			return End{Verdict: Accept}
		}
	}
	p := w.chain(c)
	fate := Fate{Chain: c, End: settle(p.End)}
	for _, e := range p.others {
		fate.Others = append(fate.Others, End{settle(e).Verdict, e.Rule})
	}
	return fate
}

func (w *walker) chain(c *Chain) passage {
	if p, ok := w.seen[c]; ok {
		return p
	}
	w.seen[c] = passage{End: End{Verdict: Return}} // the kernel allows no loop, but a ruleset can change while it is read
	w.seen[c] = w.rules(c)
	return w.seen[c]
}

func (w *walker) rules(c *Chain) (p passage) {
	for _, r := range c.Rules {
		holds, known := r.Holds(w.packet)
		if r.Verdict == Continue || known && !holds {
			continue
		}
		next := passage{End: End{r.Verdict, r}}
		if r.Verdict == Jump || r.Verdict == Goto {
			next.Verdict = Queue // as good as, in a chain that was not read
			if target := r.Chain.Table.Chain(r.Target); target != nil {
				next = w.chain(target)
			}
		}
		comesBack := func(e End) bool { return r.Verdict == Jump && e.Verdict == Return }
		p.may(slices.DeleteFunc(slices.Clone(next.others), comesBack)...)
		switch {
		case comesBack(next.End):
		case !known:
			p.may(End{next.Verdict, cmp.Or(next.Rule, r)})
		case slices.ContainsFunc(next.others, comesBack):
			// It may have returned before that end, and so meet any of the rules that follow.
			rest := w.rules(&Chain{Rules: c.Rules[slices.Index(c.Rules, r)+1:]})
			early := next.others[slices.IndexFunc(next.others, comesBack)]
			p.may(append([]End{{rest.Verdict, cmp.Or(rest.Rule, early.Rule)}}, rest.others...)...)
			fallthrough
		default:
			p.End = next.End
			return p
		}
	}
	p.End = End{Verdict: Return}
	return p
}

// Holds reports whether the packet passes all the rule's matches, and whether that is known.
func (r *Rule) Holds(p *Packet) (holds, known bool) {
	known = true
	for i := range r.Matches {
		holds, sure := r.Matches[i].Holds(p)
		if sure && !holds {
			return false, true
		}
		known = known && sure
	}
	return known, known
}
