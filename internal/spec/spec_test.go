package spec

import (
	"encoding"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const header = "apiVersion: plumbline/v1\n"

var addresses = cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})

func parse(t *testing.T, text string) *document.Node {
	t.Helper()
	documents, problems := document.Parse("f", []byte(text))
	if problems != nil {
		t.Fatal(problems)
	}
	return documents[0]
}

func at(line, column int) cluster.Pos { return cluster.Pos{File: "f", Line: line, Column: column} }

func list[T any](pos cluster.Pos, items ...cluster.Value[T]) cluster.List[T] {
	return cluster.List[T]{Items: items, Source: cluster.Source{Pos: pos, Origin: cluster.Written}}
}

func TestValuesAndPositions(t *testing.T) {
	got := Read(parse(t, "# shop\n"+header+`network:
  routesPods: Unknown
  endpoints: [sts, {name: s3}]
  subnets:
    - name: a
      cidrs: [10.0.0.0/24]
      egress: PEER:Office
      natSources: unknown
      mtu:
nodes: {count: "3"}
pods:
  masquerade: off
  routing: {ipv6: Direct}
  alongside: []
  options: {mtu: 1400, gone: ~}
ignore:
  reason: |
    two
    lines
`))
	unknown := func(pos cluster.Pos) cluster.Source {
		return cluster.Source{Pos: pos, Origin: cluster.Written, Unknown: true}
	}
	want := Reading{Description: cluster.Description{
		Pos: at(2, 1),
		Network: cluster.Network{
			Pos:        at(3, 1),
			RoutesPods: cluster.Both(cluster.Value[bool]{Source: unknown(at(4, 3))}),
			Endpoints: []cluster.Endpoint{
				{Pos: at(5, 15), Name: cluster.At("sts", at(5, 15))},
				{Pos: at(5, 20), Name: cluster.At("s3", at(5, 21))},
			},
			Subnets: []cluster.Subnet{{
				Pos:        at(7, 7),
				Name:       cluster.At("a", at(7, 7)),
				CIDRs:      list(at(8, 7), cluster.At(netip.MustParsePrefix("10.0.0.0/24"), at(8, 15))),
				Egress:     cluster.At(cluster.Egress{Kind: cluster.ViaPeer, Peer: "Office"}, at(9, 7)),
				NATSources: cluster.List[netip.Prefix]{Source: unknown(at(10, 7))},
			}},
		},
		Nodes: []cluster.Pool{{Pos: at(12, 8), Count: cluster.At(3, at(12, 9))}},
		Pods: cluster.Pods{
			Pos:        at(13, 1),
			Masquerade: cluster.Masquerade{Pos: at(14, 3), All: cluster.At(false, at(14, 3))},
			Routing:    cluster.PerFamily[cluster.Routing]{IPv6: cluster.At(cluster.Direct, at(15, 13))},
			Alongside:  list[cluster.Companion](at(16, 3)),
			Options:    map[string]cluster.Value[string]{"mtu": cluster.At("1400", at(17, 13))},
		},
		Ignore: []cluster.Ignore{{Pos: at(19, 3), Reason: cluster.At("two lines", at(19, 3))}},
	}}
	if diff := cmp.Diff(want, got, addresses); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestShortFormsMeanTheLongOnes(t *testing.T) {
	for short, long := range map[string]string{
		"pods: {cidrs: 10.0.0.0/16}":      "pods: {cidrs: [10.0.0.0/16]}",
		"pods: {routing: direct}":         "pods: {routing: {ipv4: direct, ipv6: direct}}",
		"network: {endpoints: sts}":       "network: {endpoints: [{name: sts}]}",
		"network: {routesPods: unknown}":  "network: {routesPods: {ipv4: unknown, ipv6: unknown}}",
		"expect: {from: Pod, to: DNS}":    "expect: [{from: pod, to: dns}]",
		"pods: {hairpin: 'No', mtu: '9'}": "pods: {hairpin: false, mtu: 9}",
		"pods: ~\nnodes: [~]":             "",
	} {
		got, want := Read(parse(t, header+short)), Read(parse(t, header+long))
		if diff := cmp.Diff(want, got, addresses, cmpopts.IgnoreTypes(cluster.Pos{})); diff != "" || got.Problems != nil {
			t.Errorf("%s: %v (-long +short):\n%s", short, got.Problems, diff)
		}
	}
}

func TestProblems(t *testing.T) {
	for _, tc := range []struct {
		text, want string
		namesLost  bool
	}{
		{"pods: {masqerade: true}", "f:2:8: unknown key \"masqerade\" in pods\n\tdid you mean \"masquerade\"?", false},
		{"hairpin: true", "f:2:1: unknown key \"hairpin\"\n\tit belongs at pods.hairpin", false},
		{"nodes: {name: a, hairpin: true}", "f:2:18: unknown key \"hairpin\" in nodes[0]\n\tit belongs at pods.hairpin", false},
		{"pods: {cidr: x}", "f:2:8: unknown key \"cidr\" in pods\n\tdid you mean \"cidrs\"? \"cidr\" belongs at nodes[].interfaces[].cidr", false},
		{"services: {colour: red}", "f:2:12: unknown key \"colour\" in services\n\tthe keys here are: cidrs, dns, nodeLocalDNS", false},
		{"network: {subnet: [{name: a}]}", "f:2:11: unknown key \"subnet\" in network\n\tdid you mean \"subnets\"? \"subnet\" belongs at nodes[].interfaces[].subnet", true},
		{"pods: {mtu: big}", `f:2:13: pods.mtu: expected a whole number, found "big"`, false},
		{"pods: {mtu: unknown}", `f:2:13: pods.mtu: expected a whole number, found "unknown"`, false},
		{"pods: {masquerade: maybe}", `f:2:20: pods.masquerade: expected true or false, found "maybe"`, false},
		{"pods: {link: [routed]}", "f:2:14: pods.link: expected a single value, found a list", false},
		{"pods: {link: brige}", `f:2:14: pods.link: unknown link "brige": did you mean "bridge"? (choices: routed, bridge)`, false},
		{"pods: {blockSize: 24}", "f:2:19: pods.blockSize: expected a mapping, found \"24\"\n\tits keys are: ipv4, ipv6", true},
		{"pods: {options: [a]}", "f:2:17: pods.options: expected a mapping, found a list", false},
		{"pods: {options: {a: [b]}}", "f:2:21: pods.options.a: expected a single value, found a list", false},
		{"pods: {cidrs: [10.1.2.3/16]}", `f:2:16: pods.cidrs: "10.1.2.3/16" has host bits set: the aligned range is 10.1.0.0/16`, false},
		{"pods:\n  cidrs: 10.0.0.0/8, fd00::/8", "f:3:10: pods.cidrs: expected one value or a list, found \"10.0.0.0/8, fd00::/8\"\n\tput a list in brackets, like [a, b]", false},
		{"nodes: {name: a, sourceDestCheck: dunno}", "f:2:35: nodes[0].sourceDestCheck: expected true or false, found \"dunno\"\n\tif it cannot be told, write \"unknown\"", false},
		{"nodes:\n- name: a\n- name: a", "f:4:3: nodes: the name \"a\" is used twice, first on line 3\n\trename one, or join them", false},
		{`nodes: {name: "a\e[2J"}`, `f:2:15: nodes[0].name: "a\x1b[2J" holds a control or invisible character`, true},
		{"pods: {mtu: x, ipv4Egress: 3}", "f:2:13: pods.mtu: expected a whole number, found \"x\"\nf:2:28: pods.ipv4Egress: expected true or false, found \"3\"", false},
	} {
		got := Read(parse(t, header+tc.text))
		if got.Problems.Error() != tc.want || got.NamesLost != tc.namesLost {
			t.Errorf("%s:\n got %s (names lost: %t)\nwant %s", tc.text, got.Problems.Error(), got.NamesLost, tc.want)
		}
	}
}

func TestVersion(t *testing.T) {
	for _, tc := range []struct {
		text       string
		recognized bool
		problem    string
	}{
		{"apiVersion: Plumbline/V1", true, ""},
		{"apiVersion: plumbline/v2", true, `f:1:13: apiVersion: expected plumbline/v1, found "plumbline/v2"`},
		{"apiVersion: plumline/v1", true, `f:1:13: apiVersion: expected plumbline/v1, found "plumline/v1"`},
		{"\npods: {}", true, "f:2:1: apiVersion is missing\n\tstart the spec with apiVersion: plumbline/v1"},
		{"name: chart", false, ""},
		{"apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nnodes: []", false, ""},
	} {
		root := parse(t, tc.text)
		if got := Recognize(root); got != tc.recognized {
			t.Errorf("%q: recognized is %t", tc.text, got)
		} else if problems := Read(root).Problems; got && problems.Error() != tc.problem {
			t.Errorf("%q: got %q, want %q", tc.text, problems.Error(), tc.problem)
		}
	}
}

// A field added to the model must be of a type that the decoder reads, and be documented.
func TestEveryKeyIsReadAndDocumented(t *testing.T) {
	reference, err := os.ReadFile("../../docs/spec.md")
	if err != nil {
		t.Fatal(err)
	}
	for owner, s := range shapes() {
		for _, f := range s.fields {
			if !strings.Contains(string(reference), f.key+"`") {
				t.Errorf("docs/spec.md does not mention %s", join(s.path, f.key))
			}
			value := owner.Field(f.index).Type
			if !isSetting(value) {
				continue
			}
			if items, ok := value.FieldByName("Items"); ok {
				value = items.Type.Elem()
			}
			switch v := reflect.New(value).Elem().FieldByName("V").Addr().Interface(); v.(type) {
			case *bool, *int, *string, *cluster.Plugin, *cluster.Template, encoding.TextUnmarshaler:
			default:
				t.Errorf("%s is a %T, which cannot be read", join(s.path, f.key), v)
			}
		}
	}
}

func TestReadMembers(t *testing.T) {
	want := []plan.Member{
		{
			Name: "a", Pool: "web",
			Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.4"), netip.MustParseAddr("fd00::4")},
			PodCIDRs:  []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")},
		},
		{Name: "b", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.5")}},
	}
	for _, text := range []string{
		"- {name: a, pool: web, addresses: [10.0.0.4, 'fd00::4'], podCIDRs: 10.244.0.0/24}\n- {name: b, pool: ~, addresses: 10.0.0.5}\n",
		`[{"name":"a","pool":"web","addresses":["10.0.0.4","fd00::4"],"podCIDRs":["10.244.0.0/24"]},{"name":"b","addresses":["10.0.0.5"]}]`,
	} {
		got, err := ReadMembers("f", []byte(text))
		if diff := cmp.Diff(want, got, addresses); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", text, err, diff)
		}
	}
	if got, err := ReadMembers("f", []byte("[]")); got != nil || err != nil {
		t.Errorf("an empty list gives %v, %v", got, err)
	}
}

func TestMembersProblems(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "f: the file is empty",
		"[a]":                      `f:1:2: expected a member, found "a"`,
		"[{name: a}]":              "f:1:2: members[0] has no addresses",
		"[{addresses: 10.0.0.4}]":  "f:1:2: members[0] has no name",
		"[{name: a, adresses: x}]": `f:1:12: unknown key "adresses" in members[0]`,
		"[{name: a, addresses: x, podCIDRs: 10.0.0.1/24}]":                   "f:1:23: members[0].addresses: expected an IP address, found \"x\"\nf:1:36: members[0].podCIDRs: \"10.0.0.1/24\" has host bits",
		"- {name: a, addresses: 10.0.0.4}\n- {name: a, addresses: 10.0.0.5}": `f:2:3: members: the name "a" is used twice, first on line 1`,
	} {
		if got, err := ReadMembers("f", []byte(text)); got != nil || err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
