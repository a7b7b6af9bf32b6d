package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// client has what an agent would publish of the capabilities.
func client(name string, c agent.Capabilities, edits ...func(*api.Node)) *api.Node {
	n := &api.Node{
		ID: name + "-0123456789", Name: name, Status: api.NodeStatusReady, Datacenter: "east-1", NodePool: "default",
		Meta: metadata(agent.Report{Capabilities: c}), Attributes: map[string]string{bridgeHairpinAttribute: fmt.Sprint(!c.Hairpin)},
		NodeResources: &api.NodeResources{Networks: []*api.NetworkResource{{Mode: "host"}, {Mode: bridgeMode}, {Mode: ourMode}}},
		Drivers:       map[string]*api.DriverInfo{"exec": {Detected: true, Healthy: true}},
	}
	for _, plugin := range bridgePlugins() {
		n.Attributes[pluginAttribute+plugin] = "v1.9.1"
	}
	for _, edit := range edits {
		edit(n)
	}
	return n
}

func testFleet() *Fleet {
	good := agent.Capabilities{Ready: true, Hairpin: true, Families: cluster.Families(), MTU: 1500}
	return newFleet([]*api.Node{
		client("a", good),
		client("b", agent.Capabilities{Ready: true, JobHairpin: true, Families: []cluster.Family{cluster.IPv4}, MTU: 1500}),
		client("c", agent.Capabilities{}, func(n *api.Node) { n.Attributes[pluginAttribute+"portmap"] = "v0.1.0" }),
		client("d", good, func(n *api.Node) { n.Meta, n.Datacenter = nil, "west" }),
		client("e", good, func(n *api.Node) { n.Status = api.NodeStatusDown }),
	})
}

func TestJudge(t *testing.T) {
	const port = `"DynamicPorts": [{"Label": "http"}]`
	const ours = `"Networks": [{"Mode": "cni/plumbline", ` + port + `}]`
	for name, c := range map[string]struct {
		job, group string
		needs      []agent.Key
		want       string
		sound      bool
	}{
		"a mapped port":    {group: ours, want: "works breaks breaks unknown excluded"},
		"no port":          {group: `"Networks": [{"Mode": "cni/plumbline"}]`, want: "works works breaks unknown excluded"},
		"no needs":         {group: ours, needs: []agent.Key{}, want: "works works breaks unknown excluded"},
		"given needs":      {group: ours, needs: []agent.Key{"masquerade-ipv4"}, want: "breaks breaks breaks unknown excluded"},
		"Nomad's bridge":   {group: `"Networks": [{"Mode": "bridge", ` + port + `}]`, want: "breaks works excluded breaks excluded"},
		"the host":         {group: `"Networks": [{` + port + `}]`, want: "works works works works excluded", sound: true},
		"a missing mode":   {group: `"Networks": [{"Mode": "cni/other"}]`, want: "excluded excluded excluded excluded excluded"},
		"a missing driver": {group: `"Tasks": [{"Driver": "docker"}]`, want: "excluded excluded excluded excluded excluded"},
		"another pool":     {job: `"NodePool": "gpu",`, group: `"Name": "g"`, want: "excluded excluded excluded excluded excluded"},
		"datacenters":      {job: `"Datacenters": ["ea*"],`, group: `"Name": "g"`, want: "works works works excluded excluded", sound: true},
		"nulls":            {job: `"Constraints": [null],`, group: `"Networks": [null], "Tasks": [null], "Services": [null]`, want: "works works works works excluded", sound: true},
		"a task's constraint": {
			group: ours + `, "Tasks": [{"Driver": "exec", "Constraints": [{"LTarget": "${meta.plumbline.hairpin}", "RTarget": "true"}]}]`,
			want:  "works excluded excluded excluded excluded", sound: true,
		},
		"its own hairpin": {
			group: `"Networks": [{"Mode": "cni/plumbline", "CNI": {"Args": {"PLUMBLINE_HAIRPIN": "true"}}, ` + port + `}]`,
			want:  "works works breaks unknown excluded",
		},
		"declining hairpin": {
			group: `"Networks": [{"Mode": "cni/plumbline", "CNI": {"Args": {"PLUMBLINE_HAIRPIN": "false"}}, ` + port + `}]`,
			want:  "breaks works breaks unknown excluded",
		},
		"its own hairpin on the bridge": {
			group: `"Networks": [{"Mode": "bridge", "CNI": {"Args": {"PLUMBLINE_HAIRPIN": "${meta.plumbline.hairpin}"}}, ` + port + `}]`,
			want:  "breaks unknown excluded breaks excluded",
		},
		"an IPv6 service": {
			group: `"Networks": [{"Mode": "cni/plumbline"}], "Services": [{"AddressMode": "alloc_ipv6"}]`,
			want:  "works breaks breaks unknown excluded",
		},
	} {
		t.Run(name, func(t *testing.T) {
			job, err := new(API).ReadJob(t.Context(), "job.json", []byte(`{`+c.job+`"TaskGroups": [{`+c.group+`}]}`), nil)
			if err != nil {
				t.Fatal(err)
			}
			f := testFleet()
			f.Judge(job, c.needs)
			var got []string
			for _, p := range f.Job.Groups[0].Clients {
				if got = append(got, string(p.Verdict)); (p.Verdict == Works) != (len(p.Reasons) == 0) {
					t.Errorf("%+v", p)
				}
			}
			if strings.Join(got, " ") != c.want || f.Job.Sound() != c.sound {
				t.Errorf("sound is %t, with %+v; want %s", f.Job.Sound(), f.Job.Groups[0].Clients, c.want)
			}
		})
	}
}

func TestWhatIsNoJob(t *testing.T) {
	for _, text := range []string{"", " \n", "{", "{}", `{"Job": 3}`, `{"Job": {"TaskGroups": [null]}}`} {
		if _, err := new(API).ReadJob(t.Context(), "job.json", []byte(text), nil); err == nil || !strings.HasPrefix(err.Error(), "job.json: ") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestDifferencesAreAmongLiveClients(t *testing.T) {
	got := map[string][]Share{}
	for _, d := range testFleet().Differences {
		got[d.Setting] = d.Values
	}
	want := []Share{{"false", []string{"b", "c"}}, {"", []string{"d"}}, {"true", []string{"a"}}}
	if diff := cmp.Diff(want, got["meta.plumbline.hairpin"]); diff != "" || got["networks"] != nil {
		t.Errorf("%s\nin %v", diff, got)
	}
}

func TestClientsTextStaysText(t *testing.T) {
	hostile := func(n *api.Node) { n.Name, n.Meta["plumbline.mtu"] = "x\x1b[2J", n.ID+"\nforged row" }
	var out strings.Builder
	newFleet([]*api.Node{client("a", agent.Capabilities{}, hostile), client("b", agent.Capabilities{}, hostile)}).Text(&out)
	if text := out.String(); strings.Contains(text, "\x1b") || strings.Contains(text, "\nforged") || !strings.Contains(text, "/b-012345") {
		t.Error(text)
	}
}
