package namespace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNet = "/proc/thread-self/ns/net"

// A Net is a network namespace that has a path, as a runtime gives one to a plugin.
type Net struct {
	path string
	file *os.File
}

// New makes a network namespace with lo up and mounts it at path, which must not exist.
func New(path string) (*Net, error) { return create(path, raiseLoopback) }

// NewBare is [New] with lo left down, as a runtime leaves it.
func NewBare(path string) (*Net, error) { return create(path, func() error { return nil }) }

func create(path string, setUp func() error) (*Net, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("make network namespace: %w", err)
	}
	if err := unix.Mknod(path, unix.S_IFREG|0o444, 0); err != nil {
		return nil, fmt.Errorf("make network namespace %s: %w", path, err)
	}
	n := &Net{path: path}
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if err := setUp(); err != nil {
			return err
		}
		if n.file, err = os.Open(threadNet); err != nil {
			return err
		}
		if err := unix.Mount(threadNet, path, "", unix.MS_BIND, ""); err != nil {
			return errors.Join(err, n.file.Close())
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("make network namespace %s: %w", path, errors.Join(err, os.Remove(path)))
	}
	return n, nil
}

// Path is where the namespace is mounted.
func (n *Net) Path() string { return n.path }

// FD is a descriptor of the namespace, good until [Net.Close].
func (n *Net) FD() int { return int(n.file.Fd()) }

// Do runs f on a thread that is in the namespace. Sockets that f opens and
// processes that it starts stay there; goroutines that it starts are not there.
func (n *Net) Do(f func() error) error { return visit(n.join, f) }

// Enter is [Net.Do] in two halves: the calling goroutine is in the namespace until it calls leave.
func (n *Net) Enter() (leave func() error, err error) { return enter(n.join) }

func (n *Net) join() error { return unix.Setns(n.FD(), unix.CLONE_NEWNET) }

// Close unmounts the namespace. The kernel removes it once no process or socket
// is left in it. A second Close does nothing.
func (n *Net) Close() error {
	err := n.file.Close()
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	if err := errors.Join(err, unix.Unmount(n.path, unix.MNT_DETACH), os.Remove(n.path)); err != nil {
		return fmt.Errorf("remove network namespace %s: %w", n.path, err)
	}
	return nil
}

// visit runs f after move has moved the thread, and moves the thread back even
// if f panics or ends its goroutine, as a failing test does.
func visit(move, f func() error) (err error) {
	leave, err := enter(move)
	if err != nil {
		return err
	}
	defer func() {
		if astray := leave(); astray != nil {
			err = errors.Join(err, astray)
		}
	}()
	return f()
}

func enter(move func() error) (leave func() error, err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNet)
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("find this thread's network namespace: %w", err)
	}
	if err := move(); err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("enter network namespace: %w", errors.Join(err, home.Close()))
	}
	return func() error {
		defer home.Close()
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			// The thread stays locked, so that no other goroutine runs astray on it.
			return fmt.Errorf("leave network namespace: %w", err)
		}
		runtime.UnlockOSThread()
		return nil
	}, nil
}
