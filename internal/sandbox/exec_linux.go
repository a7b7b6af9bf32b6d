package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// commandLimit turns a hung program into a failure of its own test.
const commandLimit = 2 * time.Minute

// Plumbline returns the path of the plumbline command. The plugin is beside it.
func Plumbline(tb testing.TB) string { tb.Helper(); return OurCommand.must(tb) }

// Plugin returns the path of plumbline-cni.
func Plugin(tb testing.TB) string { tb.Helper(); return OurPlugin.must(tb) }

// PluginDir returns the directory that holds plumbline-cni, for CNI_PATH.
func PluginDir(tb testing.TB) string { tb.Helper(); return filepath.Dir(Plugin(tb)) }

// ReferenceDir returns the directory that holds the [ReferencePlugins].
func ReferenceDir(tb testing.TB) string { tb.Helper(); return ReferencePlugins.must(tb) }

func (p Programs) must(tb testing.TB) string {
	tb.Helper()
	path, err := p.Path()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// A Command is a program to run in a host.
type Command struct {
	Args  []string // the program first
	Env   []string // added to the test's own
	Stdin string
}

// A Result is what a program left when it exited.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Exec runs a program in the host, whatever its exit code.
func (h *Host) Exec(c Command) (result Result) {
	h.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)
	h.Must(func() (err error) {
		result, err = capture(cmd)
		return err
	})
	return result
}

// Run runs a program that must succeed in the host, and returns its output.
func (h *Host) Run(args ...string) string {
	h.tb.Helper()
	result := h.Exec(Command{Args: args})
	if result.Code != 0 {
		h.tb.Fatalf("%s: %s: exit %d\n%s%s", h.Name(), strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func capture(cmd *exec.Cmd) (Result, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !exit.Exited()) {
		return Result{}, fmt.Errorf("run %s: %w\n%s", cmd, err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, nil
}
