package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const aPod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n"

func TestManifestsLeaveTheSpecsDefaults(t *testing.T) {
	for _, c := range []*cluster.Cluster{load(t, aPod, header+pods), load(t, header+pods, aPod), load(t, aPod+"---\n"+header+pods)} {
		if c.Network.Provider.V != cluster.Metal || len(c.Manifests.Workloads) != 1 {
			t.Errorf("the provider is %s, and there are %d workloads", c.Network.Provider.V, len(c.Manifests.Workloads))
		}
	}
	if _, err := Load(files(aPod, header)); err == nil || !strings.Contains(err.Error(), "pods have no addresses") {
		t.Errorf("a spec without a pod range gave %v", err)
	}
}

func TestLists(t *testing.T) {
	typed := `{"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [{"metadata": {"name": "a"}, "spec": {"template": {"spec": {}}}}]}`
	c := load(t, header+pods, typed, "apiVersion: v1\nkind: List\nitems: []\n")
	if w, err := c.Manifests.Workload("default/a"); err != nil || w.Kind != "Deployment" {
		t.Errorf("got %v and %v", w, err)
	}
}

func TestBadWorkloads(t *testing.T) {
	for text, want := range map[string]string{
		"apiVersion: v1\nkind: Pod":                                      "2:1:1: a Pod has no name",
		"apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}":     `2:3:12: Deployment "a" has no spec.template`,
		aPod + "spec: {containers: [{ports: [{containerPort: 70000}]}]}": "2:4:46: spec.containers[0].ports[0].containerPort: expected a port",
	} {
		if _, err := Load(files(header+pods, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFolders(t *testing.T) {
	const awsNode = "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: aws-node}\nspec: {template: {spec: {containers: [{name: aws-node}]}}}\n"
	dir := t.TempDir()
	for name, text := range map[string]string{
		"spec.yaml": header + "expect: [{from: pod, to: node}]", "other.yaml": header + "name: other", "deep/er/a.YML": aPod, "cni.yaml": awsNode,
		".git/x.yaml": "[", "notes.txt": "[", "values.yaml": "replicas: 2", "empty.json": "",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	read, err := ReadAll([]string{dir, filepath.Join(dir, "spec.yaml"), dir}, nil)
	if err != nil {
		t.Fatal(err)
	}
	d, err := Describe(read)
	if err != nil {
		t.Fatal(err)
	}
	if len(d.Expect) != 1 || len(d.Manifests.Workloads) != 1 || d.Name.IsSet() || d.Pods.Dataplane.V != cluster.AmazonVPC {
		t.Errorf("%d expectations, %d workloads, name %q, dataplane %q", len(d.Expect), len(d.Manifests.Workloads), d.Name.V, d.Pods.Dataplane.V)
	}
	if !slices.ContainsFunc(d.Assumptions, func(s string) bool { return strings.HasSuffix(s, "left out: "+filepath.Join(dir, "other.yaml")+".") }) {
		t.Errorf("the spec that was not read is not named: %q", d.Assumptions)
	}
	if _, err := ReadAll([]string{t.TempDir()}, nil); err == nil {
		t.Error("an empty folder was taken")
	}
	if read, err = ReadAll([]string{"../../examples/terraform"}, nil); err == nil {
		_, err = Describe(read)
	}
	if err == nil || !strings.Contains(err.Error(), "name the files") {
		t.Errorf("a folder of plans gives %v", err)
	}
}
