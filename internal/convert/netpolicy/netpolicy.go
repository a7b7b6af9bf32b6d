// Package netpolicy reads a NetworkPolicy, from a manifest or as the API server sends it.
package netpolicy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// Read always returns a policy. One with problems allows nothing to the pods that
// it selects, and selects its whole namespace if its selector is among them.
func Read(root *document.Node) (*cluster.NetworkPolicy, cluster.Problems) {
	var problems cluster.Problems
	object := field.Root(root, &problems)
	name, spec := object.Get("metadata.name"), object.Key("spec")
	p := &cluster.NetworkPolicy{Pos: name.Pos, Namespace: cmp.Or(object.Get("metadata.namespace").Word().V, "default"), Name: name.Word().V}
	if p.Name == "" {
		problems.Addf(name.Pos, "give it metadata.name", "a NetworkPolicy has no name")
	}
	r := reader{&problems}

	before := len(problems)
	r.only(spec, "podSelector", "policyTypes", "ingress", "egress")
	misspelt := len(problems) > before
	before = len(problems)
	if p.Selector = r.selector(spec.Key("podSelector")); len(problems) > before {
		p.Selector = nil
	}
	p.Rules = map[cluster.Direction][]cluster.PolicyRule{
		cluster.Inbound:  r.rules(spec.Key("ingress"), "from"),
		cluster.Outbound: r.rules(spec.Key("egress"), "to"),
	}
	isolated := directions(spec, misspelt)
	for d := range p.Rules {
		if !slices.Contains(isolated, d) {
			delete(p.Rules, d)
		} else if len(problems) > 0 {
			p.Rules[d] = nil
		}
	}
	return p, problems
}

type reader struct{ problems *cluster.Problems }

// only refuses other keys, and empty strings. Either would otherwise leave a list empty, which allows everything.
func (r reader) only(f field.Field, keys ...string) {
	for _, entry := range f.Entries() {
		if !slices.Contains(keys, entry.Key) {
			r.problems.Addf(entry.Pos, spelling.Hint(entry.Key, keys), "%s: unknown key %s", f.Path, document.Quote(entry.Key))
		} else if value := f.Key(entry.Key); !value.Given() {
			r.problems.Addf(entry.Pos, "give it a value, or remove it", "%s: it is an empty string", value.Path)
		}
	}
}

// items is stricter than [field.Field.Items], for which `ingress: {}` and `from: [null]` would allow everything.
func (r reader) items(list field.Field) []field.Field {
	if !list.Given() {
		return nil
	}
	if list.Node.Kind != document.List {
		list.Fail(list.Node.Mismatch("a list"))
	}
	for _, item := range list.Node.Items {
		if item.Kind == document.Null {
			r.problems.Addf(item.Pos, "fill it in, or remove it", "%s: an item is empty", list.Path)
		}
	}
	return list.Items()
}

// directions reads policyTypes, or works out its default. A misspelt key may have been meant to isolate egress.
func directions(spec field.Field, misspelt bool) (directions []cluster.Direction) {
	for _, item := range spec.Key("policyTypes").Items() {
		d := item.Choice("Ingress", "Egress")
		if !d.IsSet() {
			return cluster.Directions()
		}
		directions = append(directions, cluster.Direction(strings.ToLower(d.V)))
	}
	switch {
	case len(directions) > 0:
		return directions
	case misspelt || len(spec.Key("egress").Items()) > 0:
		return cluster.Directions()
	default:
		return []cluster.Direction{cluster.Inbound}
	}
}

func (r reader) rules(list field.Field, peersKey string) (rules []cluster.PolicyRule) {
	for _, item := range r.items(list) {
		r.only(item, peersKey, "ports")
		rule := cluster.PolicyRule{Pos: item.Pos}
		for _, peer := range r.items(item.Key(peersKey)) {
			rule.Peers = append(rule.Peers, r.peer(peer))
		}
		for _, port := range r.items(item.Key("ports")) {
			rule.Ports = append(rule.Ports, r.port(port))
		}
		rules = append(rules, rule)
	}
	return rules
}

