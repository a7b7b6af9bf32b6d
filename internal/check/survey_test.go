package check_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// A findingCase is a cluster whose lines carry its findings, as "# SEVERITY ID". It has no others.
type findingCase struct {
	name, text string
	// cures are edits, "old => new", each of which alone leaves no finding at all.
	cures []string
}

func finds(name, text string, cures ...string) findingCase { return findingCase{name, text, cures} }

func surveyed(text string) (*check.Result, error) {
	if !strings.Contains(text, "apiVersion") {
		text += "\napiVersion: plumbline/v1"
	}
	c, err := input.Load([]input.File{{Name: "f", Data: []byte(text)}})
	if err != nil {
		return nil, err
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		return nil, err
	}
	return check.Run(w), nil
}

func wantFindings(t *testing.T, what, text string, want []string) {
	t.Helper()
	result, err := surveyed(text)
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	var got, messages []string
	for _, f := range result.Findings {
		got, messages = append(got, fmt.Sprintf("%d %s %s", f.Position.Line, f.Severity, f.ID)), append(messages, f.Message)
		if f.Remedy == "" {
			t.Errorf("%s: %s has no remedy", what, f.ID)
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q\n%s", what, got, want, strings.Join(messages, "\n"))
	} else {
		t.Log(strings.Join(messages, "\n"))
	}
}

func runFindingCases(t *testing.T, cases ...findingCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			var want []string
			for i, line := range strings.Split(c.text, "\n") {
				for _, mark := range strings.Split(line, " # ")[1:] {
					want = append(want, fmt.Sprintf("%d %s", i+1, mark))
				}
			}
			wantFindings(t, "as written", c.text, want)
			for _, cure := range c.cures {
				old, replacement, _ := strings.Cut(cure, " => ")
				if !strings.Contains(c.text, old) {
					t.Fatalf("there is no %q to replace", old)
				}
				wantFindings(t, cure, strings.Replace(c.text, old, replacement, 1), nil)
			}
		})
	}
}

// Networks in which all flows work.
const (
	onLAN = `
network: {subnets: [{name: lan, cidrs: 192.168.0.0/22, egress: nat-gateway}]}`
	onAWS = `
network: {provider: aws, cidrs: 10.0.0.0/16, subnets: [{name: a, cidrs: 10.0.0.0/18, egress: nat-gateway}]}`
	onGCP = `
network: {provider: gcp, subnets: [{name: a, cidrs: 10.128.0.0/16, egress: nat-gateway}]}`
	onDualStackAWS = `
network: {provider: aws, subnets: [{name: a, cidrs: [10.0.0.0/20, "2001:db8::/64"], egress: nat-gateway, egress6: egress-only}]}`
)

func TestIgnore(t *testing.T) {
	const text = onLAN + `
pods: {cidrs: 10.244.0.0/16, mtu: 1500} # note mtu-does-not-fit
ignore: [{id: mtu-does-not-fit, reason: jumbo frames}]`
	runFindingCases(t, finds("makes a note", text))

	_, err := surveyed(strings.Replace(text, "id: mtu-does-not-fit", "id: mtu-does-not-fix", 1))
	problems, _ := errors.AsType[cluster.Problems](err)
	if len(problems) != 1 || problems[0].Pos.Line != 4 || !strings.Contains(err.Error(), `did you mean "mtu-does-not-fit"`) {
		t.Errorf("an id that does not exist gives %v", err)
	}
}

func TestAFindingKeepsTheFlowsThatFollowFromIt(t *testing.T) {
	result, err := surveyed(onLAN + "\npods: {dataplane: cilium, cidrs: 192.168.0.0/16}")
	if err != nil {
		t.Fatal(err)
	}
	if len(result.Findings) != 1 || len(result.Findings[0].Flows) == 0 {
		t.Errorf("got %+v", result.Findings)
	}
}
