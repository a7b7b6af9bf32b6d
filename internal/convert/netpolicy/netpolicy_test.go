package netpolicy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/policy"
)

func read(t *testing.T, spec string) (*cluster.NetworkPolicy, cluster.Problems) {
	t.Helper()
	roots, problems := document.Parse("f", []byte("metadata: {name: p, namespace: shop}\nspec: "+spec))
	if problems != nil {
		t.Fatal(problems)
	}
	return Read(roots[0])
}

// allowed names the probes that pass, to and from the pod shop/db.
func allowed(p *cluster.NetworkPolicy) string {
	var book policy.Book
	book.SetPolicy(p)
	book.SetNamespace("ops", cluster.Labels{"team": "sre"})
	db := &policy.Pod{Namespace: "shop", Name: "db", Labels: cluster.Labels{"app": "db"}, Ports: []cluster.ContainerPort{{Name: "main", Protocol: cluster.TCP, Number: 80}}}
	web := &policy.Pod{Namespace: "shop", Name: "web", Labels: cluster.Labels{"app": "web"}, Ports: []cluster.ContainerPort{{Name: "main", Protocol: cluster.TCP, Number: 81}}}
	ops := &policy.Pod{Namespace: "ops", Name: "web", Labels: cluster.Labels{"app": "web", "tier": ""}}
	pod, outside := netip.MustParseAddr("10.244.0.9"), netip.MustParseAddr("192.168.1.1")
	var names []string
	for _, probe := range []struct {
		name string
		d    cluster.Direction
		policy.Conn
	}{
		{"web", cluster.Inbound, policy.Conn{Far: pod, FarPod: web, Protocol: cluster.TCP, Port: 80}},
		{"web/udp", cluster.Inbound, policy.Conn{Far: pod, FarPod: web, Protocol: cluster.UDP, Port: 85}},
		{"ops", cluster.Inbound, policy.Conn{Far: pod, FarPod: ops, Protocol: cluster.TCP, Port: 80}},
		{"outside", cluster.Inbound, policy.Conn{Far: outside, Protocol: cluster.TCP, Port: 80}},
		{">web", cluster.Outbound, policy.Conn{Far: pod, FarPod: web, Protocol: cluster.TCP, Port: 81}},
		{">outside", cluster.Outbound, policy.Conn{Far: outside, Protocol: cluster.TCP, Port: 81}},
	} {
		if book.Decide(db, probe.d, probe.Conn).Allowed {
			names = append(names, probe.name)
		}
	}
	if !book.Decide(db, cluster.Inbound, policy.Conn{Far: outside, FarIsOwnNode: true}).Allowed {
		names = append(names, "(not its own node)")
	}
	return strings.Join(names, " ")
}

func TestPoliciesMeanWhatTheAPISays(t *testing.T) {
	for spec, want := range map[string]string{
		"{podSelector: {matchLabels: {app: other}}}": "web web/udp ops outside >web >outside",
		"{podSelector: {}}":                          ">web >outside",
		"{egress: []}":                               ">web >outside",
		"{policyTypes: [Egress], ingress: []}":       "web web/udp ops outside",
		"{egress: [{}]}":                             ">web >outside",
		"{ingress: [{from: [], ports: []}], policyTypes: [Ingress, Egress]}":                                               "web web/udp ops outside",
		"{ingress: [{from: [{podSelector: {}}]}]}":                                                                         "web web/udp >web >outside",
		"{ingress: [{from: [{namespaceSelector: {}}]}]}":                                                                   "web web/udp ops >web >outside",
		"{ingress: [{from: [{namespaceSelector: {matchLabels: {team: sre}}, podSelector: {matchLabels: {tier: ''}}}]}]}":   "ops >web >outside",
		"{ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ops}}}]}]}":                    "ops >web >outside",
		"{ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: team, operator: NotIn, values: [sre]}]}}]}]}":    "web web/udp >web >outside",
		"{ingress: [{from: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: tier, operator: Exists}]}}]}]}": "ops >web >outside",
		"{ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.1.2.3/8]}}]}]}":                                        "outside >web >outside",
		"{ingress: [{from: [{ipBlock: {cidr: '::/0'}}]}]}":                                                                 ">web >outside",
		"{ingress: [{ports: [{protocol: UDP, port: 80, endPort: 90}]}]}":                                                   "web/udp >web >outside",
		"{ingress: [{ports: [{}]}]}": "web ops outside >web >outside",
		"{ingress: [{ports: [{port: main}]}], egress: [{ports: [{port: main}]}]}": "web ops outside >web",
	} {
		if p, problems := read(t, spec); problems != nil || allowed(p) != want {
			t.Errorf("%s\n got %q, %v\nwant %q", spec, allowed(p), problems, want)
		}
	}
}

func TestABadPolicyClosesWhatItSelects(t *testing.T) {
	for spec, want := range map[string]string{
		"{ingress: [{form: [{podSelector: {}}]}]}":                                    ">web >outside",
		"{ingress: [{}, {from: [{}]}]}":                                               ">web >outside",
		"{ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/16]}}]}]}": ">web >outside",
		"{ingress: [{ports: [{port: 70000}]}]}":                                       ">web >outside",
		"{ingress: [{ports: [{port: main, endPort: 90}]}]}":                           ">web >outside",
		"{ingress: {}}":                            ">web >outside",
		"{ingress: [{from: [null]}]}":              ">web >outside",
		"{ingress: [{from: ''}]}":                  ">web >outside",
		"{ingress: [{ports: [null]}]}":             ">web >outside",
		"{ingress: [{ports: [{port: ''}]}]}":       ">web >outside",
		"{egres: [{to: [{podSelector: {}}]}]}":     "",
		"{policyType: [Egress]}":                   "",
		"{ingress: [{}], policyTypes: [Sideways]}": "",
		"{podSelector: {matchExpressions: [{key: app, operator: In}]}, ingress: [{}]}":    ">web >outside",
		"{podSelector: {matchLabels: {app: other}}, ingress: [{ports: [{protocol: x}]}]}": "web web/udp ops outside >web >outside",
	} {
		if p, problems := read(t, spec); len(problems) == 0 || problems[0].Pos.Line != 2 || allowed(p) != want {
			t.Errorf("%s\n got %q, %v\nwant %q, and a problem on line 2", spec, allowed(p), problems, want)
		}
	}
}