func (r reader) peer(f field.Field) cluster.PolicyPeer {
	r.only(f, "ipBlock", "namespaceSelector", "podSelector")
	block, namespaces, pods := f.Key("ipBlock"), f.Key("namespaceSelector"), f.Key("podSelector")
	peer := cluster.PolicyPeer{Pos: f.Pos, Pods: r.selector(pods)}
	if namespaces.Given() {
		peer.Namespaces = new(r.selector(namespaces))
	}
	if block.Given() == (namespaces.Given() || pods.Given()) {
		f.Fail(errors.New("a peer has either an ipBlock or selectors"))
	} else if block.Given() {
		r.only(block, "cidr", "except")
		if peer.Block = field.Read(block.Key("cidr"), looseCIDR).V; !block.Key("cidr").Given() {
			block.Fail(errors.New("there is no cidr"))
		}
		for _, item := range block.Key("except").Items() {
			except := field.Read(item, looseCIDR).V
			if except.IsValid() && peer.Block.IsValid() && (!peer.Block.Contains(except.Addr()) || except.Bits() <= peer.Block.Bits()) {
				item.Fail(fmt.Errorf("%s is not a smaller range inside %s", except, peer.Block))
			}
			peer.Except = append(peer.Except, except)
		}
	}
	return peer
}

// looseCIDR takes host bits, as the API server does.
func looseCIDR(n *document.Node) (netip.Prefix, error) {
	if p, err := netip.ParsePrefix(strings.TrimSpace(n.Text)); err == nil && !p.Addr().Is4In6() {
		return p.Masked(), nil
	}
	return n.Prefix()
}

func (r reader) port(f field.Field) cluster.PolicyPort {
	r.only(f, "protocol", "port", "endPort")
	port, end := f.Key("port"), f.Key("endPort")
	p := cluster.PolicyPort{Protocol: Protocol(f.Key("protocol")), Last: math.MaxUint16}
	numbered := port.Given() && strings.Trim(port.Text(), "-0123456789") == ""
	if numbered {
		p.First = PortNumber(port)
		p.Last = cmp.Or(PortNumber(end), p.First)
	} else {
		p.Name = port.Word().V
	}
	if end.Given() && (!numbered || p.Last < p.First) {
		end.Fail(errors.New("it needs a port with a number no higher than its own"))
	}
	return p
}

// Protocol reads a port's protocol, which is TCP unless given.
func Protocol(f field.Field) cluster.Protocol {
	return cluster.Protocol(strings.ToLower(cmp.Or(f.Choice("TCP", "UDP", "SCTP").V, "TCP")))
}

// PortNumber reads a port's number, or returns 0.
func PortNumber(f field.Field) uint16 {
	return field.Read(f, func(n *document.Node) (uint16, error) {
		number, err := n.Int()
		if err != nil || number < 1 || number > math.MaxUint16 {
			return 0, n.Mismatch("a port from 1 to 65535")
		}
		return uint16(number), nil
	}).V
}

// Labels reads a mapping of labels.
func Labels(f field.Field) cluster.Labels {
	labels := cluster.Labels{}
	if f.Entries(); f.Given() {
		for _, entry := range f.Node.Fields { // one with no value has the empty one
			if kind := entry.Value.Kind; kind == document.List || kind == document.Mapping {
				f.Key(entry.Key).Fail(entry.Value.Mismatch("a single value"))
			}
			labels[entry.Key] = entry.Value.Text
		}
	}
	return labels
}

func (r reader) selector(f field.Field) (s cluster.Selector) {
	r.only(f, "matchLabels", "matchExpressions")
	for key, value := range Labels(f.Key("matchLabels")) {
		s = append(s, cluster.Requirement{Key: key, Values: []string{value}})
	}
	slices.SortFunc(s, func(a, b cluster.Requirement) int { return cmp.Compare(a.Key, b.Key) })
	for _, item := range r.items(f.Key("matchExpressions")) {
		r.only(item, "key", "operator", "values")
		operator := item.Key("operator").Choice("In", "NotIn", "Exists", "DoesNotExist").V
		requirement := cluster.Requirement{Key: item.Key("key").Word().V, Not: operator == "NotIn" || operator == "DoesNotExist"}
		for _, value := range item.Key("values").Items() {
			requirement.Values = append(requirement.Values, value.Word().V)
		}
		switch {
		case requirement.Key == "" || !item.Key("operator").Given():
			item.Fail(errors.New("an expression needs a key and an operator"))
		case operator != "" && strings.HasSuffix(operator, "In") != (len(requirement.Values) > 0):
			item.Fail(errors.New("values go with In and NotIn, and not with the other operators"))
		}
		s = append(s, requirement)
	}
	return s
}
