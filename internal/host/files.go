//go:build linux

package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	planFile   = "plan.json"    // in the state directory
	recordFile = "applied.json" // in the run directory
	lockFile   = "lock"         // in the run directory

	// formatVersion rises when an older program would misread either file.
	formatVersion = 1
)

// ErrNewerFormat means that a later release of Plumbline wrote a file.
var ErrNewerFormat = errors.New("it was written by a newer Plumbline: upgrade this program")

// errDamaged means that a file cannot be made sense of.
var errDamaged = errors.New("it is damaged")

// A storedPlan is what `node up` leaves for the plugin. Its Plan is nil if there is none.
type storedPlan struct {
	Version int    `json:"version"`
	RunDir  string `json:"runDir"`
	// Plan lacks the ways to the other nodes if Members names the file beside it that has them.
	Plan    *plan.Node `json:"plan"`
	Members string     `json:"members,omitempty"`

	raw, rawMembers []byte
	// whole is Plan with those ways, once something has needed them.
	whole *plan.Node
}

func (s *storedPlan) read(dir string) error {
	path := filepath.Join(dir, planFile)
	raw, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		*s = storedPlan{}
		return nil
	case err != nil:
		return fmt.Errorf("read the node's plan: %w", err)
	case s.raw != nil && bytes.Equal(raw, s.raw):
		return nil
	}
	*s = storedPlan{raw: raw}
	if err = decode(raw, s); err == nil && s.Plan == nil {
		err = errDamaged
	}
	if errors.Is(err, errDamaged) {
		return fmt.Errorf("read the node's plan %s: %w; remove it and run `plumbline node up`", path, err)
	} else if err != nil {
		return fmt.Errorf("read the node's plan %s: %w", path, err)
	}
	return nil
}

func newStoredPlan(p *plan.Node, runDir string) (storedPlan, error) {
	s := storedPlan{Version: formatVersion, RunDir: runDir, Plan: p, whole: p}
	if err := s.setMembersAside(); err != nil {
		return s, err
	}
	raw, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return s, fmt.Errorf("encode the node's plan: %w", err)
	}
	raw = append(raw, '\n')
	s.raw = raw
	return s, nil
}

// write stores the plan at one stroke, since the file that it names is there first. It reports whether it had to.
func (s *storedPlan) write(dir string) (wrote bool, err error) {
	if s.Members != "" {
		if wrote, err = writeIfChanged(filepath.Join(dir, s.Members), s.rawMembers); err != nil {
			return false, err
		}
	}
	replaced, err := writeIfChanged(filepath.Join(dir, planFile), s.raw)
	if replaced {
		removeMembers(dir, s.Members)
	}
	return wrote || replaced, err
}

// A record is what has been applied in this boot.
type record struct {
	Version int    `json:"version"`
	Boot    string `json:"boot"`
	// StateDir is where the node's own plan was found, if it has one.
	StateDir string `json:"stateDir,omitempty"`
	// Standalone are the networks that CNI configurations described by themselves.
	Standalone []*plan.Node `json:"standalone,omitempty"`
	// Applied is the node's fingerprint after the last full apply.
	Applied string `json:"applied"`
}

// read takes a record that is missing, damaged or of another boot for an empty one.
func (r *record) read(dir, boot string) error {
	path := filepath.Join(dir, recordFile)
	raw, err := os.ReadFile(path)
	if err == nil {
		err = decode(raw, r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if err != nil || r.Boot != boot {
		*r = record{Version: formatVersion, Boot: boot}
	}
	return nil
}

func (r *record) write(dir string) error {
	raw, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encode %s: %w", recordFile, err)
	}
	_, err = writeIfChanged(filepath.Join(dir, recordFile), raw)
	return err
}

func decode(raw []byte, into any) error {
	var head struct{ Version int }
	if err := json.Unmarshal(raw, &head); err == nil && head.Version > formatVersion {
		return fmt.Errorf("its format is %d, not %d: %w", head.Version, formatVersion, ErrNewerFormat)
	}
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}

// writeIfChanged replaces the file atomically, and reports whether it had to.
func writeIfChanged(path string, data []byte) (bool, error) {
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, data) {
		return false, nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	if err := renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(dir)); err != nil {
		return false, fmt.Errorf("write %s: %w", path, err)
	}
	return true, nil
}

// removeIfThere reports whether there was a file to remove.
func removeIfThere(path string) (bool, error) {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
