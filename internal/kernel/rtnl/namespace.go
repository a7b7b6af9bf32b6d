//go:build linux

package rtnl

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

// A Namespace is another network namespace, held open, with a handle on it.
type Namespace struct {
	Handle
	Path  string
	Inode uint64
	FD    int
}

// OpenNamespace opens the network namespace at path, which must not be the caller's own.
func OpenNamespace(path string) (*Namespace, error) {
	// O_NONBLOCK, or a path that names a pipe would hang.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open network namespace %s: %w", path, err)
	}
	n := &Namespace{Path: path, FD: fd}
	if err := n.connect(); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return n, nil
}

func (n *Namespace) connect() error {
	if kind, err := unix.IoctlRetInt(n.FD, unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		return fmt.Errorf("%s is not a network namespace", n.Path)
	}
	var theirs, ours unix.Stat_t
	if err := errors.Join(unix.Fstat(n.FD, &theirs), unix.Stat(ownNamespace, &ours)); err != nil {
		return fmt.Errorf("identify network namespace %s: %w", n.Path, err)
	}
	if theirs.Ino == ours.Ino {
		return fmt.Errorf("%s is the node's own network namespace", n.Path)
	}
	n.Inode = theirs.Ino
	return n.Do(func() (err error) {
		n.Handle, err = Open()
		return err
	})
}

// Do runs f with the calling thread in the namespace.
func (n *Namespace) Do(f func() error) error {
	runtime.LockOSThread()
	home, err := unix.Open(ownNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("open the node's network namespace: %w", err)
	}
	defer func() { _ = unix.Close(home) }()
	if err := unix.Setns(n.FD, unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter network namespace %s: %w", n.Path, err)
	}
	err = f()
	if err := unix.Setns(home, unix.CLONE_NEWNET); err != nil {
		// Going on would apply the node's settings to the pod.
		panic(fmt.Errorf("leave network namespace %s: %w", n.Path, err))
	}
	runtime.UnlockOSThread()
	return err
}

// Close lets go of the namespace.
func (n *Namespace) Close() {
	n.Handle.Close()
	_ = unix.Close(n.FD) // nothing was written to it
}
