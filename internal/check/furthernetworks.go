package check

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	misrouted = "traffic for some addresses leaves by the wrong interface"
	refusedBy = "the plugin refuses the network"
)

type furtherRange struct {
	cluster.FurtherRange
	network *cluster.FurtherNetwork
}

// network judges a definition, and its ranges against those of the earlier ones.
func (a *attachmentSurvey) network(n *cluster.FurtherNetwork, earlier *rangeIndex[furtherRange]) {
	a.faults(AttachmentInvalid, errorIf(a.users[n] != nil), fmt.Sprintf("no pod can be attached to network %s", n), n.Faults)
	if a.replacesCluster(n) {
		return
	}
	for _, r := range n.Ranges {
		a.againstCluster("network "+n.String(), r, n.Ours)
		for _, other := range earlier.overlapping(r.V) {
			if a.againstOther(furtherRange{r, n}, other) {
				break
			}
		}
	}
	for _, r := range n.Ranges {
		earlier.add(r.V, furtherRange{r, n})
	}
	for _, to := range n.Routes {
		a.route(n, to)
	}
	for _, other := range a.Cluster.Manifests.Networks {
		if other == n || !n.Ours {
			break
		}
		if other.Ours && other.CNIName == n.CNIName && !slices.EqualFunc(n.Ranges, other.Ranges, func(x, y cluster.FurtherRange) bool { return x.V == y.V }) {
			a.add(AttachmentInvalid, Error, n.Pos, refusedBy, "%s and %s have other ranges and one name, %.80q, which is all that a node knows them by", other, n, n.CNIName)
			break
		}
	}
}

// replacesCluster reports whether the network is asked for in place of the cluster's, whose ranges and routes it may then have.
func (a *attachmentSurvey) replacesCluster(n *cluster.FurtherNetwork) bool {
	w := a.users[n]
	return w != nil && slices.ContainsFunc(w.Attachments.List, func(one cluster.Attachment) bool { return one.InsteadOfCluster && one.Network == n.String() })
}

func (c *claim) insideCluster() bool {
	return slices.Contains([]use{forLocalPods, forBlocks, forAliases, forServices}, c.use)
}

// againstCluster judges a range against the spec's. To lie on a subnet or link of the nodes is what a macvlan network is for.
func (a *attachmentSurvey) againstCluster(what string, r cluster.FurtherRange, ours bool) {
	for _, c := range a.taken.overlapping(r.V) {
		severity, lead := Warning, misrouted
		onNodes := c.use == forInterface || c.use == forBridge || c.use == forSubnet && a.holdsNodes(c.V)
		switch {
		case c.insideCluster():
			severity = Error
		case ours && onNodes:
			severity, lead = Error, refusedBy
		case c.use == forSubnet && onNodes && len(prefixes.Subtract([]netip.Prefix{r.V}, r.Pool)) == 0 && !r.V.IsSingleIP():
			lead = "pods may get the addresses of nodes, as nothing narrows the range that is handed out"
		case c.use == forNetwork, c.use == forInterface, c.use == forSubnet && !ours:
			continue
		}
		a.add(AttachmentOverlap, severity, r.Pos, lead, "%s (%s) overlaps %s (%s)", what, r.V, c.what, c.V)
	}
}

// holdsNodes reports whether nodes have interfaces in the subnet with that range.
func (a *attachmentSurvey) holdsNodes(r netip.Prefix) bool {
	subnets := a.Cluster.Network.Subnets
	for i := range subnets {
		if s := &subnets[i]; (a.nodeSubnets[s] || a.nicSubnets[s]) && slices.Contains(s.CIDRs.Values(), r) {
			return true
		}
	}
	return false
}

// againstOther reports whether two networks' ranges, which overlap, do harm.
func (a *attachmentSurvey) againstOther(r, other furtherRange) bool {
	n, m := r.network, other.network
	// One network is often defined once in each namespace.
	same := r.V == other.V && (n.CNIName == m.CNIName || n.Shared && m.Shared)
	apart := n.Segment != "" && m.Segment != "" && n.Segment != m.Segment
	severity := Warning
	var lead string
	switch user := a.together[[2]*cluster.FurtherNetwork{n, m}]; {
	case n.Ours && m.Ours && n.CNIName != m.CNIName:
		severity, lead = Error, refusedBy
	case user != nil && (!same || apart):
		severity, lead = errorIf(r.V == other.V && apart), fmt.Sprintf("in %s, %s", user, misrouted)
	case !same && len(prefixes.Intersect(r.Pool, other.Pool)) > 0:
		lead = "two pods may get one address"
	default:
		return false
	}
	a.add(AttachmentOverlap, severity, r.Pos, lead, "network %s (%s) overlaps network %s (%s)", n, r.V, m, other.V)
	return true
}

func (a *attachmentSurvey) route(n *cluster.FurtherNetwork, to cluster.Value[netip.Prefix]) {
	// Two halves are the usual way to beat a default route without replacing it.
	if to.V.Bits() <= 1 {
		a.report(DefaultRouteMoves, Warning, to.Pos, "network %s takes the default route of every pod that has it: %s", n, a.consequence())
		return
	}
	for _, c := range a.taken.overlapping(to.V) {
		if c.insideCluster() && (!a.pinned || to.V.Bits() >= c.V.Bits()) {
			a.add(AttachmentOverlap, Warning, to.Pos, misrouted, "the route of network %s to %s overlaps %s (%s)", n, to.V, c.what, c.V)
		}
	}
}
