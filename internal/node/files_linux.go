package node

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

const pluginName = netconf.PluginName

// complete fills in the defaults and makes the paths absolute, as a runtime starts the plugin elsewhere.
func (d Dirs) complete(confDir string) (Dirs, error) {
	d = Dirs{
		State: cmp.Or(d.State, DefaultStateDir), Run: cmp.Or(d.Run, DefaultRunDir),
		CNIConf: cmp.Or(d.CNIConf, confDir), CNIBin: cmp.Or(d.CNIBin, DefaultBinDir), HostRoot: d.HostRoot,
	}
	for _, dir := range []*string{&d.State, &d.Run, &d.CNIConf, &d.CNIBin} {
		absolute, err := filepath.Abs(*dir)
		if err != nil {
			return Dirs{}, fmt.Errorf("find %s: %w", *dir, err)
		}
		*dir = absolute
	}
	return d, nil
}

// checkWritable tells whether files could be written in dir, without making it.
func checkWritable(dir, flag string) error {
	at := dir
	info, err := os.Stat(at)
	for errors.Is(err, fs.ErrNotExist) && at != filepath.Dir(at) {
		at = filepath.Dir(at)
		info, err = os.Stat(at)
	}
	switch {
	case err != nil:
	case !info.IsDir():
		err = unix.ENOTDIR
	default:
		err = unix.Faccessat(unix.AT_FDCWD, at, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	if errors.Is(err, unix.EROFS) {
		return fmt.Errorf("cannot write to %s: %w\n\tmount it read-write, or name another directory with %s", dir, err, flag)
	} else if err != nil {
		return fmt.Errorf("cannot write to %s: %w\n\trun as root, or name another directory with %s", dir, err, flag)
	}
	return nil
}

// A file is one that the node should have.
type file struct {
	path string
	data []byte
	// source, if set, is a file to copy in place of data. An agent compares the plugin often, and must stay small.
	source string
	mode   fs.FileMode
	// flag is the one that moves it.
	flag string
}

func (f file) copyTo(w io.Writer) error {
	if f.source == "" {
		_, err := w.Write(f.data)
		return err
	}
	source, err := os.Open(f.source)
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.Copy(w, source)
	return err
}

func (f file) current() bool {
	info, err := os.Stat(f.path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&f.mode&0o100 != f.mode&0o100 {
		return false
	}
	want, have := sha256.New(), sha256.New()
	return f.copyTo(want) == nil && file{source: f.path}.copyTo(have) == nil && bytes.Equal(want.Sum(nil), have.Sum(nil))
}

func (f file) checkWritable() error {
	if info, err := os.Stat(f.path); err == nil && info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a directory\n\tremove it, or name another place with %s", f.path, f.flag)
	}
	return checkWritable(filepath.Dir(f.path), f.flag)
}

// write replaces the file at one stroke. Until then its name ends in digits, so
// that no runtime reads it: one malformed CNI file keeps Nomad from starting.
func (f file) write() error {
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	ondisk.RemoveUnfinished(f.path, time.Minute) // a younger one may be another writer's
	pending, err := renameio.NewPendingFile(f.path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(f.mode))
	if err != nil {
		return err
	}
	if err = f.copyTo(pending); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return ondisk.Explain(errors.Join(err, pending.Cleanup()))
}

// pluginFile returns the plugin that came with this executable. Where none did,
// it returns the installed one, which a package may have put there.
func pluginFile(binDir string) (file, error) {
	f := file{path: filepath.Join(binDir, pluginName), mode: 0o755, flag: "--cni-bin-dir"}
	self, err := os.Executable()
	if err != nil {
		return f, fmt.Errorf("find %s: %w", pluginName, err)
	}
	for _, source := range []string{filepath.Join(filepath.Dir(self), pluginName), f.path} {
		if _, err = os.Stat(source); !errors.Is(err, fs.ErrNotExist) {
			f.source = source
			return f, err
		}
	}
	return f, fmt.Errorf("%s is neither beside %s nor in %s\n\tput it in one of the two", pluginName, self, binDir)
}
