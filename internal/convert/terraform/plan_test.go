package terraform_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cli"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
)

type object = map[string]any

var address = regexp.MustCompile(`^(-?)(?:module\.(\w+)\.)?(data\.)?(\w+)\.(\w+)(\[\S+\])? (.*)$`)

// plan writes show -json from lines of "ADDRESS {attributes}". A later line replaces one with its address,
// and "-ADDRESS" is a resource that the plan deletes. Three kinds of string are special:
//
//	"=a.b.id c"  not known until apply, and with those references
//	"?"          not known until apply, and left to the provider
//	"~text"      sensitive
//
// A key that starts with "_" has a value that the provider observed, and is not in the configuration.
func plan(t testing.TB, text string) []byte {
	t.Helper()
	var lines [][]string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		m := address.FindStringSubmatch(line)
		if m == nil {
			t.Fatalf("bad line %q", line)
		}
		lines = append(slices.DeleteFunc(lines, func(old []string) bool { return slices.Equal(old[2:7], m[2:7]) }), m)
	}
	var planned, prior, changes []object
	declared := map[string][]object{}
	for _, m := range lines {
		var attributes object
		if err := yaml.Unmarshal([]byte(m[7]), &attributes); err != nil {
			t.Fatalf("%s: %v", m[0], err)
		}
		values, unknown, sensitive, expressions := split(attributes)
		full, _, _ := strings.Cut(strings.TrimPrefix(m[0], "-"), " ")
		entry := func(key string, value any) object {
			return object{"address": full, "mode": map[bool]string{true: "data", false: "managed"}[m[3] != ""], "type": m[4], "name": m[5], key: value}
		}
		resource := entry("values", values)
		resource["sensitive_values"] = sensitive
		switch {
		case m[1] == "-":
			prior, changes = append(prior, resource), append(changes, entry("change", object{"actions": []string{"delete"}, "before": values, "after": nil}))
			continue
		case m[3] != "":
			prior = append(prior, resource)
		default:
			planned = append(planned, resource)
			changes = append(changes, entry("change", object{"actions": []string{"create"}, "after": values, "after_unknown": unknown, "after_sensitive": sensitive}))
		}
		declared[m[2]] = append(declared[m[2]], object{"address": m[3] + m[4] + "." + m[5], "expressions": expressions})
	}
	calls := object{}
	for name, resources := range declared {
		if name != "" {
			calls[name] = object{"module": object{"resources": resources}}
		}
	}
	data, err := json.MarshalIndent(object{
		"format_version": "1.2", "terraform_version": "1.11.5", "resource_changes": changes,
		"planned_values": object{"root_module": object{"resources": planned}},
		"prior_state":    object{"values": object{"root_module": object{"resources": prior}}},
		"configuration":  object{"root_module": object{"resources": declared[""], "module_calls": calls}},
	}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func split(v any) (value, unknown, sensitive, expression any) {
	switch v := v.(type) {
	case object:
		parts := [4]object{{}, {}, {}, {}}
		for key, item := range v {
			name := strings.TrimPrefix(key, "_")
			value, unknown, sensitive, expression := split(item)
			if parts[1][name], parts[2][name] = unknown, sensitive; unknown != true {
				parts[0][name] = value
			}
			if expression != nil && name == key {
				parts[3][name] = expression
			}
		}
		return parts[0], parts[1], parts[2], parts[3]
	case []any:
		parts := [4][]any{{}, {}, {}, {}}
		for _, item := range v {
			value, unknown, sensitive, expression := split(item)
			parts = [4][]any{append(parts[0], value), append(parts[1], unknown), append(parts[2], sensitive), append(parts[3], expression)}
		}
		if _, blocks := append(v, nil)[0].(object); blocks {
			return parts[0], parts[1], parts[2], parts[3]
		}
		return parts[0], parts[1], parts[2], object{"constant_value": parts[0]}
	case string:
		if refs, ok := strings.CutPrefix(v, "="); ok {
			return nil, true, false, object{"references": strings.Fields(refs)}
		} else if secret, ok := strings.CutPrefix(v, "~"); ok {
			return secret, false, true, object{"references": []string{"var.secret"}}
		} else if v == "?" {
			return nil, true, false, nil
		}
	}
	return v, false, false, object{"constant_value": v}
}

func write(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func run(args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = cli.Main(args, nil, &out, &errs)
	return code, out.String(), errs.String()
}

// judged lists what check says of the files, one fact to a line.
func judged(t *testing.T, paths ...string) (flows, others []string) {
	t.Helper()
	code, out, errs := run(append([]string{"check", "-o", "json"}, paths...)...)
	var result struct {
		Findings    []struct{ ID, Severity, Message string }
		Flows       []struct{ From, To, Family, Verdict, SeenAs string }
		Assumptions []string
	}
	if err := json.Unmarshal([]byte(out), &result); code == 2 || err != nil {
		t.Fatalf("check: exit %d, %v: %s", code, err, errs)
	}
	for _, f := range result.Flows {
		flows = append(flows, fmt.Sprintf("%s>%s %s %s %s", f.From, f.To, f.Family, f.Verdict, f.SeenAs))
	}
	for _, f := range result.Findings {
		others = append(others, fmt.Sprintf("%s %s: %s", f.Severity, f.ID, f.Message))
	}
	return flows, append(others, result.Assumptions...)
}

func shown[T any](v cluster.Value[T]) string {
	if v.Unknown {
		return "unknown"
	} else if !v.IsSet() {
		return "unset"
	}
	return fmt.Sprint(v.V)
}

func listed[T any](l cluster.List[T]) string {
	if l.Unknown {
		return "unknown"
	}
	return fmt.Sprint(l.Values())
}

// modelled lists the model that the files resolve to.
func modelled(t *testing.T, paths ...string) []string {
	t.Helper()
	files, err := input.Read(paths, nil)
	if err != nil {
		t.Fatal(err)
	}
	c, err := input.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	n := c.Network
	say("name %s on %s %s mtu %d, control plane %s, services %s", c.Name.V, n.Provider.V, listed(n.CIDRs), n.MTU.V, listed(n.ControlPlane.CIDRs), listed(c.Services.CIDRs))
	for _, s := range n.Subnets {
		say("subnet %s egress %s, %s; dns64 %t nat64 %t", s.Name.V, shown(s.Egress), shown(s.Egress6), s.DNS64.V, s.NAT64.V)
		say("subnet %s ranges %s, nat for %s", s.Name.V, listed(s.CIDRs), listed(s.NATSources))
	}
	for _, p := range n.Peers {
		say("peer %s %s from %s back %s", p.Name.V, listed(p.CIDRs), listed(p.Subnets), listed(p.RoutesBack))
	}
	for _, e := range n.Endpoints {
		say("endpoint %s %s %s", e.Name.V, e.Type.V, listed(e.Subnets))
	}
	for _, p := range c.Nodes {
		m := p.Pods.Masquerade
		say("pool %s in %s count %d type %s public %s hops %d", p.Name.V, listed(p.Subnets), p.Count.V, shown(p.InstanceType), shown(p.PublicIP), p.MetadataHopLimit.V)
		say("pool %s pods %s %s %s/%d max %d policy %t", p.Name.V, p.Pods.Dataplane.V, shown(p.Pods.Addresses), listed(p.Pods.CIDRs), p.Pods.BlockSize.IPv4.V, p.MaxPods.V, p.Pods.NetworkPolicy.V)
		say("pool %s masquerade %s except %s", p.Name.V, shown(m.IPv4), listed(m.Except))
		say("pool %s dns %s prefixes %t podSubnets %s", p.Name.V, listed(p.ClusterDNS), p.PrefixDelegation.V, listed(p.PodSubnets))
	}
	return lines
}

// expect wants each line of want within some fact, or within none if it starts with "!". It
// also wants no canary in any output, and the same flows from the spec that import writes.
func expect(t *testing.T, want string, paths ...string) {
	t.Helper()
	flows, others := judged(t, paths...)
	all := strings.Join(slices.Concat(modelled(t, paths...), flows, others), "\n")
	for line := range strings.Lines(want) {
		line, absent := strings.CutPrefix(strings.TrimSpace(line), "!")
		if strings.Contains(all, line) == absent {
			defer t.Log(all)
			t.Errorf("found is %t for %q", absent, line)
		}
	}
	code, spec, errs := run(append([]string{"import"}, paths...)...)
	if code != 0 || strings.Contains(strings.ToUpper(all+spec+errs), "CANARY") {
		t.Fatalf("import: exit %d\n%s%s%s", code, spec, errs, all)
	}
	if again, _ := judged(t, write(t, "spec.yaml", []byte(spec))); !slices.Equal(again, flows) {
		t.Errorf("the imported spec gives\n%s\nand the plan\n%s\n%s", strings.Join(again, "\n"), strings.Join(flows, "\n"), spec)
	}
}

// A planCase is lines added to a base plan, perhaps a spec beside it, and what should follow.
type planCase struct{ name, lines, spec, want string }

func runCases(t *testing.T, base string, cases []planCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			paths := []string{write(t, "plan.json", plan(t, base+"\n"+c.lines))}
			if c.spec != "" {
				paths = append(paths, write(t, "beside.yaml", []byte("apiVersion: plumbline/v1\n"+c.spec)))
			}
			expect(t, c.want, paths...)
		})
	}
}
