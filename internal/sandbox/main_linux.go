package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// dirVariable tells the isolated process where the programs built for it are.
const dirVariable = "PLUMBLINE_SANDBOX"

// Main builds our two binaries and any further programs, runs the tests isolated, and exits.
func Main(m *testing.M, more ...Programs) {
	os.Exit(Run(m.Run, append([]Programs{OurCommand, OurPlugin}, more...)...))
}

// Isolated is [Main] for tests that run none of our binaries.
func Isolated(m *testing.M) { os.Exit(Run(m.Run)) }

// Run builds the programs, starts this executable again in fresh namespaces with
// the same arguments, and there calls body. It returns the exit code, in both processes.
func Run(body func() int, programs ...Programs) int {
	return run(body, programs, runIsolated, prepare)
}

// run has confine run this executable again, and there calls prepare and body.
func run(body func() int, programs []Programs, confine func(*exec.Cmd) error, prepare func() error) int {
	var code int
	var err error
	if os.Getenv(dirVariable) == "" {
		code, err = launch(programs, confine)
	} else if err = prepare(); err == nil {
		code = body()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		return 2
	}
	return code
}

func launch(programs []Programs, confine func(*exec.Cmd) error) (int, error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "plumbline-sandbox-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	for _, p := range programs {
		if err := p.provide(ctx, dir); err != nil {
			return 0, err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		dirVariable+"="+dir,
		"PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin",
		// A test that forgets its mock finds a closed port.
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1",
		"GCE_METADATA_HOST=127.0.0.1:1")
	err = confine(cmd)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

func runIsolated(cmd *exec.Cmd) error {
	namespace.Isolate(cmd)
	wait, err := namespace.Start(cmd)
	if err != nil {
		return fmt.Errorf("%w\n\t%s", err, needUserNamespaces)
	}
	return wait()
}

const needUserNamespaces = "these tests need unprivileged user namespaces: see the sysctls " +
	"user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns"

func prepare() error {
	if err := namespace.Prepare(); err != nil {
		return fmt.Errorf("%w\n\t%s", err, needUserNamespaces)
	}
	work, err := os.Getwd()
	if err != nil {
		return err
	}
	// When root runs the tests, a forgotten directory flag must not reach the machine's own files.
	for _, dir := range []string{"/var/lib", "/etc/cni", "/etc/kubernetes", "/opt/cni"} {
		_, err := os.Stat(dir)
		if err != nil || strings.HasPrefix(work, dir) || strings.HasPrefix(os.TempDir(), dir) {
			continue
		}
		if err := namespace.Cover(dir); err != nil {
			return err
		}
	}
	return nil
}
