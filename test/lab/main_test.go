//go:build linux

// Package lab runs the shipped programs as a user does, and holds the model against the kernel.
package lab

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/lab"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) {
	// A lab mostly waits for packets that never come, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	sandbox.Main(m)
}

type run struct {
	code           int
	stdout, stderr string
}

func plumbline(t *testing.T, args ...string) run {
	t.Helper()
	return finish(t, exec.CommandContext(t.Context(), sandbox.Plumbline(t), args...), "")
}

func finish(t *testing.T, cmd *exec.Cmd, stdin string) run {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return run{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r run) decode(t *testing.T, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), into); err != nil {
		t.Fatalf("exit %d with no JSON (%v):\n%s%s", r.code, err, r.stdout, r.stderr)
	}
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// mustAgree runs a lab, and fails the test for each connection that does not do as predicted.
func mustAgree(t *testing.T, args ...string) lab.Result {
	t.Helper()
	r := plumbline(t, append([]string{"lab", "-o", "json"}, args...)...)
	var result lab.Result
	r.decode(t, &result)
	for _, flow := range result.Flows {
		for _, text := range flow.Disagreements[:min(2, len(flow.Disagreements))] {
			t.Errorf("%s: %s", flow.Flow, text)
		}
	}
	if r.code != 0 {
		t.Errorf("the lab exits %d", r.code)
	}
	return result
}

// observed returns what the lab saw of a flow that is written like "pod -> internet (ipv4)".
func observed(t *testing.T, result lab.Result, flow string) string {
	t.Helper()
	for _, o := range result.Flows {
		if o.String() == flow && o.Observed != nil {
			return o.Observed.String()
		}
	}
	t.Fatalf("the lab did not run %s", flow)
	return ""
}
