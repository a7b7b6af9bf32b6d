package formats

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

// masqMap has its data on line 5.
func masqMap(data string) string { return namedMasqMap("ip-masq-agent", data) }

func namedMasqMap(name, data string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata:\n  " + data + "\n"
}

func masqSet(image, args string) string {
	return `{apiVersion: apps/v1, kind: DaemonSet, spec: {template: {spec: {
  containers: [{image: ` + image + `, args: [` + args + `], volumeMounts: [{name: c, mountPath: /etc/config}]}],
  volumes: [{name: c, configMap: {name: ip-masq-agent, items: [{key: config, path: ip-masq-agent}]}}]}}}}`
}

func manyRanges(n int) string {
	var ranges []string
	for i := range n {
		ranges = append(ranges, fmt.Sprintf("172.16.%d.0/25", i))
	}
	return "[" + strings.Join(ranges, ", ") + "]"
}

func TestReadIPMasqAgent(t *testing.T) {
	const gke = office + "pods: {dataplane: gke, addresses: node-blocks, cidrs: 10.4.0.0/14}\n"
	const rfc1918 = "except=[10.0.0.0/8 172.16.0.0/12 192.168.0.0/16];"
	readAll(t, []reading{
		{name: "upstream's defaults", files: list("resyncInterval: 60s"), want: list(rfc1918, "linkLocal=false;", "masq4=true;", "masq6=unknown", "dataplane=other", "!error")},
		{name: "GKE's defaults", files: list(gke, "resyncInterval: 60s"), want: list("100.64.0.0/10")},
		{name: "a list replaces them", files: list(gke, "nonMasqueradeCIDRs: [10.0.0.0/8]"), want: list("pod peer:office ipv4: delivered node")},
		{name: "null empties it", files: list("nonMasqueradeCIDRs:\nmasqLinkLocal: yes"), want: list("except=[] a:1:1", "linkLocal=true", "!config-unread")},
		{name: "JSON in any case", files: list(`{"NONMASQUERADECIDRS": ["fd00::/8"], "MasqLinkLocal": true}`), want: list("except=[fd00::/8] a:1:2", "masq6=true", "linkLocal=true")},
		{name: "a spec keeps its dataplane", files: list(office+"pods: {cidrs: 10.4.0.0/14}", "nonMasqueradeCIDRs: [192.168.0.0/16]"),
			want: list("dataplane=plumbline", "no-return-route b:1:22", "lacks 10.4.0.0/14")},
		{name: "places within a block", files: list(masqMap("config: |\n\n    masqLinkLocal: true\n    nonMasqueradeCIDRs: [10.0.0.0/8]")), want: list("linkLocal=true a:7:5", "except=[10.0.0.0/8] a:8:5")},
		{name: "the place of a quoted file", files: list(masqMap(`config: "\n\nmasqLinkLocal: true"`)), want: list("linkLocal=true a:5:11")},
		{name: "v2 unites", files: list(
			namedMasqMap("x", "ip-masq-agent: '{nonMasqueradeCIDRs: [10.0.0.0/8], masqLinkLocal: true}'"),
			namedMasqMap("y", "ip-masq-agent-reconciled: '{nonMasqueradeCIDRs: [10.0.0.0/8, 1.0.0.0/8], masqLinkLocal: false}'")),
			want: list("except=[10.0.0.0/8 1.0.0.0/8]", "linkLocal=true a:5")},
		{name: "v2 starts empty", files: list(namedMasqMap("x", "ip-masq-agent: 'masqLinkLocal: true'")), want: list("except=[];")},
		{name: "a directory of v2 files", files: list("ip-masq-a>nonMasqueradeCIDRs: [1.0.0.0/8]", "ip-masq-b>nonMasqueradeCIDRs: [2.0.0.0/8]"), want: list("except=[1.0.0.0/8 2.0.0.0/8]")},
		{name: "upstream has one file", files: list("nonMasqueradeCIDRs: [1.0.0.0/8]", "nonMasqueradeCIDRs: [2.0.0.0/8]"), want: list("except=[2.0.0.0/8]")},
		{name: "our own key", files: list("masqueradeCIDRs: [10.9.0.0/16]"), want: list("always=[10.9.0.0/16]", "plumbline masq-agent")},
		{name: "a misspelt key", files: list("nonMasqueradeCIDR: [1.0.0.0/8]\nresyncInterval: 1m"), want: list(rfc1918, "key-ignored a:1:1", `did you mean "nonMasqueradeCIDRs"`)},
		{name: "keys straight in the ConfigMap", files: list(masqMap("nonMasqueradeCIDRs: 1.0.0.0/8")), want: list(rfc1918, "key-ignored a:5:3")},
		{name: "past the limit", files: list("nonMasqueradeCIDRs: " + manyRanges(65)), want: list("config-unread a:1:1", "65 ranges, and the limit is 64", "masq4=unknown")},
		{name: "a raised limit", files: list("cidrLimit: 65\nnonMasqueradeCIDRs: " + manyRanges(65)), want: list("!config-unread")},
		{name: "a quoted switch", files: list(`masqLinkLocal: "true"`), want: list("config-unread a:1:1", "remove the quotes")},
		{name: "the DaemonSet's flags", files: list(masqSet("ip-masq-agent:v2", "--nomasq-all-reserved-ranges, --enable-ipv6"), masqMap("config: ''")), want: list("240.0.0.0/4", "masq6=true")},
		{name: "IPv6 without the flag", files: list(masqSet("ip-masq-agent:v2", ""), masqMap(`config: '{nonMasqueradeCIDRs: ["fd00::/8"]}'`)), want: list("config-unread b:5", "--enable-ipv6")},
		{name: "a ConfigMap that is not mounted", files: list(masqSet("ip-masq-agent:v2", ""), namedMasqMap("ip-masq-typo", "config: 'nonMasqueradeCIDRs: []'")), want: list(rfc1918, "config-unread b:5")},
		{name: "the DaemonSet alone", files: list(masqSet("ip-masq-agent-v2:v0", "")), want: list("masq4=unknown", "not among the files")},
		{name: "an unaligned range", files: list(masqMap("config: |\n    nonMasqueradeCIDRs:\n      - 198.15.5.92/24")), refused: true, want: list("a:7:9", "198.15.5.0/24")},
		{name: "a key twice", files: list("masqLinkLocal: true\nMasqLinkLocal: false"), refused: true, want: list("a:2:1", "given twice")},
	})
}

