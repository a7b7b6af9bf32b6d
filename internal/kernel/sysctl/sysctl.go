//go:build linux

// Package sysctl reads and writes the network settings of the calling thread's namespace.
package sysctl

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Key is a setting's path below /proc/sys. It has slashes, since a link's name may hold dots.
type Key string

// OfLink is the key of one link's setting. The link may also be "all" or "default".
func OfLink(f cluster.Family, link, name string) Key {
	return Key("net/" + string(f) + "/conf/" + link + "/" + name)
}

func (k Key) path() string { return "/proc/sys/" + string(k) }

// Get returns the setting's value.
func (k Key) Get() (string, error) {
	data, err := os.ReadFile(k.path())
	return strings.TrimSpace(string(data)), err
}

// Set writes the value.
func (k Key) Set(value string) error {
	fd, err := unix.Open(k.path(), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		err = errors.Join(err, unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("set %s to %s: %w", k, value, err)
	}
	return nil
}

// Ensure writes the value unless the setting has it, and reports whether it wrote.
func (k Key) Ensure(value string) (bool, error) {
	if have, err := k.Get(); err != nil || have == value {
		return false, err
	}
	return true, k.Set(value)
}
