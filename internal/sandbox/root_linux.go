package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// AsRoot is [Main] for tests that run kubelets and containers. Those need the
// real root, so whatever a user namespace would have kept them from is sealed by hand.
func AsRoot(m *testing.M, more ...Programs) {
	os.Exit(run(m.Run, append([]Programs{OurCommand, OurPlugin}, more...), runAsRoot, seal))
}

// HostOf returns the network namespace of a process as a host.
func HostOf(tb testing.TB, name string, pid int) *Host {
	tb.Helper()
	return newHost(tb, name, func(path string) (*namespace.Net, error) { return namespace.Adopt(path, pid) })
}

// A cgroup namespace has its root where the process is at the time, so the order matters.
const enterCgroups = `for dir in $CGROUPS; do echo 0 >"$dir/cgroup.procs"; done; exec unshare --cgroup "$@"`

func runAsRoot(cmd *exec.Cmd) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("these tests run containers, and need root")
	}
	cgroups, err := makeCgroups(fmt.Sprint("plumbline-sandbox-", os.Getpid()))
	defer func() {
		if left := removeCgroups(cgroups); left != nil {
			err = left
		}
	}()
	if err != nil {
		return err
	}
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-ec", enterCgroups, "sh"}, cmd.Args...)
	cmd.Env = append(cmd.Env, "CGROUPS="+strings.Join(cgroups, " "))
	// When the first process of a PID namespace ends, so do all others, and with them their mounts.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	wait, err := namespace.Start(cmd)
	if err != nil {
		return err
	}
	return wait()
}

// standIns are files that programs find in place of the machine's. The sysctls
// belong to no namespace, and a kubelet would write these values to them.
var standIns = map[string]string{
	"/proc/sys/vm/overcommit_memory":      "1",
	"/proc/sys/vm/panic_on_oom":           "0",
	"/proc/sys/kernel/panic":              "10",
	"/proc/sys/kernel/panic_on_oops":      "1",
	"/proc/sys/kernel/keys/root_maxkeys":  "1000000",
	"/proc/sys/kernel/keys/root_maxbytes": "25000000",
	"/etc/resolv.conf":                    "nameserver 127.0.0.1",
	"/etc/hosts":                          "127.0.0.1 localhost\n::1 localhost",
}

func seal() error {
	if err := prepare(); err != nil {
		return err
	}
	for _, step := range []func() error{sealSys, sealSysctls, mountStandIns} {
		if err := step(); err != nil {
			return fmt.Errorf("seal the sandbox: %w", err)
		}
	}
	if err := unix.Sethostname([]byte("localhost")); err != nil {
		return fmt.Errorf("name the sandbox: %w", err)
	}
	return namespace.Cover("/var/log")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func makeReadOnly(target string) error {
	return mount("none", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

// sealSys leaves nothing writable in /sys but the sandbox's own cgroups.
func sealSys() error {
	mounted, err := hierarchies()
	if err != nil {
		return err
	}
	// Hiding the old cgroup mounts is not enough, as runc reads mountinfo.
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount /sys: %w", err)
	}
	if err := errors.Join(mount("sysfs", "/sys", "sysfs", 0, ""), makeReadOnly("/sys"), namespace.Cover("/sys/fs/cgroup")); err != nil {
		return err
	}
	// Programs look here to tell whether to ask a cloud's metadata service.
	const firmware = "/sys/class/dmi"
	if _, err := os.Stat(firmware); err == nil {
		if err := namespace.Cover(firmware); err != nil {
			return err
		}
	}
	for _, h := range mounted {
		if err := os.MkdirAll(h.mount, 0o755); err != nil {
			return err
		}
		if err := mount(h.kind, h.mount, h.kind, 0, h.controllers); err != nil {
			return err
		}
	}
	return delegateControllers()
}

func sealSysctls() error {
	for _, dir := range []string{"/proc/sys", "/proc/sys/net"} {
		if err := mount(dir, dir, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return makeReadOnly("/proc/sys")
}

func mountStandIns() error {
	for path, text := range standIns {
		if _, err := os.Stat(path); err != nil {
			continue // what is not there cannot leak
		}
		file := filepath.Join("/run", "stand-in-"+filepath.Base(path))
		if err := os.WriteFile(file, []byte(text+"\n"), 0o644); err != nil {
			return err
		}
		if err := mount(file, path, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}
