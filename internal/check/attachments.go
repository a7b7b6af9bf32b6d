package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// An attachmentSurvey judges the networks that pods ask Multus for.
type attachmentSurvey struct {
	*survey
	byName map[string]*cluster.FurtherNetwork
	// users has the first workload that asks for each network, and together one that asks for each pair.
	users    map[*cluster.FurtherNetwork]*cluster.Workload
	together map[[2]*cluster.FurtherNetwork]*cluster.Workload
	holders  map[fixedAddress]*cluster.Workload
	taken    rangeIndex[*claim]
	// pinned is set if pods have routes of their own to the cluster's ranges, as ours do.
	pinned bool
}

type fixedAddress struct {
	network string
	addr    netip.Addr
}

func (s *survey) attachments() {
	m := &s.Cluster.Manifests
	asks := func(w *cluster.Workload) bool { return w.Attachments.Pos != cluster.Pos{} }
	if len(m.Networks) == 0 && !slices.ContainsFunc(m.Workloads, asks) {
		return
	}
	a := attachmentSurvey{
		survey: s, byName: map[string]*cluster.FurtherNetwork{}, users: map[*cluster.FurtherNetwork]*cluster.Workload{},
		together: map[[2]*cluster.FurtherNetwork]*cluster.Workload{}, holders: map[fixedAddress]*cluster.Workload{},
	}
	a.pinned = !slices.ContainsFunc(s.pools, func(p *cluster.Pool) bool { return !p.Pods.Dataplane.V.Profile().Ours })
	claims := s.claims()
	for i := range claims {
		a.taken.add(claims[i].V, &claims[i])
	}
	for _, n := range m.Networks {
		a.byName[n.String()] = n
	}
	runs := slices.ContainsFunc(s.pools, func(p *cluster.Pool) bool { return s.Cluster.UnderMultus(&p.Pods) })
	for _, w := range m.Workloads {
		switch {
		case !asks(w):
		case w.HostNetwork:
			s.report(NoEffect, Warning, w.Attachments.Pos, "the networks of %s have no effect: with hostNetwork, no CNI plugin is called", w)
		default:
			if !runs {
				s.report(MultusMissing, Warning, w.Attachments.Pos, "%s silently lacks its further interfaces: no pool has multus alongside", w)
				runs = true // once says it for all
			}
			a.workload(w)
		}
	}
	var earlier rangeIndex[furtherRange]
	for _, n := range m.Networks {
		a.network(n, &earlier)
	}
}

// add is report for things that may share a place, as all in a one-line annotation do. It tells of each.
func (a *attachmentSurvey) add(id ID, severity Severity, pos cluster.Pos, lead, format string, args ...any) {
	const longest = 600
	text, before := fmt.Sprintf(format, args...), len(a.found)
	i := a.report(id, severity, pos, "%s: %s", lead, text)
	if f := &a.found[i]; i < before && len(f.Message) < longest && !strings.Contains(f.Message, text) {
		f.Message += "; " + text
	}
}

func (a *attachmentSurvey) faults(id ID, severity Severity, lead string, faults cluster.Problems) {
	for _, fault := range faults {
		if fault.Remedy != "" {
			fault.Message += " (" + fault.Remedy + ")"
		}
		a.add(id, severity, fault.Pos, lead, "%s", fault.Message)
	}
}

func (a *attachmentSurvey) workload(w *cluster.Workload) {
	stuck := fmt.Sprintf("%s cannot start", w)
	refused := stuck + ", as its networks annotation is not valid"
	a.faults(AnnotationInvalid, Error, refused, w.Attachments.Faults)
	var has []*cluster.FurtherNetwork
	for _, one := range w.Attachments.List {
		a.movedRoute(w, one)
		for _, address := range one.Addresses {
			a.fixed(w, one, address)
		}
		n := a.byName[one.Network]
		if n == nil {
			a.missing(w, one)
			continue
		}
		if a.users[n] == nil {
			a.users[n] = w
		}
		if !slices.Contains(has, n) {
			for _, other := range has {
				a.together[[2]*cluster.FurtherNetwork{n, other}], a.together[[2]*cluster.FurtherNetwork{other, n}] = w, w
			}
			has = append(has, n)
		}
		a.faults(AnnotationInvalid, Error, refused, outside(n, one))
	}
}

