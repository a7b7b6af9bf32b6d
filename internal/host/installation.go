//go:build linux

package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// InstallationFile is the name of an [Installation] beside the plugins.
const InstallationFile = ".plumbline.json"

// An Installation is what the stand-ins for the reference plugins need to know, and
// a configuration for those cannot tell them. The zero one needs no file.
type Installation struct {
	StateDir string `json:"stateDir,omitempty"`
	RunDir   string `json:"runDir,omitempty"`
	// HandBack leaves all attachments but our own to the next plugins of the same names.
	HandBack bool `json:"handBack,omitempty"`
}

// StandIns are the reference plugins that our plugin plays when it is run under their names.
func StandIns() []string { return []string{"bridge", "firewall", "host-local", "loopback", "portmap"} }

// Dirs returns where the node's state is.
func (i Installation) Dirs() Dirs { return Dirs{State: i.StateDir, Run: i.RunDir} }

// ReadInstallation reads that of the plugins in dir.
func ReadInstallation(dir string) (i Installation, err error) {
	path := filepath.Join(dir, InstallationFile)
	raw, err := os.ReadFile(path)
	if err == nil {
		err = decode(raw, &i)
	}
	if errors.Is(err, ondisk.ErrNewer) {
		return Installation{}, fmt.Errorf("read %s: %w", path, err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Installation{}, fmt.Errorf("read %s: %w; run `plumbline node install --as-reference` again, with the same directories", path, err)
	}
	return i, nil
}

// Encode returns the file's content.
func (i Installation) Encode() []byte {
	raw, _ := json.Marshal(struct { // strings and booleans always encode
		Version int `json:"version"`
		Installation
	}{formatVersion, i})
	return append(raw, '\n')
}
