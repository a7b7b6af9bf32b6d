package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

func filesOf(texts ...string) []input.File {
	var files []input.File
	for i, text := range texts {
		files = append(files, input.File{Name: fmt.Sprint("file", i+1), Data: []byte(text)})
	}
	return files
}

// flowsOf checks the files, and returns each flow with its verdict and source.
func flowsOf(t *testing.T, files []input.File) (*cluster.Cluster, []string) {
	t.Helper()
	c, err := input.Load(files)
	if err != nil {
		t.Fatalf("%v\n%s", err, files[len(files)-1].Data)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	var flows []string
	for _, a := range check.Run(w).Flows {
		flows = append(flows, fmt.Sprint(a.From, " ", a.To, " ", a.Family, ": ", a.Verdict, " ", a.SeenAs))
	}
	return c, flows
}

func imported(t *testing.T, files []input.File) spec.Draft {
	t.Helper()
	d, err := input.Describe(files)
	if err != nil {
		t.Fatal(err)
	}
	draft, err := spec.Write(d, "Title")
	if err != nil {
		t.Fatal(err)
	}
	return draft
}

func TestAnImportGivesTheSameFlows(t *testing.T) {
	cases := map[string][]input.File{
		"short and long masquerade": filesOf("apiVersion: plumbline/v1\npods: {cidrs: 10.244.0.0/16, masquerade: false}",
			"apiVersion: plumbline/v1\npods: {masquerade: {always: 0.0.0.0/0}}\nnetwork: {subnets: {name: a, egress: nat-gateway}}"),
		"unknown ranges": filesOf("apiVersion: plumbline/v1\npods: {cidrs: unknown, families: [ipv6, ipv4]}\nnetwork: {subnets: {name: a, unnumbered: [ipv4, ipv6]}}"),
	}
	for seed := range 40 {
		cases[fmt.Sprint("seed ", seed)] = filesOf(randomspec.Seeded(seed))
	}
	examples, _ := filepath.Glob("../../examples/*.yaml")
	for _, path := range examples {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		cases[filepath.Base(path)] = filesOf(string(text))
	}
	for name, files := range cases {
		t.Run(name, func(t *testing.T) {
			c, want := flowsOf(t, files)
			text := string(imported(t, files).YAML)
			if _, got := flowsOf(t, filesOf(text)); !cmp.Equal(want, got) {
				t.Errorf("the flows differ:\n%s\n%s", cmp.Diff(want, got), text)
			}
			for _, p := range c.StandIns() {
				if strings.Contains(text, p.V.String()) {
					t.Errorf("the stand-in %s is written as if it were real:\n%s", p.V, text)
				}
			}
		})
	}
}

func TestAnImportKeepsTextAsText(t *testing.T) {
	for _, text := range []string{"yes", "null", "1e3", "a: b", "# x", "- x", "*x", "[x]", `"'`, "{{ x }}", "--- x", "unknown"} {
		source := fmt.Sprintf(`{"apiVersion": "plumbline/v1", "name": %q, "nodes": {"name": %[1]q},
			"pods": {"cidrs": "10.244.0.0/16", "options": {%[1]q: %q}, "chain": {"type": %[1]q, "n": 1, "s": "1"}, "template": %[2]q}}`, text, text+"\n  more: x\n")
		files := []input.File{{Name: "a\nname: b\u2028name: c", Data: []byte(source)}}
		want, _ := flowsOf(t, files)
		got, _ := flowsOf(t, filesOf(string(imported(t, files).YAML)))
		texts := func(c *cluster.Cluster) []string {
			return []string{c.Name.V, c.Nodes[0].Name.V, c.Pods.Options[text].V, string(c.Pods.Chain.Items[0].V), string(c.Pods.Template.V)}
		}
		if diff := cmp.Diff(texts(want), texts(got)); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestEveryStarterPassesTheCheck(t *testing.T) {
	for _, orchestrator := range []string{"kubernetes", "nomad"} {
		for _, provider := range []string{"metal", "aws", "gcp"} {
			var starter, out strings.Builder
			Main([]string{"init", "--orchestrator", orchestrator, "--provider", provider}, nil, &starter, &out)
			if code := Main([]string{"check", "-", "--fail-on", "warning"}, strings.NewReader(starter.String()), &out, &out); code != exitFine {
				t.Errorf("%s on %s: exit %d\n%s", orchestrator, provider, code, &out)
			}
		}
	}
}