// outside finds the addresses in an attachment that our plugin's network lacks. Other plugins may take any.
func outside(n *cluster.FurtherNetwork, one cluster.Attachment) (faults cluster.Problems) {
	asked := slices.Clone(one.Gateways.Items)
	for _, p := range one.Addresses {
		asked = append(asked, cluster.At(p.V.Addr(), p.Pos))
	}
	for _, address := range asked {
		if n.Ours && !slices.ContainsFunc(n.Ranges, func(r cluster.FurtherRange) bool { return r.V.Contains(address.V) }) {
			faults.Addf(address.Pos, "", "%s lies outside the ranges of network %s", address.V, n)
		}
	}
	return faults
}

func (a *attachmentSurvey) missing(w *cluster.Workload, one cluster.Attachment) {
	all := a.Cluster.Manifests.Networks
	if len(all) == 0 {
		a.add(NetworkMissing, Warning, one.Pos, fmt.Sprintf("%s may not start", w), "no file defines network %s, or any other", one.Network)
		return
	}
	_, name, _ := strings.Cut(one.Network, "/")
	var names []string
	for _, n := range all {
		names = append(names, n.String())
	}
	near, found := spelling.Closest(one.Network, names)
	if i := slices.IndexFunc(all, func(n *cluster.FurtherNetwork) bool { return n.Name == name }); i >= 0 {
		near, found = names[i], true
	}
	hint := ""
	if found {
		hint = fmt.Sprintf(" (did you mean %s?)", near)
	}
	a.add(NetworkMissing, Error, one.Pos, fmt.Sprintf("%s cannot start", w), "there is no network %s%s", one.Network, hint)
}

// consequence says what a pod loses with its default route.
func (a *attachmentSurvey) consequence() string {
	switch {
	case !a.pinned:
		return "traffic for other pods, Services and DNS may then leave by the wrong interface"
	case len(stated(a.Cluster.Services.CIDRs)) == 0:
		return "traffic for Services and DNS then leaves by the wrong interface, since services.cidrs is not given"
	}
	return "traffic for anything but pods, Services and their own node then meets neither masquerade nor NetworkPolicy"
}

func (a *attachmentSurvey) movedRoute(w *cluster.Workload, one cluster.Attachment) {
	switch {
	case one.InsteadOfCluster:
		a.report(DefaultRouteMoves, Warning, one.Pos, "%s has network %s in place of the cluster's, so none of its flows is as predicted", w, one.Network)
	case one.Gateways.IsSet():
		a.report(DefaultRouteMoves, Warning, one.Gateways.Pos, "the default route of %s moves to network %s, and the cluster's goes in both families: %s",
			w, one.Network, a.consequence())
	}
}

// fixed judges an address that an annotation asks for.
func (a *attachmentSurvey) fixed(w *cluster.Workload, one cluster.Attachment, address cluster.Value[netip.Prefix]) {
	key := fixedAddress{one.Network, address.V.Addr()}
	if holder := a.holders[key]; holder != nil {
		a.add(AttachmentOverlap, Warning, address.Pos, "two interfaces may get one address", "%s and %s both ask for %s on network %s", holder, w, key.addr, one.Network)
	}
	a.holders[key] = w
	// Where the network has ranges, those are judged.
	if n := a.byName[one.Network]; !one.InsteadOfCluster && (n == nil || len(n.Ranges) == 0) {
		r := cluster.FurtherRange{Value: cluster.At(address.V.Masked(), address.Pos), Pool: []netip.Prefix{prefixes.Single(key.addr)}}
		a.againstCluster(fmt.Sprintf("the address of %s on network %s", w, one.Network), r, false)
	}
}
