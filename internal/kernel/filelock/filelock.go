//go:build linux

// Package filelock takes flock locks with a deadline. Some runtimes set none, and
// would stop the whole node for a plugin that hangs.
package filelock

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// ErrHeld means that another process did not let go in time.
var ErrHeld = errors.New("another process holds the lock")

// Acquire locks the file, which it makes if need be, until it is closed.
func Acquire(path string, limit time.Duration) (*os.File, error) {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 16*time.Millisecond) {
		if file, err := try(path); file != nil || err != nil {
			return file, err
		}
		time.Sleep(pause)
	}
	return nil, ErrHeld
}

// try returns nil if the lock is taken.
func try(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, file.Close()
	} else if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// Its last holder may have removed the file, and a lock on a removed file keeps nobody out.
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(path)
	if errHeld != nil || errNamed != nil || !os.SameFile(held, named) {
		return nil, file.Close()
	}
	return file, nil
}
