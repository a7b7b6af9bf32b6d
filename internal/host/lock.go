//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// lockLimit bounds the wait for the lock. Some runtimes set no deadline, and
// would stop the whole node for a plugin that hangs.
const lockLimit = 30 * time.Second

// ErrBusy means that another process held the node's lock for too long.
var ErrBusy = errors.New("another Plumbline process holds the node's lock")

// acquire takes the node's lock, which lasts until the file is closed.
func acquire(dir string) (*os.File, error) {
	path := filepath.Join(dir, lockFile)
	deadline := time.Now().Add(lockLimit)
	for pause := time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 16*time.Millisecond) {
		file, err := tryLock(path)
		if err != nil {
			return nil, fmt.Errorf("lock the node: %w", err)
		}
		if file != nil {
			return file, nil
		}
		time.Sleep(pause)
	}
	return nil, fmt.Errorf("%w %s, and did not let go in %s", ErrBusy, path, lockLimit)
}

// tryLock returns nil if the lock is taken.
func tryLock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, file.Close()
	} else if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// Down removes the file, and a lock on a removed file keeps nobody out.
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(path)
	if errHeld != nil || errNamed != nil || !os.SameFile(held, named) {
		return nil, file.Close()
	}
	return file, nil
}
