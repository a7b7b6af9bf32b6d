package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

const networking = "/apis/networking.k8s.io/v1"

var isName = regexp.MustCompile(`^[a-z0-9][-a-z0-9]*$`)

// Policies is an [enforce.Source] that follows the cluster's NetworkPolicies, Namespaces and Pods.
type Policies struct {
	api *kubeapi.Client

	mu sync.Mutex
	// versions has the resource version of each policy that the model has, by namespace and name.
	versions map[string]map[string]string
}

// NewPolicies contacts nothing.
func NewPolicies(api *kubeapi.Client) *Policies { return &Policies{api: api} }

// WatchPolicies implements [enforce.Source].
func (p *Policies) WatchPolicies(ctx context.Context, feed enforce.Feed) {
	var watches sync.WaitGroup
	defer watches.Wait()
	watches.Go(func() {
		mirror[pod, enforce.Name, *enforce.Pod]{
			path: "/api/v1/pods", read: (*pod).read, set: (*enforce.Model).SetPod, replace: (*enforce.Model).ReplacePods,
		}.run(ctx, p.api, feed)
	})
	watches.Go(func() {
		mirror[namespace, string, cluster.Labels]{
			path: "/api/v1/namespaces", read: (*namespace).read, set: (*enforce.Model).SetNamespace, replace: (*enforce.Model).ReplaceNamespaces,
		}.run(ctx, p.api, feed)
	})
	mirror[networkPolicy, enforce.Name, versioned]{
		path: networking + "/networkpolicies", read: (*networkPolicy).read, set: p.set, replace: p.replace,
	}.run(ctx, p.api, feed)
}

type versioned struct {
	enforce.Policy
	version string
}

func (p *Policies) set(m *enforce.Model, name enforce.Name, v versioned) {
	m.SetPolicy(name, v.Policy)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.note(name, v)
}

func (p *Policies) replace(m *enforce.Model, all map[enforce.Name]versioned) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.versions = map[string]map[string]string{}
	policies := make(map[enforce.Name]enforce.Policy, len(all))
	for name, v := range all {
		policies[name] = v.Policy
		p.note(name, v)
	}
	m.ReplacePolicies(policies)
}

func (p *Policies) note(name enforce.Name, v versioned) {
	if p.versions[name.Namespace] == nil {
		p.versions[name.Namespace] = map[string]string{}
	}
	in := p.versions[name.Namespace]
	if in[name.Name] = v.version; v.NetworkPolicy == nil {
		delete(in, name.Name)
	}
	if len(in) == 0 {
		delete(p.versions, name.Namespace)
	}
}

// Confirm implements [enforce.Source]. It asks the server for the policies' versions, and waits for the watch to bring the same.
func (p *Policies) Confirm(ctx context.Context, namespace string) error {
	if !isName.MatchString(namespace) {
		return fmt.Errorf("%q cannot be the name of a namespace", namespace)
	}
	behind := errors.New("the agent's watch of NetworkPolicies is behind the API server")
	for asked := false; ; asked = true {
		want, err := p.current(ctx, namespace)
		if err != nil && asked && ctx.Err() != nil {
			return behind
		} else if err != nil {
			return err
		}
		for range 50 { // and then ask again, as the watch may have gone past
			p.mu.Lock()
			same := maps.Equal(want, p.versions[namespace])
			p.mu.Unlock()
			if same {
				return nil
			}
			if !agent.Sleep(ctx, 10*time.Millisecond) {
				return behind
			}
		}
	}
}

func (p *Policies) current(ctx context.Context, namespace string) (map[string]string, error) {
	var list struct {
		Metadata struct{ ResourceVersion string }
		Items    []struct{ Metadata identity }
	}
	err := p.api.Do(ctx, kubeapi.Request{
		Path:   networking + "/namespaces/" + namespace + "/networkpolicies",
		Accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
	}, &list)
	if err == nil && list.Metadata.ResourceVersion == "" {
		err = noVersion(p.api, "NetworkPolicies")
	}
	versions := map[string]string{}
	for _, item := range list.Items {
		versions[item.Metadata.Name] = item.Metadata.ResourceVersion
	}
	return versions, err
}

type identity struct{ Namespace, Name, ResourceVersion string }

type networkPolicy struct {
	Metadata identity
	Spec     json.RawMessage
}

func (n *networkPolicy) read() (enforce.Name, versioned) {
	name := enforce.Name{Namespace: n.Metadata.Namespace, Name: n.Metadata.Name}
	documents, problems := document.Parse(name.String(), fmt.Appendf(nil, `{"metadata":{"name":"-"},"spec":%s}`, cmp.Or(string(n.Spec), "{}")))
	// What cannot even be parsed closes its namespace.
	p := &cluster.NetworkPolicy{Rules: map[cluster.Direction][]cluster.PolicyRule{cluster.Inbound: nil, cluster.Outbound: nil}}
	if len(problems) == 0 {
		p, problems = netpolicy.Read(documents[0])
	}
	p.Namespace, p.Name = name.Namespace, name.Name
	for i := range problems {
		problems[i].Pos = cluster.Pos{} // a place in text that the operator never sees
	}
	return name, versioned{enforce.Policy{NetworkPolicy: p, Problems: problems}, n.Metadata.ResourceVersion}
}

type namespace struct {
	Metadata struct {
		Name   string
		Labels cluster.Labels
	}
}

func (n *namespace) read() (string, cluster.Labels) {
	if n.Metadata.Labels == nil {
		return n.Metadata.Name, cluster.Labels{}
	}
	return n.Metadata.Name, n.Metadata.Labels
}

// A pod is the little that we read of a Pod.
type pod struct {
	Metadata struct {
		Namespace, Name, UID string
		CreationTimestamp    time.Time
		DeletionTimestamp    *time.Time
		Labels               cluster.Labels
		Annotations          struct {
			// Mirror is the UID by which the kubelet, and so the runtime, knows a static pod.
			Mirror string `json:"kubernetes.io/config.mirror"`
		}
	}
	Spec struct {
		HostNetwork                bool
		Containers, InitContainers []container
	}
	Status struct {
		Phase  string
		PodIPs []struct{ IP string }
	}
}

type container struct {
	RestartPolicy string
	Ports         []struct {
		Name, Protocol string
		ContainerPort  uint16
	}
}

func (p *pod) read() (enforce.Name, *enforce.Pod) {
	meta := &p.Metadata
	name := enforce.Name{Namespace: meta.Namespace, Name: meta.Name}
	if !enforce.OnPodNetwork(p.Spec.HostNetwork, p.Status.Phase) {
		return name, nil
	}
	out := &enforce.Pod{UID: cmp.Or(meta.Annotations.Mirror, meta.UID), Created: meta.CreationTimestamp, Leaving: meta.DeletionTimestamp != nil}
	out.Namespace, out.Name, out.Labels = meta.Namespace, meta.Name, meta.Labels
	for i, c := range append(p.Spec.Containers, p.Spec.InitContainers...) {
		for _, port := range c.Ports {
			if port.Name != "" && (i < len(p.Spec.Containers) || c.RestartPolicy == "Always") {
				protocol := cluster.Protocol(strings.ToLower(cmp.Or(port.Protocol, "TCP")))
				out.Ports = append(out.Ports, cluster.ContainerPort{Name: port.Name, Protocol: protocol, Number: port.ContainerPort})
			}
		}
	}
	for _, item := range p.Status.PodIPs {
		a, _ := netip.ParseAddr(item.IP) // an invalid one is passed over
		out.AddAddress(a.Unmap().WithZone(""))
	}
	return name, out
}
