package policy_test

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/policy"
)

// The twin works on the API's own shapes, sentence by sentence of its documentation, and shares nothing with the evaluator.
type (
	selector struct {
		MatchLabels      map[string]string `json:"matchLabels,omitempty"`
		MatchExpressions []expression      `json:"matchExpressions,omitempty"`
	}
	expression struct {
		Key      string   `json:"key"`
		Operator string   `json:"operator"`
		Values   []string `json:"values,omitempty"`
	}
	block struct {
		CIDR   netip.Prefix   `json:"cidr"`
		Except []netip.Prefix `json:"except,omitempty"`
	}
	peer struct {
		Pods       *selector `json:"podSelector,omitempty"`
		Namespaces *selector `json:"namespaceSelector,omitempty"`
		Block      *block    `json:"ipBlock,omitempty"`
	}
	port struct {
		Protocol string          `json:"protocol,omitempty"`
		Port     json.RawMessage `json:"port,omitempty"`
		EndPort  uint16          `json:"endPort,omitempty"`
	}
	rule struct {
		From  []peer `json:"from,omitempty"`
		To    []peer `json:"to,omitempty"`
		Ports []port `json:"ports,omitempty"`
	}
	object struct {
		Metadata map[string]string `json:"metadata"`
		Spec     struct {
			Pods    selector `json:"podSelector"`
			Types   []string `json:"policyTypes,omitempty"`
			Ingress []rule   `json:"ingress,omitempty"`
			Egress  []rule   `json:"egress,omitempty"`
		} `json:"spec"`
	}
)

