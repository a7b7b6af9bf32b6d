package report

import (
	"bytes"
	"encoding/json"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	goldmarkhtml "github.com/yuin/goldmark/renderer/html"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/diff"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/lab"
)

const odd = "<img src=x> *a* _b_ `c` [d](e) | ~f~ \\ &amp; {0} 100% @team #12 https://g.example www.h.example i@j.example\n::error::x ##[error]\x1b[2J\n# k"

// oddReport has the odd text wherever a user's can stand.
func oddReport() *Report {
	c := &cluster.Cluster{}
	c.Name.V = odd
	finding := check.NewFinding(check.NoEffect, check.Warning, cluster.Pos{File: "/repo/a b,c:d#1.yaml", Line: 3, Column: 5}, odd)
	finding.Fixes = []check.Fix{{Summary: odd, Patch: "name: |\n  ```\n  <img src=x>\n"}}
	ignored := check.NewFinding(check.FlowBroken, check.Note, cluster.Pos{File: input.StdinName, Line: 1, Column: 1}, "m")
	ignored.Ignored = odd
	flow := fleet.Flow{From: cluster.Party{Kind: cluster.PodParty, Pool: odd}, To: cluster.Party{Kind: cluster.PeerParty, Name: odd}}
	return OfDiff(c, &diff.Result{
		Findings:    []check.Finding{finding, ignored, check.NewFinding(check.FlowBroken, check.Error, cluster.Pos{File: "/elsewhere/x.json"}, "m")},
		Changes:     []diff.Change{{Flow: flow, Reason: odd}},
		Settings:    []diff.Setting{{Name: odd, Pools: []string{odd}, Before: odd, After: odd}},
		Assumptions: []string{"Of " + odd},
	})
}

// sarifSchema returns OASIS's schema, which go-sarif carries as a constant that it does not export.
// Its own Validate would not do: that judges what it would write, not what it read.
func sarifSchema(t *testing.T) string {
	t.Helper()
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", reflect.TypeFor[sarif.Report]().PkgPath()).Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "schema.go"))
	if err != nil {
		t.Fatal(err)
	}
	_, schema, _ := strings.Cut(string(source), "`")
	return strings.TrimRight(schema, "`\r\n")
}

func schemaError(t *testing.T, log SARIFLog) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	source, err := jsonschema.UnmarshalJSON(strings.NewReader(sarifSchema(t)))
	if err == nil {
		err = compiler.AddResource("sarif.json", source)
	}
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(log)
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile("sarif.json").Validate(document)
}

func validate(t *testing.T, log SARIFLog) {
	t.Helper()
	if err := schemaError(t, log); err != nil {
		t.Error(err)
	}
}

func TestSARIF(t *testing.T) {
	validate(t, OfDiff(&cluster.Cluster{}, &diff.Result{}).SARIF("/repo"))
	log := oddReport().SARIF("/repo")
	validate(t, log)
	var got []string
	for _, r := range log.Runs[0].Results {
		got = append(got, r.Locations[0].Physical.Artifact.URI)
		if rule := log.Runs[0].Tool.Driver.Rules[r.RuleIndex]; rule.ID != r.RuleID || rule.Help.Text == "" {
			t.Errorf("%s has the rule %+v", r.RuleID, rule)
		}
	}
	if want := []string{"./a%20b,c:d%231.yaml", "stdin", "file:///elsewhere/x.json"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if text := log.Runs[0].Results[0].Message.Text; !strings.Contains(text, "[d] (e)") || !strings.Contains(text, "{{0}}") {
		t.Errorf("a link or a placeholder is left in %q", text)
	}
	if log.Runs[0].Results[0].Level = "notice"; schemaError(t, log) == nil {
		t.Error("the schema lets a wrong level pass")
	}
}

func TestEachAnnotationIsOneCommand(t *testing.T) {
	var out strings.Builder
	oddReport().GitHub(&out, "/repo")
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	starts := []string{
		"::warning file=a b%2Cc%3Ad#1.yaml,line=3,col=5,title=no-effect::<img", "::notice title=flow-broken::m%0Aignored: ",
		"::error file=/elsewhere/x.json,title=flow-broken::m%0Aundo", "::notice title=Flows that change::", "1 of 1 flow changed",
	}
	if !slices.EqualFunc(lines, starts, strings.HasPrefix) || !strings.Contains(lines[0], "100%25") || regexp.MustCompile(`##\[|\x1b`).MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}

func TestMarkdownShowsUsersTextAsItIs(t *testing.T) {
	var source, page bytes.Buffer
	oddReport().Markdown(&source)
	if err := goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(goldmarkhtml.WithUnsafe())).Convert(source.Bytes(), &page); err != nil {
		t.Fatal(err)
	}
	ours := strings.Fields("h2 p strong code ul li pre table thead tbody tr th td details summary")
	for _, tag := range regexp.MustCompile(`<(\w+)`).FindAllStringSubmatch(page.String(), -1) {
		if !slices.Contains(ours, tag[1]) {
			t.Errorf("the page has an element %s", tag[1])
		}
	}
	text := html.UnescapeString(page.String())
	if live := regexp.MustCompile(`@team|#12|https://|www\.|@j\.`).FindString(text); live != "" {
		t.Errorf("a forge would make a link of %q", live)
	}
	// The name, a message, a fix, a reason to ignore, three cells of a flow, four of a setting, and an assumption.
	if n := strings.Count(strings.ReplaceAll(text, "\u200b", ""), line(odd)); n != 12 {
		t.Errorf("the text stands %d times in:\n%s", n, text)
	}
}

func TestALabsDisagreementIsAFinding(t *testing.T) {
	c, err := input.Load([]input.File{{Name: "spec.yaml", Data: []byte("apiVersion: plumbline/v1\npods: {cidrs: [10.244.0.0/16]}")}})
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	prediction := check.Run(w)
	first := prediction.Flows[0]
	r := OfLab(w, prediction, &lab.Result{Flows: []lab.Outcome{{
		Flow: first.Flow, Predicted: first.Fate, Disagreements: []string{"a to b: no answer"},
		Observed: &lab.Observation{Fate: fleet.Fate{Verdict: cluster.Partial}, Connections: 4},
	}}})
	var out strings.Builder
	r.GitHub(&out, "")
	if want := "title=lab-disagrees::pod -> pod (ipv4): 1 of 4 connections disagreed, such as a to b"; !strings.Contains(out.String(), want) {
		t.Errorf("want %q in:\n%s", want, &out)
	}
	validate(t, r.SARIF(""))
}
