package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// nameLabel is on every namespace, whether or not its manifest says so.
const nameLabel = "kubernetes.io/metadata.name"

// A Group is the pods that a peer's selectors name.
type Group struct {
	// Key is the same for groups that are written alike, so that they can share one set of addresses.
	Key              string
	namespaces, pods cluster.Selector
}

func groupOf(p *cluster.NetworkPolicy, peer cluster.PolicyPeer) *Group {
	g := &Group{namespaces: cluster.Selector{{Key: nameLabel, Values: []string{p.Namespace}}}, pods: peer.Pods}
	if peer.Namespaces != nil {
		g.namespaces = *peer.Namespaces
	}
	g.Key = keyOf(g.namespaces) + ";" + keyOf(g.pods)
	return g
}

func keyOf(s cluster.Selector) string {
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = fmt.Sprintf("%q %t %q", r.Key, r.Not, slices.Sorted(slices.Values(r.Values)))
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}

// Holds reports whether the pod is one of the group.
func (b *Book) Holds(g *Group, pod *Pod) bool {
	return g.Spans(pod.Namespace, b.namespaces[pod.Namespace]) && g.Picks(pod)
}

// Spans reports whether pods of the namespace, which has these labels, can be in the group.
func (g *Group) Spans(namespace string, labels cluster.Labels) bool {
	for _, r := range g.namespaces {
		value, has := namespace, true
		if r.Key != nameLabel {
			value, has = labels[r.Key]
		}
		if !meets(r, value, has) {
			return false
		}
	}
	return true
}

// Picks reports whether a pod of a namespace that the group spans is one of it.
func (g *Group) Picks(pod *Pod) bool { return matches(g.pods, pod.Labels) }

func matches(s cluster.Selector, labels cluster.Labels) bool {
	return !slices.ContainsFunc(s, func(r cluster.Requirement) bool {
		value, has := labels[r.Key]
		return !meets(r, value, has)
	})
}

func meets(r cluster.Requirement, value string, has bool) bool {
	return (has && (len(r.Values) == 0 || slices.Contains(r.Values, value))) != r.Not
}
