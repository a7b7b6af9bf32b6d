//go:build e2e && linux

// Package release makes a release as a maintainer does, and installs it as users do.
package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) {
	// This fetches the modules, which nothing can do in the sandbox.
	if out, err := exec.Command("go", "list", "-deps", "../../cmd/...").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "go list: %v\n%s", err, out)
		os.Exit(2)
	}
	sandbox.Isolated(m)
}

// A shell runs a user's commands in one directory, on a machine with no network.
type shell struct {
	t    *testing.T
	host *sandbox.Host
	dir  string
	env  []string
}

func newShell(t *testing.T) shell {
	t.Helper()
	return shell{t, sandbox.NewHost(t, "machine"), t.TempDir(), []string{
		// Nothing of the make that runs this test, or of the user's git, is to reach those that it runs.
		"MAKEFLAGS=", "MAKELEVEL=", "VERSION=", "SOURCE_DATE_EPOCH=", "GIT_CONFIG_GLOBAL=/dev/null", "LC_ALL=C",
	}}
}

func (s shell) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

// try runs a script, in which $1 and so on are the arguments.
func (s shell) try(script string, args ...string) sandbox.Result {
	s.t.Helper()
	return s.host.Exec(sandbox.Command{Args: append([]string{"env", "-C", s.dir, "/bin/sh", "-ec", script, "sh"}, args...), Env: s.env})
}

// run is try for a script that must succeed, and returns its output.
func (s shell) run(script string, args ...string) string {
	s.t.Helper()
	r := s.try(script, args...)
	if r.Code != 0 {
		s.t.Fatalf("%s %q: exit %d\n%s%s", script, args, r.Code, r.Stdout, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}

func (s shell) expect(want, script string, args ...string) {
	s.t.Helper()
	if got := s.run(script, args...); got != want {
		s.t.Errorf("%s %q gives\n%s\nwant\n%s", script, args, got, want)
	}
}

func checkout(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	return root
}
