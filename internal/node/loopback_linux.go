package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// InstallLoopback gives the runtime a loopback plugin if it has none: containerd starts
// no pod without one. The directories must be filled in.
//
// It is a copy of ours, which answers to that name. A link would let whoever
// later copies the reference plugins here overwrite ours through it.
func InstallLoopback(dirs Dirs) (changes []string, err error) {
	path := filepath.Join(dirs.CNIBin, "loopback")
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil, nil // Up says what is wrong with the directory
	}
	f, err := pluginFile(dirs.CNIBin)
	if err != nil {
		return nil, err
	}
	f.path = path
	if err := f.checkWritable(); err != nil {
		return nil, err
	}
	if err := f.write(); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	return []string{"wrote " + path}, nil
}
