//go:build linux

package ondisk

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// Write replaces the file at one stroke, unless it has the data already, and reports whether it did.
// The caller must be its only writer.
func Write(path string, data []byte) (bool, error) {
	staged, err := Stage(path, data)
	if err != nil {
		return false, err
	}
	defer staged.Discard()
	return staged.Commit()
}

// A Staged file is on the disk under another name, so that committing it needs no more room.
// The nil one has nothing to change.
type Staged struct {
	path    string
	pending *renameio.PendingFile
}

// Stage is the first half of [Write].
func Stage(path string, data []byte) (_ *Staged, err error) {
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, data) {
		return nil, nil
	}
	RemoveUnfinished(path, 0)
	s, dir := &Staged{path: path}, filepath.Dir(path)
	if err = os.MkdirAll(dir, 0o755); err == nil {
		s.pending, err = renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithPermissions(0o644), renameio.WithExistingPermissions())
	}
	if err != nil {
		return nil, failed(path, err)
	}
	if _, err = s.pending.Write(data); err == nil {
		err = s.pending.Sync() // some file systems find only now that they are full
	}
	if err != nil {
		s.Discard()
		return nil, failed(path, err)
	}
	return s, nil
}

// Commit puts the file in its place, and reports whether there was anything to put.
func (s *Staged) Commit() (bool, error) {
	if s == nil {
		return false, nil
	}
	if err := s.pending.CloseAtomicallyReplace(); err != nil {
		return false, failed(s.path, err)
	}
	return true, nil
}

// Discard removes a file that was not committed.
func (s *Staged) Discard() {
	if s != nil {
		_ = s.pending.Cleanup() // or else the next write does
	}
}

// RemoveUnfinished removes what killed writers of the file left at least so long ago. One that stays does no harm.
func RemoveUnfinished(path string, age time.Duration) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if digits, ok := strings.CutPrefix(e.Name(), "."+name); !ok || digits == "" || strings.Trim(digits, "0123456789") != "" {
			continue
		}
		if info, err := e.Info(); err == nil && (age == 0 || time.Since(info.ModTime()) >= age) {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// failed leaves out the temporary name, which differs each time, and would keep a log from seeing a repeat.
func failed(path string, err error) error {
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		err = cause
	}
	return Explain(&os.PathError{Op: "write", Path: path, Err: err})
}

func remedy(err error) string {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "free some space on that file system"
	case errors.Is(err, syscall.EROFS):
		return "mount it read-write"
	}
	return ""
}

type unwritableError struct{ error }

func (e unwritableError) Error() string { return e.error.Error() + ": " + remedy(e.error) }
func (e unwritableError) Unwrap() error { return e.error }

// Explain adds the remedy to the error of a file system that is full or read-only.
func Explain(err error) error {
	if remedy(err) == "" || Unwritable(err) {
		return err
	}
	return unwritableError{err}
}

// Unwritable reports whether [Explain] knew the error. The kernel's tables can be full too, and those errors never pass through it.
func Unwritable(err error) bool {
	_, ok := errors.AsType[unwritableError](err)
	return ok
}
