//go:build linux

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A wantedFlow is a line like "# want: pod -> internet ipv4 delivered nat-gateway".
type wantedFlow struct{ from, to, family, fate string }

// TestScenarios holds check, explain and the lab to the "# want:" lines of the examples, and of the
// specs that once made the model and the kernel disagree. Every one runs in the lab.
func TestScenarios(t *testing.T) {
	for _, pattern := range []string{"../../examples/*.yaml", "../../examples/*/*.yaml", "testdata/*.yaml"} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				runScenario(t, path)
			})
		}
	}
}

func runScenario(t *testing.T, path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var flows []wantedFlow
	var expect strings.Builder
	expect.WriteString("apiVersion: plumbline/v1\nexpect:\n")
	for line := range strings.Lines(string(text)) {
		rest, wanted := strings.CutPrefix(line, "# want:")
		switch words := strings.Fields(rest); {
		case !wanted || words[0] == "lab":
		case words[0] == "check":
			wantCheck(t, path, words[1], words[2:])
		default:
			flow := wantExplain(t, path, words)
			flows = append(flows, flow)
			fmt.Fprintf(&expect, "- {from: %q, to: %q, family: %s}\n", flow.from, flow.to, flow.family)
		}
	}
	// The lab runs the flows of check, so a second file adds the wanted ones.
	result := mustAgree(t, path, write(t, "wanted.yaml", expect.String()))
	for _, w := range flows {
		if !strings.Contains(string(text), "# want: lab") {
			break
		}
		if got := observed(t, result, fmt.Sprintf("%s -> %s (%s)", w.from, w.to, w.family)); !strings.HasPrefix(got, w.fate) {
			t.Errorf("the lab sees %s -> %s %s, want %s", w.from, w.to, got, w.fate)
		}
	}
}

func wantCheck(t *testing.T, path, code string, severities []string) {
	r := plumbline(t, "check", path, "-o", "json")
	var result check.Result
	r.decode(t, &result)
	if fmt.Sprint(r.code) != code || result.Has(check.Error) != (r.code == 1) {
		t.Errorf("check exits %d, want %s: %+v", r.code, code, result.Findings)
	}
	for _, severity := range severities {
		if !slices.ContainsFunc(result.Findings, func(f check.Finding) bool { return string(f.Severity) == severity }) {
			t.Errorf("check finds no %s: %+v", severity, result.Findings)
		}
	}
}

func wantExplain(t *testing.T, path string, words []string) wantedFlow {
	w, rest := wantedFlow{from: words[0], to: words[2]}, words[3:]
	args := []string{"explain", path, "--from", w.from, "--to", w.to, "-o", "json"}
	if strings.HasPrefix(rest[0], "ipv") {
		args, rest = append(args, "--family", rest[0]), rest[1:]
	}
	var answer reach.Answer
	plumbline(t, args...).decode(t, &answer)
	w.family, w.fate = string(answer.Family), strings.Join(rest, " as ")
	if !strings.HasPrefix(answer.Fate.String(), w.fate) {
		t.Errorf("explain says %s is %s (%s), want %s", answer.Flow, answer.Fate, answer.Reason, w.fate)
	}
	return w
}
