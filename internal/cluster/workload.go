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
	// OwnDNS is set if its dnsPolicy sends it to another resolver than the cluster's.
	OwnDNS bool
	// Twin is set if an earlier workload, of another kind, has the same name.
	Twin bool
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
		hint = fmt.Sprintf("the files hold %s and %d more", strings.Join(all[:mostShown], ", "), len(all)-mostShown)
	}
	return nil, fmt.Errorf("there is no workload %q: %s", name, hint)
}
