package check_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

const policed = `apiVersion: plumbline/v1
network:
  subnets: [{name: a, cidrs: [10.0.1.0/24, "2001:db8:1::/64"], egress: nat-gateway, egress6: egress-only}]
nodes: [{name: x, count: 4}]
pods: {cidrs: [10.244.0.0/16, "fd00:244::/56"], networkPolicy: true}
`

func objectOf(version, kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: %s}\n", version, kind, name, spec)
}

func workloadOf(kind, name, podSpec string) string {
	return objectOf("apps/v1", kind, name, fmt.Sprintf("{template: {metadata: {labels: {app: %s}}, spec: {%s}}}", name, podSpec))
}

func policyOf(app, rules string) string {
	return objectOf("networking.k8s.io/v1", "NetworkPolicy", "of-"+app, fmt.Sprintf("{podSelector: {matchLabels: {app: %s}}, %s}", app, rules))
}

func policedWorld(t *testing.T, more string) *reach.World {
	t.Helper()
	text := policed + workloadOf("Deployment", "a", "") + workloadOf("Deployment", "b", "") + more
	c, err := input.Load([]input.File{{Name: "f", Data: []byte(text)}})
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestWorkloadsFlows(t *testing.T) {
	const spec = "---\napiVersion: plumbline/v1\n"
	const services = spec + "services: {cidrs: [10.96.0.0/16]}\n"
	closed := policyOf("b", "policyTypes: [Ingress, Egress]")
	lone := "---\n{apiVersion: v1, kind: Pod, metadata: {name: lone, labels: {app: b}}}\n"
	for _, tc := range []struct{ name, more, flow, want, reason string }{
		{"a block of some pods", policyOf("b", "ingress: [from: [ipBlock: {cidr: 10.244.3.0/24}]]"), "pod pod:default/b ipv4 80", "partial as pod", "it fails from"},
		{"a block that no node gets", policyOf("b", "ingress: [from: [ipBlock: {cidr: 10.244.9.0/24}]]"), "pod pod:default/b ipv4 80", "dropped", "of-b"},
		{"a block of the other family", policyOf("b", "ingress: [from: [ipBlock: {cidr: 0.0.0.0/0}]]"), "pod pod:default/b ipv6 80", "dropped", "of-b"},
		{"the end of a range", policyOf("b", "ingress: [ports: [{port: 80, endPort: 90}]]"), "pod pod:default/b ipv6 90", "delivered as pod", "allows the ingress"},
		{"past a range", policyOf("b", "ingress: [ports: [{port: 80, endPort: 90}]]"), "pod pod:default/b ipv6 91", "dropped", "TCP port 91"},
		{"any port", policyOf("b", "ingress: [ports: [{port: 1, endPort: 65534}]]"), "pod pod:default/b ipv4 0", "partial as pod", "on arbitrary TCP ports"},
		{"every port", policyOf("b", "ingress: [ports: [{port: 1, endPort: 9}, {port: 10, endPort: 65535}]]"), "pod pod:default/b ipv4 0", "delivered as pod", ""},
		{"a hole in the internet", policyOf("a", "egress: [to: [ipBlock: {cidr: 0.0.0.0/0, except: [8.8.8.8/32]}]]"), "pod:default/a internet ipv4 53", "partial as nat-gateway", "to 8.8.8.8/32"},
		{"replicas are not each other", closed, "pod:default/b pod:default/b ipv4 80", "dropped", ""},
		{"a Pod is itself", closed + lone, "pod:default/lone pod:default/lone ipv4 80", "delivered as pod", ""},
		{"its own mapped port", closed, "pod:default/b self ipv4 80", "delivered as node", "no policy keeps a pod from itself"},
		{"its own node", closed, "pod:default/b node ipv4 80", "dropped", ""},
		{"the pod behind a Service", policyOf("a", "egress: [to: [namespaceSelector: {}]]"), "pod:default/a service ipv4 80", "delivered as pod", ""},
		{"a Service's address", policyOf("a", "egress: [to: [podSelector: {}]]") + services, "pod:default/a 10.96.0.10 ipv4 53", "unknown", "which pod"},
		{"a Service's address, with no rule", closed + services, "pod:default/b 10.96.0.10 ipv4 53", "dropped", "of-b"},
		{"a pod's address", policyOf("a", "egress: [to: [podSelector: {}]]"), "pod:default/a 10.244.1.9 ipv4 80", "unknown", "which pod"},
		{"a pod's address, in no block", policyOf("a", "egress: [to: [ipBlock: {cidr: 8.0.0.0/8}]]"), "pod:default/a 10.244.1.9 ipv4 80", "dropped", "of-a"},
		{"on a bridge", closed + spec + "pods: {link: bridge}\n", "pod:default/b neighbor ipv4 80", "dropped", ""},
		{"one pool enforces", closed + spec + "nodes: [{name: y, pods: {networkPolicy: false}}]\n", "pod pod:default/b ipv4 80", "partial as pod", "to pool x"},
		{"a twin", closed + objectOf("batch/v1", "Job", "b", "{template: {spec: {}}}"), "pod pod:default/job/b ipv4 80", "delivered as pod", ""},
		{"the later policy", closed + policyOf("b", "ingress: [{}]"), "pod pod:default/b ipv4 80", "delivered as pod", ""},
		{"a plain pod", objectOf("networking.k8s.io/v1", "NetworkPolicy", "all", "{podSelector: {}}"), "pod pod ipv4 80", "delivered as pod", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var flow fleet.Flow
			var from, to string
			if _, err := fmt.Sscan(tc.flow, &from, &to, &flow.Family, &flow.Port); err != nil || flow.From.UnmarshalText([]byte(from)) != nil || flow.To.UnmarshalText([]byte(to)) != nil {
				t.Fatalf("%q is no flow", tc.flow)
			}
			w := policedWorld(t, tc.more)
			if err := w.Cluster.CheckFlow(flow.From, flow.To); err != nil {
				t.Fatal(err)
			}
			if a := w.Ask(flow); a.Fate.String() != tc.want || !strings.Contains(a.Reason, tc.reason) {
				t.Errorf("it is %s: %s\nwant %s: %s", a.Fate, a.Reason, tc.want, tc.reason)
			}
		})
	}
}

