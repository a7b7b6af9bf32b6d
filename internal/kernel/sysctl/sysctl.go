//go:build linux

// Package sysctl reads and writes the network settings of the calling thread's namespace.
package sysctl

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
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

// A Writer changes settings. It looks each directory up once, since that gets
// slower with every network namespace on the machine. It must be closed, and
// stay in one namespace. The zero Writer is ready.
type Writer struct{ dirs map[string]int }

// Ensure writes the value unless the setting has it, and reports whether it wrote.
func (w *Writer) Ensure(k Key, value string) (bool, error) {
	var have []byte
	err := w.use(k, unix.O_RDONLY, func(fd int) error {
		buf := make([]byte, 64)
		n, err := unix.Read(fd, buf)
		have = bytes.TrimSpace(buf[:max(n, 0)])
		return err
	})
	if err == nil && string(have) == value {
		return false, nil
	}
	if err == nil {
		err = w.use(k, unix.O_WRONLY, func(fd int) error {
			_, err := unix.Write(fd, []byte(value))
			return err
		})
	}
	if err != nil {
		return false, fmt.Errorf("set %s to %s: %w", k, value, err)
	}
	return true, nil
}

func (w *Writer) use(k Key, mode int, f func(fd int) error) error {
	parent, name := path.Split(k.path())
	dir, known := w.dirs[parent]
	if !known {
		var err error
		if dir, err = unix.Open(parent, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		if w.dirs == nil {
			w.dirs = map[string]int{}
		}
		w.dirs[parent] = dir
	}
	fd, err := unix.Openat(dir, name, mode|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(f(fd), unix.Close(fd))
}

// Close lets go of the directories.
func (w *Writer) Close() {
	for _, dir := range w.dirs {
		_ = unix.Close(dir) // it was only a path
	}
	w.dirs = nil
}
