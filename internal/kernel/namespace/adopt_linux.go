package namespace

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Adopt mounts the network namespace of a process at path, which must not exist.
func Adopt(path string, pid int) (*Net, error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, fmt.Errorf("find a process's network namespace: %w", err)
	}
	defer theirs.Close()
	return create(path, func() error { return unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET) })
}
