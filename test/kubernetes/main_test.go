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
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "multus" {
		playMultus()
		return
	}
	sandbox.AsRoot(m, sandbox.ReferencePlugins)
}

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

func start(h *sandbox.Host, name string, args ...string) *sandbox.Daemon {
	return h.Start(name, sandbox.Command{Args: args, Env: []string{"HOME=/run"}})
}

// at is where an echo server with that address listens.
func at(address string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), podPort)
}
