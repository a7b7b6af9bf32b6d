//go:build linux

// Package filelock takes flock locks with a deadline. Some runtimes set none, and
// would stop the whole node for a plugin that hangs.
package filelock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ErrHeld means that another process did not let go in time.
var ErrHeld = errors.New("another process holds the lock")

// Acquire locks the file, which it makes if need be, until it is closed. It sleeps in the
// kernel's queue: a crowd that polled would take the processors from the lock's holder.
func Acquire(path string, limit time.Duration) (*os.File, error) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		file, err := open(path)
		if err != nil {
			return nil, err
		}
		if err = flock(file, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			err = wait(file, deadline)
		}
		// Its last holder may have removed the file, and a lock on a removed file keeps nobody out.
		if err == nil && isAt(file, path) {
			return file, nil
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	return nil, ErrHeld
}

func open(path string) (*os.File, error) {
	const flags = os.O_RDONLY | os.O_CREATE | unix.O_NONBLOCK
	if file, err := os.OpenFile(path, flags, 0o600); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, flags, 0o600)
}

func isAt(file *os.File, path string) bool {
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(path)
	return errHeld == nil && errNamed == nil && os.SameFile(held, named)
}

func flock(file *os.File, how int) error {
	for {
		if err := unix.Flock(int(file.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// turns has a channel for each file, which is full while a thread of this process waits for it. Nothing
// calls such a thread back, so an agent that kept trying would otherwise gain one each time.
var turns sync.Map

// wait locks the file. After the deadline, closing the file gives up its place.
func wait(file *os.File, deadline time.Time) error {
	var id unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &id); err != nil {
		return err
	}
	entry, _ := turns.LoadOrStore([2]any{id.Dev, id.Ino}, make(chan struct{}, 1))
	turn, late := entry.(chan struct{}), time.After(time.Until(deadline))
	select {
	case turn <- struct{}{}:
	case <-late:
		return ErrHeld
	}
	// The lock lasts until both descriptors are closed, so one that comes too late is dropped at once.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		<-turn
		return err
	}
	locked := make(chan error, 1)
	go func() {
		twin := os.NewFile(uintptr(fd), file.Name())
		err := flock(twin, unix.LOCK_EX)
		locked <- errors.Join(err, twin.Close())
		<-turn
	}()
	select {
	case err := <-locked:
		return err
	case <-late:
		return ErrHeld
	}
}
