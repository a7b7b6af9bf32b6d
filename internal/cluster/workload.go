package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// Manifests are the Kubernetes objects among the files that bear on flows. Each is there once.
type Manifests struct {
	Namespaces []*Namespace
	Workloads  []*Workload
	Policies   []*NetworkPolicy
	Networks   []*FurtherNetwork
	Inlets     []*Inlet
}

// A Namespace is one that has a manifest.
type Namespace struct {
	Pos    Pos
	Name   string
	Labels Labels
}

// A Workload is a Pod, or all the pods of a Deployment or the like.
type Workload struct {
	Pos             Pos // of its name
	Kind            string
	Namespace, Name string
	// Labels and Annotations are those of the pods. An annotation's Pos is that of its key.
	Labels      Labels
	Annotations map[string]Value[string]
	Attachments Attachments
	Ports       []ContainerPort
	HostNetwork bool
	// Mapped is set if any of its ports has a hostPort.
	Mapped bool
	// OwnDNS is set if its dnsPolicy sends it to another resolver than the cluster's.
	OwnDNS bool
	// Twin is set if an earlier workload, of another kind, has the same name.
	Twin bool
}

// An Inlet is a Service of type NodePort or LoadBalancer whose nodes masquerade what they pass on to its pods.
type Inlet struct {
	Pos             Pos
	Namespace, Name string
	Selector        Labels
}

// String is NAMESPACE/NAME, or NAMESPACE/KIND/NAME for a twin.
func (w *Workload) String() string {
	if w.Twin {
		return w.longName()
	}
	return w.Namespace + "/" + w.Name
}

func (w *Workload) longName() string {
	return w.Namespace + "/" + strings.ToLower(w.Kind) + "/" + w.Name
}

// Party returns the workload as the end of a flow.
func (w *Workload) Party() Party { return Party{Kind: WorkloadParty, Name: w.String()} }

// Workload returns the workload called NAMESPACE/NAME or NAMESPACE/KIND/NAME.
func (m *Manifests) Workload(name string) (*Workload, error) {
	namespace, rest, _ := strings.Cut(name, "/")
	kind, short, hasKind := strings.Cut(rest, "/")
	if i := slices.IndexFunc(m.Workloads, func(w *Workload) bool {
		return w.Namespace == namespace && (w.Name == rest || hasKind && w.Name == short && strings.EqualFold(w.Kind, kind))
	}); i >= 0 {
		return m.Workloads[i], nil
	}
	if len(m.Workloads) == 0 {
		return nil, fmt.Errorf("there is no workload %q, as no file holds one: give its manifest too, or use pod or pod@POOL", name)
	}
	const mostShown = 12
	all := names(m.Workloads, (*Workload).String)
	hint := spelling.Hint(name, all)
	if near, found := spelling.Closest(name, all); len(all) > mostShown && found {
		hint = fmt.Sprintf("did you mean %q?", near)
	} else if len(all) > mostShown {
		hint = "the files hold " + spelling.Abridge(all, mostShown)
	}
	return nil, fmt.Errorf("there is no workload %q: %s", name, hint)
}

// Named returns the workload that a party names, or nil.
func (m *Manifests) Named(p Party) *Workload {
	if p.Kind != WorkloadParty {
		return nil
	}
	w, _ := m.Workload(p.Name) // CheckFlow tells of one that is missing
	return w
}

// Role returns what the network takes a party for: a workload is pods, or in the host's network nodes.
func (m *Manifests) Role(p Party) Party {
	switch w := m.Named(p); {
	case p.Kind != WorkloadParty:
		return p
	case w != nil && w.HostNetwork:
		return Party{Kind: NodeParty}
	default:
		return Party{Kind: PodParty}
	}
}

// DNS returns the workload behind the cluster's DNS Service, and whether it has a manifest. If not, it is CoreDNS as kubeadm installs it.
func (m *Manifests) DNS() (w *Workload, given bool) {
	const namespace, label, value = "kube-system", "k8s-app", "kube-dns"
	if i := slices.IndexFunc(m.Workloads, func(w *Workload) bool { return w.Namespace == namespace && w.Labels[label] == value && !w.HostNetwork }); i >= 0 {
		return m.Workloads[i], true
	}
	return &Workload{
		Kind: "Deployment", Namespace: namespace, Name: "coredns", Labels: Labels{label: value}, OwnDNS: true,
		Ports: []ContainerPort{{"dns", UDP, 53}, {"dns-tcp", TCP, 53}},
	}, false
}

func (m *Manifests) check(p Party) (err error) {
	if p.Kind == WorkloadParty {
		_, err = m.Workload(p.Name)
	}
	return err
}

// CheckWorkloads returns the expectations that name a workload which no file holds. [Resolve] lets
// those pass, so that a node can be set up from the same spec without the manifests.
func (c *Cluster) CheckWorkloads() error {
	var problems Problems
	for _, e := range c.Expect {
		for _, end := range []Value[Party]{e.From, e.To} {
			if err := c.Manifests.check(end.V); err != nil {
				problems.Addf(end.Pos, "", "%v", err)
			}
		}
	}
	return problems.Err()
}
