package enforce

import (
	"crypto/sha256"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/policy"
)

// A program is what judges one pod. Its chains and sets are named for what they
// mean, so pods share them, and a chain is replaced rather than changed.
//
//	map np_ingress    veth : jump np_pod_…
//	chain np_pod_…    ip saddr @np_pods_… jump np_ports_…
//	chain np_ports_…  meta l4proto tcp th dport 80 accept
type program struct {
	verdicts map[cluster.Direction]nft.Verdict
	chains   map[string]chain
	sets     map[string]*set
}

// A chain is rules in a form that is cheap to keep.
type chain []rule

// A rule accepts what fits all that it gives, or has the chain next decide.
type rule struct {
	// set is asked for the far end's address, or with named for the destination and its port.
	set       string
	family    cluster.Family
	direction cluster.Direction
	named     bool
	port      cluster.PolicyPort
	next      string
}

// A set holds fixed ranges, or the addresses of a group, or every pod's address with its ports of one name.
type set struct {
	family cluster.Family
	ranges []netip.Prefix
	group  *policy.Group
	port   cluster.PolicyPort
}

func nameFor(kind string, meaning ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, meaning...))
	return fmt.Sprintf("%s%s_%x", datapath.PolicyPrefix, kind, sum[:12])
}

func compile(book *policy.Book, pod *policy.Pod, families []cluster.Family) program {
	p := program{map[cluster.Direction]nft.Verdict{}, map[string]chain{}, map[string]*set{}}
	for _, d := range cluster.Directions() {
		p.verdicts[d] = nft.Accepted
		if access := book.Access(pod, d); len(access.Isolating) > 0 {
			c := compiler{p, pod, d, families}
			p.verdicts[d] = nft.JumpTo(c.addChain("pod", c.grants(access.Grants)))
		}
	}
	return p
}

type compiler struct {
	program
	pod       *policy.Pod
	direction cluster.Direction
	families  []cluster.Family
}

func (c compiler) addChain(kind string, rules chain) string {
	name := nameFor(kind, rules)
	c.chains[name] = rules
	return name
}

// grants has one rule for each group and list of ports, and one for all the blocks that have the same ports.
func (c compiler) grants(grants []policy.Grant) (rules chain) {
	seen := map[rule]bool{}
	add := func(kind string, meaning any, s set, next string) {
		r := rule{set: nameFor(kind, s.family, meaning), family: s.family, direction: c.direction, next: next}
		if !seen[r] {
			seen[r], c.sets[r.set], rules = true, &s, append(rules, r)
		}
	}
	var order []string
	blocks := map[string][]netip.Prefix{}
	for _, g := range grants {
		next := ""
		if len(g.Ports) > 0 {
			next = c.addChain("ports", c.ports(g.Ports))
		}
		if g.Group == nil {
			if _, has := blocks[next]; !has {
				order = append(order, next)
			}
			blocks[next] = append(blocks[next], g.Ranges...)
			continue
		}
		for _, f := range c.families {
			add("pods", g.Group.Key, set{family: f, group: g.Group}, next)
		}
	}
	for _, next := range order {
		for _, f := range c.families {
			if ranges := f.Ranges(blocks[next]); len(ranges) > 0 {
				add("blocks", ranges, set{family: f, ranges: ranges}, next)
			}
		}
	}
	return rules
}

func (c compiler) ports(ports []cluster.PolicyPort) (rules chain) {
	for _, p := range ports {
		switch {
		case p.Name == "":
			rules = append(rules, rule{port: p})
		case c.direction == cluster.Inbound:
			for _, number := range c.pod.PortsNamed(p.Name, p.Protocol) {
				rules = append(rules, rule{port: cluster.PolicyPort{Protocol: p.Protocol, First: number, Last: number}})
			}
		default:
			for _, f := range c.families {
				name := nameFor("named", f, p.Protocol, p.Name)
				c.sets[name] = &set{family: f, port: p}
				rules = append(rules, rule{set: name, family: f, named: true, port: cluster.PolicyPort{Protocol: p.Protocol, Last: math.MaxUint16}})
			}
		}
	}
	return rules
}

func (c chain) encode(name string) nft.Chain {
	out := nft.Chain{Name: name}
	for _, r := range c {
		out.Rules = append(out.Rules, r.encode())
	}
	return out
}

var protocols = map[cluster.Protocol]nft.Value{cluster.TCP: nft.TCP, cluster.UDP: nft.UDP, cluster.SCTP: nft.SCTP}

func (r rule) encode() (terms nft.Rule) {
	if r.port.Protocol != "" {
		terms = append(terms, nft.Protocol.Is(protocols[r.port.Protocol]))
		if first, last := r.port.First, r.port.Last; first == last {
			terms = append(terms, nft.DestPort.Is(nft.Port(first)))
		} else if first > 0 || last < math.MaxUint16 {
			terms = append(terms, nft.DestPort.Between(nft.Port(first), nft.Port(last)))
		}
	}
	switch {
	case r.named:
		terms = append(terms, nft.Concat{nft.Dest(r.family), nft.DestPort}.In(r.set))
	case r.direction == cluster.Inbound:
		terms = append(terms, nft.Source(r.family).In(r.set))
	case r.direction == cluster.Outbound:
		terms = append(terms, nft.Dest(r.family).In(r.set))
	}
	if r.next != "" {
		return append(terms, nft.Jump(r.next))
	}
	return append(terms, nft.Accept)
}

// An owner is the pod that has an address, with its namespace's labels. The zero owner is none.
type owner struct {
	pod    *Pod
	labels cluster.Labels
}

// elements lists what the set holds on account of one address.
func (s *set) elements(a netip.Addr, o owner) (all []nft.Element) {
	switch {
	case o.pod == nil || s.ranges != nil || cluster.FamilyOf(a) != s.family:
	case s.group == nil:
		for _, number := range slices.Compact(slices.Sorted(slices.Values(o.pod.PortsNamed(s.port.Name, s.port.Protocol)))) {
			all = append(all, nft.Element{Key: []nft.Value{nft.Addr(a), nft.Port(number)}})
		}
	case s.group.Spans(o.pod.Namespace, o.labels) && s.group.Picks(&o.pod.Pod):
		all = append(all, nft.Element{Key: []nft.Value{nft.Addr(a)}})
	}
	return all
}

// encode fills the set from the addresses of each namespace.
func (s *set) encode(name string, namespaces map[string]map[netip.Addr]owner) nft.Set {
	if s.ranges != nil {
		return nft.RangeSet(name, s.family, s.ranges)
	}
	out := nft.Set{Name: name, Key: []nft.Type{nft.AddrType(s.family)}}
	if s.group == nil {
		out.Key = append(out.Key, nft.PortType)
	}
	for namespace, all := range namespaces {
		for a, o := range all {
			if s.group != nil && !s.group.Spans(namespace, o.labels) {
				break // and so for all of them
			}
			out.Elements = append(out.Elements, s.elements(a, o)...)
		}
	}
	return out
}
