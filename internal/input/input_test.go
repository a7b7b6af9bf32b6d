package input

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const (
	header = "apiVersion: plumbline/v1\n"
	pods   = "pods: {cidrs: 10.244.0.0/16}\n"

	kopsCluster = `{"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Cluster", "metadata": {"name": "c"}, "spec": {
  "cloudProvider": "aws", "networking": {"cilium": {"ipam": "eni"}},
  "subnets": [{"name": "a", "type": "Private", "cidr": "172.20.0.0/20", "id": "subnet-1"}]}}`
	kopsGroup = `{"apiVersion": "kops.k8s.io/v1alpha2", "kind": "InstanceGroup", "metadata": {"name": "web"}, "spec": {"maxSize": 7}}`
)

// files names its texts 1, 2 and so on.
func files(texts ...string) []File {
	var out []File
	for i, text := range texts {
		out = append(out, File{Name: fmt.Sprint(i + 1), Data: []byte(text)})
	}
	return out
}

func load(t *testing.T, texts ...string) *cluster.Cluster {
	t.Helper()
	c, err := Load(files(texts...))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestMerge(t *testing.T) {
	first := header + `network:
  subnets: [{name: a, cidrs: 10.0.0.0/24, egress: none}]
nodes: [{name: web, maxPods: 5, pods: {mtu: 1300}}, {name: db}]
pods: {cidrs: [10.244.0.0/16, 10.245.0.0/16], hairpin: false, masquerade: {except: 10.0.0.0/8}, options: {a: 1, b: 1}}
expect: {from: pod, to: internet}
`
	second := header + `network:
  subnets: [{name: b, cidrs: 10.0.1.0/24}, {name: a, egress: nat-gateway}]
nodes: {maxPods: 9}
pods: {cidrs: 10.246.0.0/16, hairpin: ~, masquerade: true, options: {b: 2}}
expect: {from: pod, to: node}
`
	for _, c := range []*cluster.Cluster{load(t, first, second), load(t, first+"---\n"+second)} {
		a, web, db := c.Subnet("a"), c.Nodes[0], c.Nodes[1]
		for _, tc := range []struct {
			rule string
			got  []any
			want string
		}{
			{"named things merge", []any{len(c.Network.Subnets), a.CIDRs.Values(), a.Egress.V}, "[2 [10.0.0.0/24] nat-gateway]"},
			{"plain lists are replaced", []any{web.Pods.CIDRs.Values()}, "[[10.246.0.0/16]]"},
			{"null changes nothing", []any{web.Pods.Hairpin.V}, "[false]"},
			{"a scalar replaces a mapping", []any{web.Pods.Masquerade.Except.Values()}, "[[]]"},
			{"options merge", []any{web.Pods.Options["a"].V, web.Pods.Options["b"].V}, "[1 2]"},
			{"no name means every pool", []any{len(c.Nodes), web.MaxPods.V, db.MaxPods.V}, "[2 9 9]"},
			{"a pool keeps its own", []any{web.Pods.MTU.V, db.Pods.MTU.V}, "[1300 0]"},
			{"expectations append", []any{c.Expect[0].To.V, c.Expect[1].To.V}, "[internet node]"},
		} {
			if got := fmt.Sprint(tc.got); got != tc.want {
				t.Errorf("%s: got %s, want %s", tc.rule, got, tc.want)
			}
		}
	}
	if got := load(t, first, second).Subnet("a"); got.CIDRs.Pos.String() != "1:3:23" || got.Egress.Pos.String() != "2:3:54" {
		t.Errorf("got positions %s and %s, want each in its own file", got.CIDRs.Pos, got.Egress.Pos)
	}
}

func TestManifestInAnyArrangement(t *testing.T) {
	beside := header + "network: {subnets: {name: a, egress: nat-gateway}}\nnodes: {metadataHopLimit: 2}\n"
	for name, texts := range map[string][]string{
		"one file":      {kopsCluster + "\n---\n" + kopsGroup, beside},
		"group first":   {kopsGroup, kopsCluster, beside},
		"group last":    {kopsCluster, beside, kopsGroup},
		"JSON array":    {"[" + kopsCluster + "," + kopsGroup + "]", beside},
		"List":          {`{"apiVersion": "v1", "kind": "List", "items": [` + kopsGroup + "," + kopsCluster + "]}", beside},
		"with the spec": {kopsCluster + "\n---\n" + kopsGroup + "\n---\n" + beside},
		"with a key":    {kopsCluster, kopsGroup, "apiVersion: kops.k8s.io/v1alpha2\nkind: SSHCredential", beside},
	} {
		t.Run(name, func(t *testing.T) {
			c := load(t, texts...)
			web := c.Nodes[0]
			got := fmt.Sprint([]any{len(c.Nodes), web.Name.V, web.Count.V, web.MetadataHopLimit.V, web.Pods.Addresses.V, c.Subnet("a").Egress.V})
			if want := "[1 web 7 2 aws-eni nat-gateway]"; got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestProblems(t *testing.T) {
	for _, tc := range []struct {
		name  string
		texts []string
		want  []string // the start of each problem
	}{
		{"no files", nil, []string{"no file is given"}},
		{"empty", []string{"# nothing\n---\n"}, []string{"1: the file is empty\n\t" + formats()}},
		{"prose", []string{"hello"}, []string{"1:1:1: this document is not in a known format\n\t" + formats()}},
		{"foreign kind", []string{"apiVersion: v1\nkind: Service"}, []string{`1:1:1: kind "Service" of "v1" is not in a known format`}},
		{"manifests alone", []string{"apiVersion: v1\nkind: Pod\nmetadata: {name: a}"}, []string{"1:1:1: Kubernetes manifests tell nothing of the network"}},
		{"several files", []string{header + pods + "nam: x", "a: [", pods}, []string{"1:3:1: unknown key", "2:2:1: invalid YAML", "3:1:1: apiVersion is missing"}},
		{"meaning alone", []string{header}, []string{"1:1:1: pods have no addresses"}},
		{
			"form and meaning",
			[]string{header + "pods: {cidrs: 10.244.0.1/16, mtu: 5}\nnodes: [{name: a, subnets: nowhere}]"},
			[]string{"1:2:15: pods.cidrs:", "1:2:30: the pods' MTU cannot be 5", `1:3:28: there is no subnet "nowhere"`},
		},
		{"misspelt is not missing", []string{header + "pods: {cidr: 10.244.0.0/16}"}, []string{"1:2:8: unknown key"}},
		{"unreadable is not missing", []string{header + pods + "network:\n peers:\n - name: p\n   cidrs: x"}, []string{"1:6:11: network.peers[0].cidrs:"}},
		{"lost name", []string{header + pods + "network: {subnets: {nme: a}}\nnodes: {subnets: a}"}, []string{"1:3:21: unknown key"}},
		{"name in a broken file", []string{"a: [", header + pods + "nodes: {subnets: a}"}, []string{"1:2:1: invalid YAML"}},
		{"Cluster in a broken file", []string{"a: [", kopsGroup}, []string{"1:2:1: invalid YAML"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := Load(files(tc.texts...))
			problems, _ := errors.AsType[cluster.Problems](err)
			if c != nil || len(problems) != len(tc.want) {
				t.Fatalf("got %v, want %q", err, tc.want)
			}
			for i, want := range tc.want {
				if !strings.HasPrefix(problems[i].Error(), want) {
					t.Errorf("got %q, want %q", problems[i].Error(), want)
				}
			}
		})
	}
}

func TestManyProblemsAreCounted(t *testing.T) {
	_, err := Describe(files(header + "expect:\n" + strings.Repeat("- x\n", 130)))
	problems, _ := errors.AsType[cluster.Problems](err)
	if want := "1:103:3: 30 more problems from here on are not shown"; len(problems) != 101 || problems[100].Error() != want {
		t.Errorf("got %d problems, want 101 that end in %q:\n%v", len(problems), want, err)
	}
}

func TestDescribeLeavesDefaultsOut(t *testing.T) {
	d, err := Describe(files(header + "name: shop"))
	if err != nil || d.Name.V != "shop" || d.Pods.Dataplane.IsSet() {
		t.Errorf("got name %q, dataplane %q and %v", d.Name.V, d.Pods.Dataplane.V, err)
	}
}

// endless is an input that only a limit can end.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestRead(t *testing.T) {
	dir := t.TempDir()
	path, missing := filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.yaml")
	if err := os.WriteFile(path, []byte("file"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := Read([]string{"-", path}, strings.NewReader("piped"))
	if want := []File{{Name: StdinName, Data: []byte("piped")}, {Name: path, Data: []byte("file")}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}

	_, err = Read([]string{dir, path, missing, "-", "-", ""}, endless{})
	for _, want := range []string{
		dir + ": this is a directory", missing + ": no such file", "a file's name is empty",
		"<stdin>: the file is larger than the limit of 256 MB", "<stdin>: standard input cannot be read twice",
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		header + pods,
		header + `network: {provider: aws, endpoints: sts, subnets: [{name: a, zone: x, cidrs: [10.0.0.0/24, "fd00::/64"], egress: "peer:p"}], peers: {name: p, cidrs: 192.168.0.0/16}}
nodes: [{name: n, podSubnets: a, instanceType: m5.large, interfaces: {name: eth1, subnet: a}, nodeIP: eth1}]
pods: {dataplane: cilium, addresses: aws-eni, blockSize: {ipv4: 26}, masquerade: {except: 10.0.0.0/8}, options: {mtu: 1400}}
expect: {from: pod@n, to: "peer:p", port: 80}`,
		kopsCluster + "\n---\n" + kopsGroup,
		"apiVersion: kops.k8s.io/v1alpha3\nkind: Cluster\nspec: {cloudProvider: {gce: {}}, networking: {gcp: {}, nonMasqueradeCIDR: 10.0.0.0/8, subnets: [{name: a, type: Private}]}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Load([]File{{Name: "f", Data: data}})
		problems, _ := errors.AsType[cluster.Problems](err)
		if (c == nil) == (len(problems) == 0) {
			t.Fatalf("got cluster %v and error %v, want one of them", c, err)
		}
		for _, p := range problems {
			if p.Pos.File != "f" || strings.ContainsRune(p.Error(), '\x1b') {
				t.Errorf("problem %q has no place, or would drive a terminal", p.Error())
			}
		}
	})
}
