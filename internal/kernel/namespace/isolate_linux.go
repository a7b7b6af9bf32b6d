package namespace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Isolate makes cmd run as root and first process of fresh user, network, mount
// and PID namespaces, and die with its parent. Start it with [Start].
func Isolate(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	attr := cmd.SysProcAttr
	attr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getegid(), Size: 1}}
	attr.Pdeathsig = syscall.SIGKILL
}

// Start starts cmd and returns a function that waits for it, in place of cmd.Wait.
//
// The kernel sends Pdeathsig when the thread that forked ends, not the process,
// and Go ends a thread when a goroutine returns while locked to it. So Start
// keeps a thread to itself for as long as cmd runs.
func Start(cmd *exec.Cmd) (wait func() error, err error) {
	started, ended := make(chan error), make(chan struct{})
	var result error
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			result = cmd.Wait()
			close(ended)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s in new namespaces: %w", cmd.Path, err)
	}
	return func() error { <-ended; return result }, nil
}

// Prepare readies the namespaces of a process that [Isolate] started: its mounts
// become private, /run is empty, /proc is its own where the kernel allows
// that, and lo is up. In any other process it changes nothing and fails.
func Prepare() error {
	if err := checkFresh(); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := Cover("/run"); err != nil {
		return err
	}
	// A container that masks parts of /proc forbids a fresh one. The old one
	// serves: /proc/thread-self and /proc/sys/net follow whoever reads them.
	err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return raiseLoopback()
}

// Cover hides what is in dir behind an empty file system in memory. Call it only after [Prepare].
func Cover(dir string) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
	}
	return nil
}

// checkFresh keeps a stray call from hiding the real /run. A container's first
// process has PID 1 too, but its loopback is already up.
func checkFresh() error {
	errStray := errors.New("this process was not started in namespaces of its own")
	if os.Getpid() != 1 {
		return errStray
	}
	return withLoopback(func(_ int, lo *unix.Ifreq) error {
		if lo.Uint16()&unix.IFF_UP != 0 {
			return errStray
		}
		return nil
	})
}

func raiseLoopback() error {
	return withLoopback(func(socket int, lo *unix.Ifreq) error {
		lo.SetUint16(lo.Uint16() | unix.IFF_UP)
		if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo); err != nil {
			return fmt.Errorf("bring lo up: %w", err)
		}
		return nil
	})
}

// withLoopback calls use with a socket in the thread's namespace and the flags of its lo.
func withLoopback(use func(socket int, lo *unix.Ifreq) error) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer unix.Close(socket)
	lo, err := unix.NewIfreq("lo")
	if err == nil {
		err = unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, lo)
	}
	if err != nil {
		return fmt.Errorf("read the flags of lo: %w", err)
	}
	return use(socket, lo)
}
