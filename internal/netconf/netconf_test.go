package netconf

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const awkwardDir = `/var/"lib"\plumbline`

func file(tb testing.TB, template string, chain ...cluster.Plugin) (File, error) {
	tb.Helper()
	at := cluster.Source{Pos: cluster.Pos{File: "spec.yaml", Line: 4, Column: 3}, Origin: cluster.Written}
	pods := cluster.Pods{CIDRs: cluster.ListOf(at, netip.MustParsePrefix("10.88.0.0/24"))}
	node, err := plan.Standalone(plan.NetworkName, pods, 1400)
	if err != nil {
		tb.Fatal(err)
	}
	pods.Template, pods.Chain = cluster.At(cluster.Template(template), at.Pos), cluster.ListOf(at, chain...)
	return For(&pods, &node.Network, awkwardDir)
}

func around(plugins string) string {
	return `{"cniVersion": "1.0.0", "name": "{{.Name}}", "plugins": [` + plugins + `]}`
}

func TestATemplateGetsTheNodesValues(t *testing.T) {
	f, err := file(t, around(`{"type": "first"}, {{.Plugin}}, {"type": "echo", "args": ["{{.StateDir}}", "{{.Link}}", {{.MTU}}, {{.Hairpin}},
		"{{.IPv4.Subnet}}", "{{.IPv4.Gateway}}", {{.IPv4.Masquerade}}, {{json .Subnets}}{{with .IPv6}}, "{{.Subnet}}"{{end}}]}`), `{"type": "last"}`)
	if err != nil {
		t.Fatal(err)
	}
	var list struct{ Plugins []struct{ Args []any } }
	if err := json.Unmarshal(f.Data, &list); err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(list.Plugins[2].Args)
	if want := `["/var/\"lib\"\\plumbline","routed",1400,true,"10.88.0.0/24","10.88.0.1",true,["10.88.0.0/24"]]`; string(got) != want {
		t.Errorf("the values are %s, want %s", got, want)
	}
	if !slices.Equal(f.Types, []string{"first", PluginName, "echo", "last"}) || !PointsAt(f.Data, awkwardDir) || PointsAt(f.Data, "/var") {
		t.Errorf("the file is %s", f.Data)
	}
}

func TestWhatARuntimeWouldChokeOnIsRefused(t *testing.T) {
	for template, words := range map[string]string{
		"absent.tmpl":                            "cannot read",
		"/":                                      "is not a file",
		"{{.Name":                                "line 1: unclosed action",
		around(`{{.Plugn}}`):                     ".Plugin, .MTU",
		around(`"{{.IPv6.Subnet}}"`):             "pods lack this family",
		"{{range 99999}}{{$}}{{end}}":            "more than 1 MB",
		around("\n{{.Plugin}},"):                 "line 2, once filled, is not JSON",
		"[{}]":                                   "not a JSON object",
		"{{if false}}{{end}}":                    "not JSON",
		around(""):                               "0 entries",
		around(`{{.Plugin}},{{.Plugin}}`):        "2 entries",
		around(`{{.Plugin}}, null`):              "plugin 2",
		around(`{{.Plugin}}, {"type": "../sh"}`): "without a directory",
		around(`{{.Plugin}}, {"type": "x", "capabilities": ["ips"]}`):            `"capabilities" cannot be`,
		around(`{"type": "plumbline-cni", "managed": true}`):                     "does not point at the plan",
		around(`{"type": "plumbline-cni", "mtu": 1}`):                            "belong in the spec",
		around(`{"type": "plumbline-cni", "capabilities": {"bandwidth": true}}`): `lacks the capability "bandwidth"`,
		`{"cniVersion": "1.0.0", "name": "Apps"}`:                                "lower-case",
		`{"cniVersion": "0.2.0", "name": "apps"}`:                                `version "0.2.0"`,
		`{"name": "apps", "name": "more"}`:                                       `"name" twice`,
		`{"disableCheck": "maybe"}`:                                              `"disableCheck" cannot be`,
	} {
		if _, err := file(t, template); err == nil || !strings.HasPrefix(err.Error(), "spec.yaml:4:3: pods.template") || !strings.Contains(err.Error(), words) {
			t.Errorf("%s\n\tgives %v\n\twant %q", template, err, words)
		}
	}
	for plugin, words := range map[cluster.Plugin]string{`{"type": "plumbline-cni"}`: "already", `{"type": "x", "ipam": 1}`: `"ipam" cannot be`} {
		if _, err := file(t, "", plugin); err == nil || !strings.HasPrefix(err.Error(), "spec.yaml:4:3: pods.chain") || !strings.Contains(err.Error(), words) {
			t.Errorf("%s\n\tgives %v\n\twant %q", plugin, err, words)
		}
	}
}

func FuzzCheckedFilesAreJSON(f *testing.F) {
	f.Add(around(`{"type": "plumbline-cni", "managed": true, "stateDir": "/s"}, {"type": "tuning"}`))
	f.Add(`{"cniVersion": "1.0.0", "name": "a", "plugins": [{"type": "plumbline-cni", "managed": true, "stateDir": "/s"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		l, wrong := parse([]byte(text), "/s")
		if wrong != nil {
			return
		}
		if file, err := l.file(); err != nil || !PointsAt(file.Data, "/s") {
			t.Errorf("%s passes, and gives %s, %v", text, file.Data, err)
		}
	})
}
