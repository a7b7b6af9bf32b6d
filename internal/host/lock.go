//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// lockLimit bounds the wait for the lock.
const lockLimit = 30 * time.Second

// ErrBusy means that another process held the node's lock for too long.
var ErrBusy = errors.New("another Plumbline process holds the node's lock")

// acquire takes the node's lock, which lasts until the file is closed.
func acquire(dir string) (*os.File, error) {
	path := filepath.Join(dir, lockFile)
	file, err := filelock.Acquire(path, lockLimit)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("%w %s, and did not let go in %s", ErrBusy, path, lockLimit)
	} else if err != nil {
		return nil, fmt.Errorf("lock the node: %w", ondisk.Explain(err))
	}
	return file, nil
}
