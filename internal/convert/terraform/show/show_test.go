package show

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const builtIn = "terraform_data"

func load(t *testing.T, data []byte) *Set {
	t.Helper()
	s := NewSet(builtIn)
	if problems := s.Add("f", data); problems != nil {
		t.Fatal(problems)
	}
	return s
}

func addresses(l Link) []string {
	var all []string
	for _, r := range l.Resources {
		all = append(all, r.String())
	}
	slices.Sort(all)
	return all
}

// holdAgainstState compares the links that the plan of testdata/references gives with the ids that applying it gave.
func holdAgainstState(t *testing.T, plan, state []byte) {
	t.Helper()
	truth := map[string][]string{}
	for _, r := range load(t, state).All(builtIn) {
		truth[r.String()] = addresses(r.Get("input").Link(builtIn))
	}
	judged := 0
	for _, r := range load(t, plan).All(builtIn) {
		link, want := r.Get("input").Link(builtIn), truth[r.String()]
		got := addresses(link)
		covers := !slices.ContainsFunc(want, func(a string) bool { return !slices.Contains(got, a) })
		kind, _, _ := strings.Cut(r.Label(), "_")
		right, isCase := map[string]bool{
			"exact": link.Exact() && slices.Equal(got, want), "choice": link.Choice && !link.Open && covers, "open": link.Open,
		}[kind]
		if isCase {
			judged++
		}
		if isCase && (!right || len(want) == 0) {
			t.Errorf("%s: got %v, choice %t, open %t; after apply it is %v", r, got, link.Choice, link.Open, want)
		}
	}
	if judged != 58 {
		t.Errorf("%d resources were judged", judged)
	}
}

func TestRecordedReferences(t *testing.T) {
	plan, err := os.ReadFile("testdata/references-plan.json")
	if err != nil {
		t.Fatal(err)
	}
	state, err := os.ReadFile("testdata/references-state.json")
	if err != nil {
		t.Fatal(err)
	}
	holdAgainstState(t, plan, state)

	// Each of the two lists of resources is enough, and the order of keys means nothing.
	for _, left := range []string{"planned_values", "resource_changes", "nothing"} {
		var top map[string]any
		if err := json.Unmarshal(plan, &top); err != nil {
			t.Fatal(err)
		}
		delete(top, left)
		sorted, err := json.MarshalIndent(top, "", "\t")
		if err != nil {
			t.Fatal(err)
		}
		holdAgainstState(t, sorted, state)
	}
}

func TestPositions(t *testing.T) {
	padding := strings.Repeat("é", 3*markEvery)
	text := "\n{\"format_version\": \"1.0\", \"x\": \"" + padding + "\",\r\n\"values\": {\"root_module\": {\"resources\": [\r\n" +
		`{"address": "terraform_data.a", "type": "terraform_data", "values": {"pad": "` + padding + `", "list": [1, {"key": 2}]}}]}}}`
	r := load(t, []byte(text)).All(builtIn)[0]
	const list = 81 + 3*markEvery
	for want, got := range map[int]cluster.Pos{
		1: r.Get("absent").Pos(), list: r.Get("list").Pos(), list + 9: r.Get("list").Items()[0].Pos(), list + 13: r.Get("list").Items()[1].Get("key").Pos(),
	} {
		if got != (cluster.Pos{File: "f", Line: 4, Column: want}) {
			t.Errorf("got %s, want f:4:%d", got, want)
		}
	}
}

func TestWhichResourcesRemain(t *testing.T) {
	entry := func(name, more string) string {
		return `{"address": "terraform_data.` + name + `", "type": "terraform_data", ` + more + `}`
	}
	const was = `"values": {}`
	text := `{"format_version": "1.2", "resource_changes": [` + strings.Join([]string{
		entry("deleted", `"change": {"before": {}, "after": null}`),
		entry("replaced", `"change": {"before": {}, "after": {"input": 1}}`),
		entry("replaced", `"deposed": "1a", "change": {"before": {}, "after": null}`),
		entry("moved", `"previous_address": "terraform_data.old", "change": {"before": {}, "after": {}}`),
	}, ",") + `], "prior_state": {"values": {"root_module": {"resources": [` +
		strings.Join([]string{entry("deleted", was), entry("replaced", was), entry("old", was), entry("untargeted", was)}, ",") + `]}}}}`
	var got []string
	for _, r := range load(t, []byte(text)).All(builtIn) {
		got = append(got, r.Label())
	}
	if want := []string{"replaced", "moved", "untargeted"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLoopingReferencesEnd(t *testing.T) {
	const loop = `{"references": ["module.m.out", "module.m.out2"]}`
	text := `{"format_version": "1.2", "planned_values": {"root_module": {"resources": [{"address": "terraform_data.a", "type": "terraform_data", "values": {}}]}},
		"configuration": {"root_module": {"resources": [{"address": "terraform_data.a", "expressions": {"input": ` + loop + `}}],
		"module_calls": {"m": {"expressions": {"in": ` + loop + `}, "module": {"outputs": {"out": {"expression": {"references": ["var.in"]}}}}}}}}}`
	if link := load(t, []byte(text)).All(builtIn)[0].Get("input").Link(builtIn); !link.Open {
		t.Errorf("got %+v", link)
	}
}
