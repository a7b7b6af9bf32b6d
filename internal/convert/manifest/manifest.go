// Package manifest reads the Kubernetes objects that bear on flows: Namespaces, workloads, NetworkPolicies and NetworkAttachmentDefinitions.
package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/multus"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// kinds lists those that are read, by API group. Calico and others have a NetworkPolicy of their own.
var kinds = map[string][]string{
	"":                  {"Namespace", "Pod", "ReplicationController"},
	"apps":              {"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"},
	"batch":             {"Job", "CronJob"},
	"networking.k8s.io": {"NetworkPolicy"},
	"k8s.cni.cncf.io":   {"NetworkAttachmentDefinition"},
	"extensions":        {"Deployment", "DaemonSet", "ReplicaSet", "NetworkPolicy"},
}

func groupOf(root *document.Node) string {
	if group, _, found := strings.Cut(root.TextOf("apiVersion"), "/"); found {
		return strings.ToLower(group)
	}
	return ""
}

// kindOf returns the object's kind if it is one that is read, or else "".
func kindOf(root *document.Node) string {
	for _, kind := range kinds[groupOf(root)] {
		if strings.EqualFold(kind, root.TextOf("kind")) {
			return kind
		}
	}
	return ""
}

// Recognize reports whether the document is an object that [Read] takes.
func Recognize(root *document.Node) bool {
	return root.TextOf("apiVersion") != "" && kindOf(root) != ""
}

// Read reads the objects in order. As with kubectl apply, one takes the place of an earlier one
// of its kind and name. A policy that is wrong is a remark, and closes what it selects.
func Read(roots []*document.Node) (cluster.Description, cluster.Problems) {
	var d cluster.Description
	var problems cluster.Problems
	m, places := &d.Manifests, map[string]int{}
	faults := map[*cluster.NetworkPolicy]cluster.Problems{}
	for _, root := range roots {
		switch kind := kindOf(root); kind {
		case "":
			if in := inlet(root); in != nil {
				m.Inlets = append(m.Inlets, in)
			}
		case "Namespace":
			n, wrong := Namespace(root)
			m.Namespaces, problems = put(m.Namespaces, n, kind+"/"+n.Name, places), append(problems, wrong...)
		case "NetworkPolicy":
			p, wrong := netpolicy.Read(root)
			m.Policies, faults[p] = put(m.Policies, p, kind+"/"+p.String(), places), wrong
		case "NetworkAttachmentDefinition":
			object := field.Root(root, &problems)
			n := multus.Network(object, nameOf(object, kind, &problems))
			m.Networks = put(m.Networks, n, kind+"/"+n.String(), places)
		default:
			w, wrong := Workload(root)
			m.Workloads, problems = put(m.Workloads, w, kind+"/"+w.String(), places), append(problems, wrong...)
		}
	}
	named := map[string]bool{}
	for _, w := range m.Workloads {
		name := w.String()
		w.Twin, named[name] = named[name], true
	}
	for _, p := range m.Policies {
		d.Remarks = append(d.Remarks, invalid(p, faults[p])...)
	}
	return d, problems
}

func put[T any](list []T, object T, key string, places map[string]int) []T {
	if at, seen := places[key]; seen {
		list[at] = object
		return list
	}
	places[key] = len(list)
	return append(list, object)
}

func invalid(p *cluster.NetworkPolicy, faults cluster.Problems) (remarks []cluster.Remark) {
	for _, fault := range faults {
		message := fmt.Sprintf("NetworkPolicy %s is not valid, so it allows nothing to the pods that it selects: %s", p, fault.Message)
		if fault.Remedy != "" {
			message += " (" + fault.Remedy + ")"
		}
		if r := (cluster.Remark{Kind: cluster.PolicyInvalid, Certain: true, Pos: fault.Pos, Message: message}); !slices.Contains(remarks, r) {
			remarks = append(remarks, r)
		}
	}
	return remarks
}
