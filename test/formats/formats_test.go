// Package formats reads and renders the files of Cilium, the VPC CNI, ip-masq-agent, Nomad and CNI runtimes.
package formats

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/cilium"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/nft"
	"github.com/plumbline-cni/plumbline/internal/convert/nomad"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

const spec = "apiVersion: plumbline/v1\n"

// files calls the texts a, b and so on, unless one starts with "NAME>".
func files(texts ...string) []input.File {
	var list []input.File
	for i, text := range texts {
		name := string(rune('a' + i))
		if own, rest, named := strings.Cut(text, ">"); named && !strings.ContainsAny(own, " \n{") {
			name, text = own, rest
		}
		list = append(list, input.File{Name: name, Data: []byte(text)})
	}
	return list
}

func load(tb testing.TB, texts ...string) *cluster.Cluster {
	tb.Helper()
	c, err := input.Load(files(texts...))
	if err != nil {
		tb.Fatalf("%v\n%s", err, strings.Join(texts, "\n---\n"))
	}
	return c
}

func judge(c *cluster.Cluster) (*check.Result, error) {
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		return nil, err
	}
	return check.Run(w), nil
}

func flows(result *check.Result) map[string]string {
	all := map[string]string{}
	for _, a := range result.Flows {
		all[fmt.Sprint(a.From, " ", a.To, " ", a.Family)] = strings.TrimSpace(fmt.Sprint(a.Verdict, " ", a.SeenAs))
	}
	return all
}

func targets() []convert.Target {
	return slices.Concat(awsnode.Targets(), cilium.Targets(), conflist.Targets(), ipmasq.Targets(), nft.Targets(), nomad.Targets())
}

// render writes the named pools, or all.
func render(name string, c *cluster.Cluster, only ...string) (string, error) {
	var pools []*cluster.Pool
	for i := range c.Nodes {
		if len(only) == 0 || slices.Contains(only, c.Nodes[i].Name.V) {
			pools = append(pools, &c.Nodes[i])
		}
	}
	all := targets()
	text, err := all[slices.IndexFunc(all, func(t convert.Target) bool { return t.Name == name })].Render(c, pools)
	return string(text), err
}

// facts lists what was read, a line for each setting, flow, finding and assumption. A written setting ends in its place.
func facts(tb testing.TB, c *cluster.Cluster) string {
	tb.Helper()
	var b strings.Builder
	line := func(key string, v any, src cluster.Source) {
		if src.Unknown {
			v = "unknown"
		}
		if fmt.Fprintf(&b, "%s=%v", key, v); src.Origin == cluster.Written {
			fmt.Fprintf(&b, " %s", src.Pos)
		}
		b.WriteString(";\n")
	}
	line("orchestrator", c.Orchestrator.V, c.Orchestrator.Source)
	for i := range c.Nodes {
		pool, p, m := &c.Nodes[i], &c.Nodes[i].Pods, &c.Nodes[i].Pods.Masquerade
		in := pool.Name.V + "."
		line(in+"dataplane", p.Dataplane.V, p.Dataplane.Source)
		line(in+"addresses", p.Addresses.V, p.Addresses.Source)
		line(in+"cidrs", p.CIDRs.Values(), p.CIDRs.Source)
		line(in+"families", p.Families.Values(), p.Families.Source)
		line(in+"block", p.BlockSize.IPv4.V, p.BlockSize.IPv4.Source)
		line(in+"routing", p.Routing.IPv4.V, p.Routing.IPv4.Source)
		line(in+"tunnel", p.Tunnel.V, p.Tunnel.Source)
		line(in+"link", p.Link.V, p.Link.Source)
		line(in+"mtu", p.MTU.V, p.MTU.Source)
		line(in+"hairpin", p.Hairpin.V, p.Hairpin.Source)
		line(in+"policy", p.NetworkPolicy.V, p.NetworkPolicy.Source)
		line(in+"prefixes", pool.PrefixDelegation.V, pool.PrefixDelegation.Source)
		line(in+"alongside", p.Alongside.Values(), p.Alongside.Source)
		line(in+"masq4", m.IPv4.V, m.IPv4.Source)
		line(in+"masq6", m.IPv6.V, m.IPv6.Source)
		line(in+"except", m.Except.Values(), m.Except.Source)
		line(in+"always", m.Always.Values(), m.Always.Source)
		line(in+"linkLocal", m.LinkLocal.V, m.LinkLocal.Source)
		for _, key := range slices.Sorted(maps.Keys(p.Options)) {
			line(in+key, p.Options[key].V, p.Options[key].Source)
		}
	}
	result, err := judge(c)
	if err != nil {
		tb.Fatal(err)
	}
	for flow, fate := range flows(result) {
		fmt.Fprintf(&b, "%s: %s;\n", flow, fate)
	}
	for _, f := range result.Findings {
		fmt.Fprintf(&b, "%s %s %s: %s\n", f.Severity, f.ID, f.Position, f.Message)
	}
	return b.String() + strings.Join(result.Assumptions, "\n")
}

// holds wants each of the parts in text, or not in it if the part starts with "!".
func holds(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	failed := false
	for _, part := range parts {
		if bare, absent := strings.CutPrefix(part, "!"); strings.Contains(text, bare) == absent {
			tb.Errorf("want %q", part)
			failed = true
		}
	}
	if failed {
		tb.Logf("got:\n%s", text)
	}
}

// A reading is files, and parts of their [facts]. If refused is set, the parts are of the error.
type reading struct {
	name        string
	files, want []string
	refused     bool
}

func readAll(t *testing.T, cases []reading) {
	for _, r := range cases {
		t.Run(r.name, func(t *testing.T) {
			if !r.refused {
				holds(t, facts(t, load(t, r.files...)), r.want...)
				return
			}
			_, err := input.Load(files(r.files...))
			holds(t, fmt.Sprint(err), r.want...)
		})
	}
}

func list(items ...string) []string { return items }
