//go:build e2e && linux

package kubernetes_test

import "slices"

// A policyCase is written from the API's documentation, and owes nothing to the evaluator. The namespaces x, y
// and z have the label ns, and their pods a, b and c the label pod. Each pod's ports are named tcp-80, udp-81 and so on.
type policyCase struct {
	name string
	// specs are those of policies in x.
	specs []string
	// allows need not say that a pod reaches itself, nor that its node reaches it.
	allows func(c cell) bool
}

// only is for a policy that lets nothing into x/a but what fits.
func only(fits func(cell) bool) func(cell) bool {
	return func(c cell) bool { return !c.to.is("x/a") || fits(c) }
}

const selectsA = "podSelector: {matchLabels: {pod: a}}, "

var policyCases = []policyCase{
	{"no policy", nil, func(cell) bool { return true }},
	{
		"an empty selector isolates the namespace, for ingress alone",
		[]string{"podSelector: {}"},
		func(c cell) bool { return c.to.namespace != "x" },
	},
	{
		"a pod selector alone means the policy's namespace",
		[]string{selectsA + "ingress: [{from: [{podSelector: {matchLabels: {pod: b}}}]}]"},
		only(func(c cell) bool { return c.from.is("x/b") }),
	},
	{
		"two selectors in one peer must both match",
		[]string{selectsA + "ingress: [{from: [{namespaceSelector: {matchLabels: {ns: 'y'}}, podSelector: {matchLabels: {pod: c}}}]}]"},
		only(func(c cell) bool { return c.from.is("y/c") }),
	},
	{
		"either of two peers may match",
		[]string{selectsA + "ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: z}}}, {podSelector: {matchLabels: {pod: c}}}]}]"},
		only(func(c cell) bool { return c.from.namespace == "z" || c.from.is("x/c") }),
	},
	{
		"expressions",
		[]string{selectsA + `ingress: [{from: [{
			namespaceSelector: {matchExpressions: [{key: ns, operator: NotIn, values: [x]}, {key: ns, operator: Exists}]},
			podSelector: {matchExpressions: [{key: pod, operator: In, values: [a, b]}, {key: tier, operator: DoesNotExist}]}}]}]`},
		only(func(c cell) bool { return c.from.is("y/a", "y/b", "z/a", "z/b") }),
	},
	{
		"policies add up, a port is TCP unless said, and SCTP is neither",
		[]string{
			selectsA + "ingress: [{ports: [{port: 80}, {protocol: SCTP, port: 81}]}]",
			selectsA + "ingress: [{from: [{namespaceSelector: {}}], ports: [{protocol: UDP}]}]",
		},
		only(func(c cell) bool {
			return c.protocol == "tcp" && c.port == 80 || c.protocol == "udp" && c.from.namespace != ""
		}),
	},
	{
		"a named port, and a range",
		[]string{selectsA + "ingress: [{ports: [{port: tcp-81}, {port: udp-81}, {protocol: UDP, port: 70, endPort: 80}]}]"},
		only(func(c cell) bool { return (c.protocol == "tcp") == (c.port == 81) }),
	},
	{
		"egress rules isolate both ways by default, and may name the receiver's port",
		[]string{selectsA + "egress: [{to: [{namespaceSelector: {matchLabels: {ns: 'y'}}}], ports: [{protocol: UDP, port: udp-80}]}]"},
		func(c cell) bool {
			return !c.to.is("x/a") && (!c.from.is("x/a") || c.to.namespace == "y" && c.protocol == "udp" && c.port == 80)
		},
	},
	{
		"both ends must agree",
		[]string{
			"podSelector: {}, policyTypes: [Egress], egress: [{to: [{podSelector: {}}]}]",
			selectsA + "ingress: [{ports: [{port: 81}]}], egress: [{}], policyTypes: [Ingress]",
		},
		func(c cell) bool {
			return (c.from.namespace != "x" || c.to.namespace == "x") && (!c.to.is("x/a") || c.protocol == "tcp" && c.port == 81)
		},
	},
	{
		"blocks with exceptions, in each family",
		[]string{selectsA + `
			ingress: [{from: [{ipBlock: {cidr: 203.0.113.0/24}}, {ipBlock: {cidr: '2001:db8::/32', except: ['2001:db8:113::10/128']}}]}],
			egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [203.0.113.8/29]}}, {ipBlock: {cidr: '2001:db8:113::/64'}}]}]`},
		func(c cell) bool {
			return (!c.to.is("x/a") || c.from.is("outside") && c.family == 0) && (!c.from.is("x/a") || c.to.is("outside") == (c.family == 1))
		},
	},
}

func (p *party) is(names ...string) bool { return slices.Contains(names, p.name) }