func TestFindingsAboutPolicies(t *testing.T) {
	const block, mapped = "ingress: [from: [ipBlock: {cidr: 10.244.0.0/16}]]", "containers: [ports: [{containerPort: 80, hostPort: 80}]]"
	const outsiders = "ingress: [from: [ipBlock: {cidr: 203.0.113.0/24}]]"
	dns := func(protocol string) string {
		return policyOf("a", "egress: [{to: [namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}], ports: [{port: 53, protocol: "+protocol+"}]}]")
	}
	service := func(more string) string {
		return objectOf("v1", "Service", "s", "{type: NodePort, selector: {app: b}, "+more+"}")
	}
	for _, tc := range []struct{ name, more, want string }{
		{"DNS over UDP", dns("UDP"), ""},
		{"DNS over TCP alone", dns("TCP"), "policy-blocks-dns"},
		{"a resolver of its own", dns("TCP") + workloadOf("Deployment", "a", "dnsPolicy: None"), ""},
		{"the DNS is closed", "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all, namespace: kube-system}}", "policy-blocks-dns"},
		{"pods keep their addresses", policyOf("b", block), ""},
		{"but not at a mapped port", policyOf("b", block) + workloadOf("DaemonSet", "c", mapped) + policyOf("c", block), "policy-source-masqueraded"},
		{"unless the nodes are let in", workloadOf("DaemonSet", "c", mapped) + policyOf("c", "ingress: [from: [ipBlock: {cidr: 10.244.0.0/16}, ipBlock: {cidr: 10.0.1.0/24}]]"), ""},
		{"a NodePort", policyOf("b", outsiders) + service(""), "policy-source-masqueraded"},
		{"a local NodePort", policyOf("b", outsiders) + service("externalTrafficPolicy: Local"), ""},
		{"one pool does not enforce", policyOf("b", block) + "---\napiVersion: plumbline/v1\nnodes: [{name: y, pods: {networkPolicy: false}}]", "policy-unenforced"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			for _, f := range check.Run(policedWorld(t, tc.more)).Findings {
				got = append(got, string(f.ID))
			}
			if strings.Join(got, " ") != tc.want {
				t.Errorf("the findings are %v, want %q", got, tc.want)
			}
		})
	}
}

// The stand-ins and each flow's connections must not grow with the workloads, their ipBlocks or the pools.
func TestHundredsOfWorkloads(t *testing.T) {
	var more strings.Builder
	for i := range 300 {
		app := fmt.Sprint("w", i)
		more.WriteString(workloadOf("Deployment", app, "") + policyOf(app, fmt.Sprintf("egress: [to: [ipBlock: {cidr: 11.%d.%d.0/24}]]", i/200, i%200)))
	}
	more.WriteString(objectOf("networking.k8s.io/v1", "NetworkPolicy", "all", "{podSelector: {}, policyTypes: [Egress]}"))
	more.WriteString("---\napiVersion: plumbline/v1\nnodes: [{name: p}, {name: q}, {name: r}]")
	w := policedWorld(t, more.String())
	result, trips := check.Run(w), 0
	for _, a := range result.Flows {
		if a.NamesWorkload() {
			trips += len(a.Trips)
		}
	}
	if len(w.Nodes) != 8 || trips != 302 {
		t.Errorf("%d nodes and %d connections, want two for each pool and one for each workload", len(w.Nodes), trips)
	}
	if f := result.Findings; len(f) != 1 || len(f[0].Flows) != 302 || !strings.Contains(f[0].Message, "likewise 299 more") {
		t.Errorf("want one short finding with every workload's flow, got %d", len(f))
	}
}
