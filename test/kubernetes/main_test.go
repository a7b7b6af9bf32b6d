//go:build e2e && linux

// Package kubernetes_test runs Plumbline against real Kubernetes components, in sealed namespaces. It needs root.
//
//	          outside: 203.0.113.10, 2001:db8:113::10, with no route to pods
//	             │
//	           hub: the control plane and the router, 10.99.0.1 and fd99::1
//	 ┌───────────┼───────────┐
//	n1          n2          n3 …     10.99.0.11 and fd99::11 onwards, on eth0
package kubernetes_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.AsRoot(m) }

// patience is generous, since a loaded machine starts an API server ten times as slowly.
const patience = 4 * time.Minute

// await polls until the condition returns nil.
func await(t *testing.T, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", patience, what, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// A daemon is a program that runs until it is stopped or its test ends.
type daemon struct {
	cmd *exec.Cmd
	log string
}

// start runs a program in a host, without the machine's environment. A failed test shows the end of its log.
func start(t *testing.T, h *sandbox.Host, name string, args ...string) *daemon {
	t.Helper()
	log, err := os.CreateTemp("/var/log", name)
	must(t, err)
	defer log.Close()
	d := &daemon{exec.Command(args[0], args[1:]...), log.Name()}
	d.cmd.Env, d.cmd.Dir = []string{"PATH=" + os.Getenv("PATH"), "HOME=/run"}, "/run"
	d.cmd.Stdout, d.cmd.Stderr = log, log
	must(t, h.Do(d.cmd.Start))
	t.Cleanup(func() {
		d.stop()
		if t.Failed() {
			t.Logf("%s ended its log with:\n%s", name, lastLines(d.output(), 8))
		}
	})
	return d
}

func (d *daemon) stop() {
	_ = d.cmd.Process.Kill() // it may have ended
	_ = d.cmd.Wait()
}

func (d *daemon) output() string {
	text, err := os.ReadFile(d.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	var b strings.Builder
	for _, line := range lines[max(0, len(lines)-n):] {
		fmt.Fprintf(&b, "%.400s\n", line)
	}
	return b.String()
}

// at is where an echo server with that address listens.
func at(address string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), podPort)
}
