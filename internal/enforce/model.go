// Package enforce keeps the kernel's policy table true to a cluster's NetworkPolicies.
//
// A [Source] keeps a [Model] of the cluster. The enforcer compiles package policy's grants for
// the pods that hold leases on this node, and applies each difference as one transaction.
package enforce

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/policy"
)

// A Source is Kubernetes, or files of manifests.
type Source interface {
	// WatchPolicies keeps the model true until ctx ends. It retries by itself.
	WatchPolicies(ctx context.Context, feed Feed)
	// Confirm returns once the model has the namespace's policies as they were when it was called, or later.
	// A pod may otherwise be heard of before a policy that was made ahead of it.
	Confirm(ctx context.Context, namespace string) error
}

// A Feed takes a source's news. Its methods may be called from any goroutine.
type Feed interface {
	// Update makes changes that reach the kernel together.
	Update(change func(*Model))
	// Trouble says why the named part of the model may be out of date, or with nil that it no longer is.
	Trouble(part string, err error)
}

// A Name is that of an object in a namespace.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// A Pod is one on the pod network that has not ended. It is not changed once the model has it.
type Pod struct {
	policy.Pod
	// UID is empty if the source has none.
	UID       string
	Addresses []netip.Addr
	// Created and Leaving tell who has an address that two pods list.
	Created time.Time
	Leaving bool
}

func (p *Pod) name() Name { return Name{p.Namespace, p.Name} }

func (p *Pod) same(q *Pod) bool {
	return p.UID == q.UID && p.Leaving == q.Leaving &&
		slices.Equal(p.Addresses, q.Addresses) && slices.Equal(p.Ports, q.Ports) && maps.Equal(p.Labels, q.Labels)
}

// A Policy is a NetworkPolicy as it was read. One with Problems allows nothing.
type Policy struct {
	*cluster.NetworkPolicy
	Problems cluster.Problems
}

// A Model is the cluster as far as policy needs it, and what has changed since the kernel was told.
type Model struct {
	book       policy.Book
	policies   map[Name]Policy
	namespaces map[string]cluster.Labels
	pods       map[Name]*Pod
	claims     map[netip.Addr][]*Pod
	// Nothing is applied until all three kinds have been listed.
	listed struct{ policies, namespaces, pods bool }

	changed changes
	// onBad is told of each policy that has new problems.
	onBad func(Policy)
	bad   int
}

// changes names what may differ from the kernel.
type changes struct {
	addresses map[netip.Addr]bool
	pods      map[Name]bool
	// policies and labels have namespaces as keys.
	policies, labels map[string]bool
}

func noChanges() changes {
	return changes{map[netip.Addr]bool{}, map[Name]bool{}, map[string]bool{}, map[string]bool{}}
}

func (c changes) any() bool { return len(c.addresses)+len(c.pods)+len(c.policies)+len(c.labels) > 0 }

func newModel(onBad func(Policy)) *Model {
	return &Model{
		policies: map[Name]Policy{}, namespaces: map[string]cluster.Labels{}, pods: map[Name]*Pod{}, claims: map[netip.Addr][]*Pod{},
		changed: noChanges(), onBad: onBad,
	}
}

func (m *Model) complete() bool { return m.listed.policies && m.listed.namespaces && m.listed.pods }

// SetPod adds or changes a pod, or with nil removes it.
func (m *Model) SetPod(name Name, p *Pod) {
	old := m.pods[name]
	if old == p || old != nil && p != nil && old.same(p) {
		return
	}
	m.changed.pods[name] = true
	if old != nil {
		delete(m.pods, name)
		for _, a := range old.Addresses {
			m.changed.addresses[a] = true
			if m.claims[a] = slices.DeleteFunc(m.claims[a], func(q *Pod) bool { return q == old }); len(m.claims[a]) == 0 {
				delete(m.claims, a)
			}
		}
	}
	if p != nil {
		m.pods[name] = p
		for _, a := range p.Addresses {
			m.changed.addresses[a], m.claims[a] = true, append(m.claims[a], p)
		}
	}
}

// SetNamespace gives a namespace's labels, or with nil removes it.
func (m *Model) SetNamespace(name string, labels cluster.Labels) {
	if old, had := m.namespaces[name]; had == (labels != nil) && maps.Equal(old, labels) {
		return
	}
	if m.changed.labels[name], m.namespaces[name] = true, labels; labels == nil {
		delete(m.namespaces, name)
	}
}

// SetPolicy adds or changes a policy, or with the zero one removes it.
func (m *Model) SetPolicy(name Name, p Policy) {
	old := m.policies[name]
	m.changed.policies[name.Namespace] = true
	m.bad += min(len(p.Problems), 1) - min(len(old.Problems), 1)
	if p.NetworkPolicy == nil {
		delete(m.policies, name)
		m.book.RemovePolicy(name.Namespace, name.Name)
		return
	}
	m.policies[name] = p
	m.book.SetPolicy(p.NetworkPolicy)
	if len(p.Problems) > 0 && !slices.EqualFunc(old.Problems, p.Problems, func(a, b cluster.Problem) bool { return a.Message == b.Message }) {
		m.onBad(p)
	}
}

// ReplacePods gives all the pods.
func (m *Model) ReplacePods(all map[Name]*Pod) {
	replace(m.pods, all, m.SetPod)
	m.listed.pods = true
}

// ReplaceNamespaces gives all the namespaces.
func (m *Model) ReplaceNamespaces(all map[string]cluster.Labels) {
	replace(m.namespaces, all, m.SetNamespace)
	m.listed.namespaces = true
}

// ReplacePolicies gives all the policies.
func (m *Model) ReplacePolicies(all map[Name]Policy) {
	replace(m.policies, all, m.SetPolicy)
	m.listed.policies = true
}

func replace[K comparable, V any](have, want map[K]V, set func(K, V)) {
	var none V
	for key := range have {
		if _, stays := want[key]; !stays {
			set(key, none)
		}
	}
	for key, value := range want {
		set(key, value)
	}
}

// claimant is the pod that has the address by the source's word: one that stays, and of those the youngest.
func (m *Model) claimant(a netip.Addr) *Pod {
	if len(m.claims[a]) == 0 {
		return nil
	}
	return slices.MaxFunc(m.claims[a], func(p, q *Pod) int {
		if p.Leaving != q.Leaving {
			return map[bool]int{true: -1, false: 1}[p.Leaving]
		}
		return cmp.Or(p.Created.Compare(q.Created), cmp.Compare(p.Namespace, q.Namespace), cmp.Compare(p.Name, q.Name))
	})
}

// OnPodNetwork reports whether a Pod counts. One that has ended still lists addresses that others may have by now.
func OnPodNetwork(hostNetwork bool, phase string) bool {
	return !hostNetwork && phase != "Succeeded" && phase != "Failed"
}

// AddAddress passes over an invalid address, and one that the pod has.
func (p *Pod) AddAddress(a netip.Addr) {
	if a.IsValid() && !slices.Contains(p.Addresses, a) {
		p.Addresses = append(p.Addresses, a)
	}
}