func (s *selector) matches(labels map[string]string) bool {
	for key, want := range s.MatchLabels {
		if got, has := labels[key]; !has || got != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := labels[e.Key]
		listed := has && slices.Contains(e.Values, value)
		if !map[string]bool{"In": listed, "NotIn": !listed, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return true
}

func (p peer) matches(home string, namespaces map[string]cluster.Labels, c policy.Conn) bool {
	switch {
	case p.Block != nil:
		return p.Block.CIDR.Contains(c.Far) && !slices.ContainsFunc(p.Block.Except, func(e netip.Prefix) bool { return e.Contains(c.Far) })
	case c.FarPod == nil, p.Pods != nil && !p.Pods.matches(c.FarPod.Labels):
		return false
	case p.Namespaces == nil:
		return c.FarPod.Namespace == home
	}
	return p.Namespaces.matches(namespaces[c.FarPod.Namespace])
}

func (p port) matches(receiver *policy.Pod, c policy.Conn) bool {
	var number uint16
	var name string
	switch {
	case !strings.EqualFold(p.Protocol, string(c.Protocol)) && (p.Protocol != "" || c.Protocol != cluster.TCP), c.Protocol == "":
		return false
	case p.Port == nil:
		return true
	case json.Unmarshal(p.Port, &name) == nil:
		return receiver != nil && slices.Contains(receiver.Ports, cluster.ContainerPort{Name: name, Protocol: c.Protocol, Number: c.Port})
	}
	return json.Unmarshal(p.Port, &number) == nil && (c.Port == number || number < c.Port && c.Port <= p.EndPort)
}

func twin(objects []object, namespaces map[string]cluster.Labels, pod *policy.Pod, d cluster.Direction, c policy.Conn) bool {
	isolated := false
	for _, o := range objects {
		rules, receiver, applies := o.Spec.Ingress, pod, len(o.Spec.Types) == 0 || slices.Contains(o.Spec.Types, "Ingress")
		if d == cluster.Outbound {
			rules, receiver, applies = o.Spec.Egress, c.FarPod, slices.Contains(o.Spec.Types, "Egress") || len(o.Spec.Types) == 0 && len(o.Spec.Egress) > 0
		}
		if !applies || o.Metadata["namespace"] != pod.Namespace || !o.Spec.Pods.matches(pod.Labels) {
			continue
		}
		isolated = true
		for _, r := range rules {
			peers := slices.Concat(r.From, r.To)
			if (len(peers) == 0 || slices.ContainsFunc(peers, func(p peer) bool { return p.matches(pod.Namespace, namespaces, c) })) &&
				(len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p port) bool { return p.matches(receiver, c) })) {
				return true
			}
		}
	}
	return !isolated
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func some[T any](d dice, most int, draw func() T) (items []T) {
	for range d.IntN(most + 1) {
		items = append(items, draw())
	}
	return items
}

func (d dice) labels() cluster.Labels {
	labels := cluster.Labels{}
	for range d.IntN(3) {
		labels[pick(d, "app", "tier")] = pick(d, "a", "b", "")
	}
	return labels
}

func (d dice) selector() *selector {
	return &selector{pick(d, nil, nil, d.labels()), some(d, 1, func() expression {
		key := pick(d, "app", "tier", "kubernetes.io/metadata.name")
		return pick(d, expression{key, pick(d, "In", "NotIn"), []string{pick(d, "a", "x"), pick(d, "b", "y", "")}}, expression{key, pick(d, "Exists", "DoesNotExist"), nil})
	})}
}

func (d dice) peers() []peer {
	prefix := netip.MustParsePrefix
	return some(d, 2, func() peer {
		return pick(d, peer{Pods: d.selector()}, peer{Namespaces: d.selector()}, peer{Pods: d.selector(), Namespaces: d.selector()},
			peer{Block: pick(d, &block{CIDR: prefix("10.0.0.0/8")}, &block{prefix("0.0.0.0/0"), []netip.Prefix{prefix("10.1.0.0/16")}},
				&block{prefix("fd00::/8"), []netip.Prefix{prefix("fd00:1::/32")}})})
	})
}

func (d dice) ports() []port {
	return some(d, 2, func() port {
		p := pick(d, port{}, port{Port: []byte("80")}, port{Port: []byte("81"), EndPort: 82}, port{Port: []byte(`"web"`)})
		p.Protocol = pick(d, "", "TCP", "UDP", "SCTP")
		return p
	})
}

func (d dice) pod(name string) *policy.Pod {
	return &policy.Pod{Namespace: pick(d, "x", "x", "y"), Name: name, Labels: d.labels(), Ports: some(d, 2, func() cluster.ContainerPort {
		return cluster.ContainerPort{Name: pick(d, "web", "other"), Protocol: pick(d, cluster.TCP, cluster.UDP), Number: pick[uint16](d, 80, 83)}
	})}
}

func TestTheEvaluatorAgreesWithANaiveTwin(t *testing.T) {
	outcomes := map[[2]bool]int{}
	for seed := range uint64(400) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		var book policy.Book
		namespaces := map[string]cluster.Labels{}
		for _, name := range []string{"x", "y"} {
			book.SetNamespace(name, d.labels())
			namespaces[name] = d.labels()
			namespaces[name]["kubernetes.io/metadata.name"] = name
			book.SetNamespace(name, namespaces[name])
		}
		var objects []object
		for range 4 {
			o := object{Metadata: map[string]string{"namespace": pick(d, "x", "x", "y"), "name": pick(d, "p", "q", "r")}}
			o.Spec.Pods, o.Spec.Types = *d.selector(), pick(d, nil, nil, []string{"Ingress"}, []string{"Egress"}, []string{"Ingress", "Egress"})
			o.Spec.Ingress = some(d, 2, func() rule { return rule{From: d.peers(), Ports: d.ports()} })
			o.Spec.Egress = some(d, 2, func() rule { return rule{To: d.peers(), Ports: d.ports()} })
			text, err := json.Marshal(o)
			roots, unparsed := document.Parse("policy", text)
			if err != nil || unparsed != nil {
				t.Fatal(err, unparsed)
			}
			read, problems := netpolicy.Read(roots[0])
			if problems != nil {
				t.Fatalf("%s: %v", text, problems)
			}
			book.SetPolicy(read)
			objects = append(slices.DeleteFunc(objects, func(old object) bool {
				return old.Metadata["namespace"] == read.Namespace && old.Metadata["name"] == read.Name
			}), o)
		}
		for range 50 {
			pod, direction := d.pod("near"), pick(d, cluster.Directions()...)
			c := policy.Conn{
				Far: netip.MustParseAddr(pick(d, "10.1.0.1", "10.2.0.1", "45.0.0.1", "fd00:1::1", "fd00:2::1")), FarPod: pick(d, nil, d.pod("far"), d.pod("far")),
				Protocol: pick(d, cluster.TCP, cluster.TCP, cluster.UDP, cluster.SCTP, ""), Port: 80 + uint16(d.IntN(4)),
			}
			got := book.Decide(pod, direction, c)
			if want := twin(objects, namespaces, pod, direction, c); got.Allowed != want {
				text, _ := json.Marshal(objects)
				t.Fatalf("seed %d: %s of %+v with %+v, %+v: got %t, want %t\n%s", seed, direction, pod, c, c.FarPod, got.Allowed, want, text)
			}
			outcomes[[2]bool{len(got.Isolating) > 0, got.Allowed}]++
		}
	}
	if outcomes[[2]bool{true, true}] < 1000 || outcomes[[2]bool{true, false}] < 1000 {
		t.Errorf("too few connections were judged by a policy: %v", outcomes)
	}
}
