package manifest

import (
	"cmp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/multus"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// Namespace reads a Namespace, from a manifest or as the API server sends it.
func Namespace(root *document.Node) (*cluster.Namespace, cluster.Problems) {
	var problems cluster.Problems
	object := field.Root(root, &problems)
	name := nameOf(object, "Namespace", &problems)
	return &cluster.Namespace{Pos: name.Pos, Name: name.V, Labels: netpolicy.Labels(object.Get("metadata.labels"))}, problems
}

// Workload reads a Pod, or a kind that holds the template of one. An object without a kind is a Pod.
func Workload(root *document.Node) (*cluster.Workload, cluster.Problems) {
	var problems cluster.Problems
	object, kind := field.Root(root, &problems), cmp.Or(kindOf(root), "Pod")
	name, pod := nameOf(object, kind, &problems), podOf(object, kind)
	w := &cluster.Workload{
		Pos: name.Pos, Kind: kind, Name: name.V, Namespace: cmp.Or(object.Get("metadata.namespace").Word().V, "default"),
		Labels: netpolicy.Labels(pod.Get("metadata.labels")), Annotations: map[string]cluster.Value[string]{},
		HostNetwork: pod.Get("spec.hostNetwork").Bool().V,
	}
	if !pod.Given() {
		problems.Addf(name.Pos, "if this is a patch, give what kustomize builds from it", "%s %s has no %s", kind, document.Quote(w.Name), pod.Path)
	}
	if kind == "Job" { // the API server adds these
		w.Labels["job-name"], w.Labels["batch.kubernetes.io/job-name"] = w.Name, w.Name
	}
	for _, entry := range pod.Get("metadata.annotations").Entries() {
		w.Annotations[entry.Key] = cluster.At(entry.Value.Text, entry.Pos)
	}
	w.Attachments = multus.Attachments(pod.Get("metadata.annotations"), w.Namespace)
	dns := pod.Get("spec.dnsPolicy").Choice("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None").V
	w.OwnDNS = dns == "Default" || dns == "None" || w.HostNetwork && dns != "ClusterFirstWithHostNet"

	containers := pod.Get("spec.containers").Items()
	for _, c := range pod.Get("spec.initContainers").Items() {
		if c.Key("restartPolicy").Text() == "Always" { // a sidecar
			containers = append(containers, c)
		}
	}
	for _, c := range containers {
		for _, p := range c.Key("ports").Items() {
			port := cluster.ContainerPort{Name: p.Key("name").Word().V, Protocol: netpolicy.Protocol(p.Key("protocol")), Number: netpolicy.PortNumber(p.Key("containerPort"))}
			w.Mapped = w.Mapped || p.Key("hostPort").Int().V != 0
			if port.Number != 0 {
				w.Ports = append(w.Ports, port)
			}
		}
	}
	return w, problems
}

// podOf returns the pod that a workload is, or its template.
func podOf(object field.Field, kind string) field.Field {
	switch kind {
	case "Pod":
		return object
	case "CronJob":
		return object.Get("spec.jobTemplate.spec.template")
	default:
		return object.Get("spec.template")
	}
}

func nameOf(object field.Field, kind string, problems *cluster.Problems) cluster.Value[string] {
	f := object.Get("metadata.name").Or(object.Get("metadata.generateName"))
	if !f.Given() {
		problems.Addf(f.Pos, "give it metadata.name", "a %s has no name", kind)
	}
	name := f.Word()
	name.V = strings.TrimSuffix(name.V, "-")
	return name
}
