//go:build linux

package faults_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

// A later release may give any key another shape.
const newerFile = `{"version": 2, "plan": 7, "standalone": 7, "addresses": 7, "closed": 7, "enis": 7, "runDir": 7}`

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"state/plan.json", "run/applied.json", "run/leases/*"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			network := n.managed()
			p, coming := n.start(network), n.pod(network)
			must(t, os.RemoveAll(n.path("run/cursors"))) // so that the next ADD comes by the lease
			path := n.glob(pattern)[0]
			must(t, os.WriteFile(path, []byte(newerFile), 0o600))
			words := []string{path, "format is 2", "upgrade"}
			n.describe("routing: direct")
			n.wantUntouched(func() {
				n.wantError(coming.add(), types.ErrIOFailure, words...)
				n.wantError(p.check(), types.ErrIOFailure, words...)
				n.wantRefused(n.upCommand(), words...)
				n.wantRefused(n.downCommand(), words...)
				agent := n.startAgent()
				agent.AwaitLine(words...)
				agent.Stop(syscall.SIGTERM)
			})
			must(t, n.serving(p))
			// A pod can always be stopped.
			must(t, p.del())
			if kept, _ := os.ReadFile(path); string(kept) != newerFile {
				t.Errorf("after DEL, it holds %q", kept)
			}
		})
	}
}

func TestANewerPoolOrInstallationIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.managed()
	p := n.pod(n.dropIn())
	for name, refusals := range map[string]func(words []string){
		"state/pool.json": func(words []string) { n.wantRefused(n.downCommand(), words...) },
		"state/enis.json": func(words []string) { n.wantRefused(n.downCommand(), words...) },
		"bin/.plumbline.json": func(words []string) {
			n.wantError(p.add(), types.ErrIOFailure, words...)
			n.wantRefused(n.installCommand(), words...)
		},
	} {
		n.write(name, newerFile)
		n.wantUntouched(func() { refusals([]string{filepath.Base(name), "format is 2", "upgrade"}) })
		must(t, os.Remove(n.path(name)))
	}
}
