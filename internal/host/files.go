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

	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	planFile   = "plan.json"    // in the state directory
	recordFile = "applied.json" // in the run directory
	recordCopy = "applied-copy.json"
	lockFile   = "lock" // in the run directory

	// formatVersion rises when an older program would misread either file.
	formatVersion = 1
)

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
		err = ondisk.ErrDamaged
	}
	if errors.Is(err, ondisk.ErrDamaged) {
		*s = storedPlan{}
		return fmt.Errorf("read the node's plan %s: %w; run `plumbline node up`, or the agent, which write it again", path, err)
	} else if err != nil {
		*s = storedPlan{}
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

// A stagedPlan is on the disk, and not yet in its place.
type stagedPlan struct {
	members, plan *ondisk.Staged
}

func (s *storedPlan) stage(dir string) (staged stagedPlan, err error) {
	if s.Members != "" {
		if staged.members, err = ondisk.Stage(filepath.Join(dir, s.Members), s.rawMembers); err != nil {
			return staged, err
		}
	}
	staged.plan, err = ondisk.Stage(filepath.Join(dir, planFile), s.raw)
	return staged, err
}

// commit stores the plan at one stroke, since the file that it names is there first. It reports whether it had to.
func (s stagedPlan) commit() (bool, error) {
	wrote, err := s.members.Commit()
	if err != nil {
		return false, err
	}
	replaced, err := s.plan.Commit()
	return wrote || replaced, err
}

func (s stagedPlan) discard() {
	s.members.Discard()
	s.plan.Discard()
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

// read takes a record that is missing, of another boot, or damaged with its copy, for an empty one.
func (r *record) read(dir, boot string) error {
	err := r.readFile(filepath.Join(dir, recordFile))
	if errors.Is(err, ondisk.ErrDamaged) {
		err = r.readFile(filepath.Join(dir, recordCopy))
		r.Applied = "" // so that it is written again
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ondisk.ErrDamaged) {
		return err
	}
	if err != nil || r.Boot != boot {
		*r = record{Version: formatVersion, Boot: boot}
	}
	return nil
}

func (r *record) readFile(path string) error {
	raw, err := os.ReadFile(path)
	if *r = (record{}); err == nil {
		err = decode(raw, r)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// write keeps a copy, since nothing else on the node describes the standalone networks.
func (r *record) write(dir string) error {
	raw, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encode %s: %w", recordFile, err)
	}
	if _, err := ondisk.Write(filepath.Join(dir, recordFile), raw); err != nil {
		return err
	}
	if _, err := ondisk.Write(filepath.Join(dir, recordCopy), raw); err != nil {
		_ = os.Remove(filepath.Join(dir, recordCopy)) // none is better than an outdated one
	}
	return nil
}

func decode(raw []byte, into any) error {
	var head struct{ Version int }
	_ = json.Unmarshal(raw, &head) // the second pass reports it
	if err := ondisk.CheckFormat(head.Version, formatVersion); err != nil {
		return err
	}
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("%w: %w", ondisk.ErrDamaged, err)
	}
	return nil
}

// removeIfThere reports whether there was a file to remove.
func removeIfThere(path string) (bool, error) {
	ondisk.RemoveUnfinished(path, 0)
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, ondisk.Explain(err)
}
