package formats

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

var dataplaneKey = regexp.MustCompile(`dataplane: [a-z-]+`)

func someOptions(r *rand.Rand, choices ...string) string {
	var chosen []string
	for _, choice := range choices {
		if key, values, _ := strings.Cut(choice, ": "); r.IntN(6) == 0 {
			words := strings.Fields(values)
			chosen = append(chosen, key+": "+words[r.IntN(len(words))])
		}
	}
	return spec + "pods: {options: {" + strings.Join(chosen, ", ") + "}}"
}

// Options overrule fields, and each other's preconditions. Whatever is rendered from them
// must give the same flows when it is read back, and a Cilium agent that starts.
func TestOptionsSurviveARoundTrip(t *testing.T) {
	ciliumKeys := list("enable-bpf-masquerade: true false yes", "enable-ipv4-masquerade: true false", "enable-ip-masq-agent: true false",
		"egress-masquerade-interfaces: eth+", "ipv4-native-routing-cidr: 10.0.0.0/8 10.244.0.0/24 192.168.0.0/16", "routing-mode: native tunnel",
		"kube-proxy-replacement: true false", "enable-node-port: true false", "ipam: kubernetes", "mtu: 1300", "cluster-pool-ipv4-mask-size: 26", "debug: true")
	for target, keys := range map[string][]string{
		"cilium": ciliumKeys, "cilium-config": ciliumKeys,
		"aws-node": list("AWS_VPC_K8S_CNI_EXTERNALSNAT: true false on", "AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS: 52.0.0.0/8", "ENABLE_V4_EGRESS: true false", "WARM_IP_TARGET: 2"),
	} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			const wanted, mostSeeds = 12, 2000
			dataplane, rendered := map[bool]string{true: "amazon-vpc", false: "cilium"}[target == "aws-node"], 0
			for seed := 0; rendered < wanted; seed++ {
				if seed == mostSeeds {
					t.Fatalf("only %d of %d specs could be rendered", rendered, seed)
				}
				text := dataplaneKey.ReplaceAllString(randomspec.Seeded(seed), "dataplane: "+dataplane)
				if roundTrip(t, target, text, someOptions(rand.New(rand.NewPCG(uint64(seed), 0)), keys...)) {
					rendered++
				}
			}
		})
	}
}

// roundTrip reports whether the files could be rendered.
func roundTrip(t *testing.T, target string, texts ...string) bool {
	t.Helper()
	before, err := input.Load(files(texts...))
	if err != nil {
		return false
	}
	out, err := render(target, before)
	if problems, ok := errors.AsType[cluster.Problems](err); ok && strings.Contains(problems[0].Message, target) {
		return false
	} else if err != nil {
		t.Fatal(err)
	}
	d, _ := input.Describe(files(texts...))
	// What the target does not hold stays; the pods' settings must all come from the rendered file.
	rest := cluster.Description{Orchestrator: d.Orchestrator, Network: d.Network, Nodes: d.Nodes, Services: d.Services, Expect: d.Expect}
	rest.Network.Provider = before.Network.Provider
	for i := range rest.Nodes {
		rest.Nodes[i].Pods = cluster.Pods{}
	}
	back, err := input.Describe(files(out))
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	back.Network = cluster.Network{}
	after, err := cluster.Resolve(cluster.Merge(rest, back))
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, strings.Join(texts, "\n"), out)
	}
	for i := range after.Nodes {
		if refusals := after.Refusals(&after.Nodes[i]); len(refusals) > 0 {
			t.Fatalf("%v\n%s\n%s", refusals, strings.Join(texts, "\n"), out)
		}
	}
	want, err := judge(before)
	if err != nil {
		return false
	}
	got, err := judge(after)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(flows(want), flows(got)); diff != "" {
		t.Fatalf("-spec +rendered:\n%s\n%s\n%s", diff, strings.Join(texts, "\n"), out)
	}
	return true
}