func TestRenderIPMasqAgent(t *testing.T) {
	const pods = office + "pods:\n  cidrs: 10.244.0.0/16\n  "
	renderAll(t, []rendering{
		{"all is written out", "ip-masq-agent", pods, list("nonMasqueradeCIDRs:\n  - 10.244.0.0/16\ncidrLimit: 64\nmasqLinkLocal: true\n")},
		{"off", "ip-masq-agent", pods + "masquerade: false", list("nonMasqueradeCIDRs:\n  - 0.0.0.0/0\ncidrLimit")},
		{"the limit grows with the list", "ip-masq-agent", pods + "masquerade: {except: " + manyRanges(70) + "}", list("cidrLimit: 71\n", "2.9 or later")},
		{"always towards the pods", "ip-masq-agent", pods + "masquerade: {always: 10.0.0.0/8}", list("refused:", "cannot express masquerade.always")},
	})
}

// The agent's rules, applied to the rendered file, masquerade just what the plan does.
func TestTheRenderedListMasqueradesWhatThePlanDoes(t *testing.T) {
	compared := 0
	for seed := range 150 {
		c, err := input.Load(files(randomspec.Seeded(seed)))
		if err != nil {
			continue
		}
		nodes, err := fleet.New(c, fleet.PodsPerNode)
		if err != nil || len(nodes.Nodes) == 0 {
			continue
		}
		node := nodes.Nodes[0]
		out, err := render("ip-masq-agent", c, node.Pool.Name.V)
		if err != nil {
			holds(t, err.Error(), "ip-masq-agent")
			continue
		}
		file, problems := ipmasq.Parse("out", []byte(out))
		if problems = append(problems, file.Rejections(true)...); len(problems) > 0 {
			t.Fatalf("seed %d: %v", seed, problems)
		}
		want, err := plan.For(c, node.Facts(nil))
		if err != nil {
			continue
		}
		for _, stack := range want.Network.Stacks {
			f := stack.Family
			if stack.EgressOnly {
				continue
			}
			spared := append(file.NonMasqueradeCIDRs.Values(), prefixes.Must("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")...)
			for _, block := range stack.Blocks {
				spared = append(spared, block.Prefix)
			}
			if !cluster.Pick(f, file.MasqLinkLocal, file.MasqLinkLocalIPv6).V {
				spared = append(spared, prefixes.Must("169.254.0.0/16", "fe80::/10")...)
			}
			got := prefixes.Subtract([]netip.Prefix{f.Everything()}, spared)
			if f == cluster.IPv6 && !strings.Contains(out, "--enable-ipv6") {
				got = nil
			}
			if got, want := prefixes.Join(got), prefixes.Join(stack.Destinations(plan.Masquerade)); got != want {
				t.Fatalf("seed %d: the file masquerades %s\nand the plan %s\n%s", seed, got, want, out)
			}
			compared++
		}
	}
	if compared < 100 {
		t.Errorf("only %d lists were compared", compared)
	}
}
