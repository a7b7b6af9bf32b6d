//go:build linux

package docs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const (
	home = "/run/home"
	// standIns holds scripts that play programs, ahead of all others on the PATH.
	standIns = "/run/stand-ins"
	// commandLimit turns a command that hangs into a failure of its own page.
	commandLimit = 3 * time.Minute
)

var environment = []string{
	"PATH=" + standIns + ":" + home + "/bin:" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=/run/tmp",
	// A page that has no mock finds a closed port.
	"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1", "AWS_ENDPOINT_URL=http://127.0.0.1:1", "GCE_METADATA_HOST=127.0.0.1:1",
}

// A machine is where a reader types: a host with empty system directories of its own, from which
// no real file can be changed. Its working directory is a checkout after make build.
type machine struct {
	*sandbox.Host
	t      *testing.T
	router *sandbox.Host
	// work goes to the one thread that sees the machine's files.
	work chan func()
}

// newMachine makes one that has 10.0.1.10 and fd00:1::10 on eth0.
func newMachine(t *testing.T) *machine {
	router := sandbox.NewHost(t, "router")
	router.Bridge("lan")
	router.Address("lan", "10.0.1.1/24", "fd00:1::1/64")
	return plugMachine(t, router, "10")
}

func plugMachine(t *testing.T, router *sandbox.Host, number string) *machine {
	m := &machine{Host: sandbox.NewHost(t, "machine"), t: t, router: router, work: make(chan func())}
	sandbox.Wire(m.Host, "eth0", router, "port"+number)
	router.Bridge("lan", "port"+number)
	m.Address("eth0", "10.0.1."+number+"/24", "fd00:1::"+number+"/64")
	m.Route("0.0.0.0/0", "10.0.1.1")
	m.Route("::/0", "fd00:1::1")
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		for f := range m.work {
			f()
		}
	}()
	t.Cleanup(func() { close(m.work) })
	programs := []string{sandbox.Plumbline(t), sandbox.Plugin(t)}
	m.do(func() error { return m.boot(programs) })
	m.program(standIns+"/sudo", `exec "$@"`)
	return m
}

func (m *machine) do(f func() error) {
	m.t.Helper()
	done := make(chan error)
	m.work <- func() { done <- f() }
	must(m.t, <-done)
}

func (m *machine) boot(programs []string) error {
	if _, err := m.Enter(); err != nil {
		return err
	}
	if err := sealFiles(); err != nil {
		return fmt.Errorf("seal the machine's files: %w", err)
	}
	err := errors.Join(os.MkdirAll(home+"/bin", 0o755), os.Mkdir("/run/tmp", 0o777), os.WriteFile(shellState, nil, 0o600))
	for _, program := range programs {
		err = errors.Join(err, os.Symlink(program, filepath.Join(home, "bin", filepath.Base(program))))
	}
	for _, dir := range []string{"examples", "deploy"} {
		err = errors.Join(err, os.CopyFS(filepath.Join(home, dir), os.DirFS(filepath.Join(checkout, dir))))
	}
	return errors.Join(err, os.Chdir(home))
}

// sealFiles gives the calling thread mounts of its own.
func sealFiles() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	err := errors.Join(
		unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
		unix.MountSetattr(unix.AT_FDCWD, "/proc", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}),
		namespace.Cover("/run"), os.Mkdir("/run/etc", 0o755), unix.Mount("/etc", "/run/etc", "", unix.MS_BIND|unix.MS_REC, ""))
	// Under sandbox.AsRoot this is a mount of its own, and otherwise none.
	if e := unix.MountSetattr(unix.AT_FDCWD, "/proc/sys/net", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); !errors.Is(e, unix.EINVAL) {
		err = errors.Join(err, e)
	}
	for _, dir := range []string{"/etc", "/opt", "/var/lib", "/usr/local/bin"} {
		if _, missing := os.Stat(dir); missing == nil {
			err = errors.Join(err, namespace.Cover(dir))
		}
	}
	for _, name := range []string{"alternatives", "passwd", "group", "hosts", "resolv.conf", "protocols", "ld.so.cache"} {
		err = errors.Join(err, os.Symlink("/run/etc/"+name, "/etc/"+name))
	}
	return err
}

func (m *machine) write(path, text string) {
	m.t.Helper()
	m.do(func() error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	})
}

// program writes a shell script. Another process does, since a child that a parallel test forks could hold the file open.
func (m *machine) program(path, script string) {
	m.t.Helper()
	m.write("/run/script", "#!/bin/sh\n"+script+"\n")
	m.run("install -D /run/script " + path)
}

func (m *machine) run(command string) {
	m.t.Helper()
	if got := m.shell(command); got.codes[len(got.codes)-1] != "0" {
		m.t.Fatalf("%s: %+v", command, got)
	}
}

// An outcome is what a terminal shows, and the exit code of each part of the pipeline.
type outcome struct {
	output string
	codes  []string
}

const (
	// shellState carries variables and the working directory from one command to the next.
	shellState = "/run/shell-state"
	session    = `set -a; . ` + shellState + `
%s
echo "${PIPESTATUS[*]:-0}" >/run/codes; { export -p; printf 'cd %%q\n' "$PWD"; } >` + shellState
)

// shell types a command. What that leaves in the background ends with the test.
func (m *machine) shell(command string) (got outcome) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	defer cancel()
	m.do(func() error {
		terminal, err := os.CreateTemp("/run", "terminal-") // the test's own directory is read-only here
		if err != nil {
			return err
		}
		defer terminal.Close()
		cmd := exec.CommandContext(ctx, "bash", "-c", fmt.Sprintf(session, command))
		cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = environment, terminal, terminal, &syscall.SysProcAttr{Setpgid: true}
		if err := cmd.Start(); err != nil {
			return err
		}
		m.t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }) // most have ended
		err = cmd.Wait()
		output, errOutput := os.ReadFile(terminal.Name())
		codes, errCodes := os.ReadFile("/run/codes")
		if err := errors.Join(err, errOutput, errCodes); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, output)
		}
		got = outcome{string(output), strings.Fields(string(codes))}
		return nil
	})
	return got
}
