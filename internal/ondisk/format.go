//go:build linux

// Package ondisk is what all of a node's stored files share: their format version, and how they are replaced.
package ondisk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

var (
	// ErrNewer means that a later release wrote a file. Such a file is never changed or removed.
	ErrNewer = errors.New("it was written by a newer Plumbline: upgrade this program")
	// ErrDamaged means that a file cannot be made sense of.
	ErrDamaged = errors.New("it is damaged")
)

// CheckFormat refuses a format after the newest that the caller knows.
func CheckFormat(format, newest int) error {
	if format > newest {
		return fmt.Errorf("its format is %d, not %d: %w", format, newest, ErrNewer)
	}
	return nil
}

// CheckFile is [CheckFormat] for a file that is about to be replaced or removed. A missing or damaged one passes.
func CheckFile(path string, newest int) error {
	var head struct{ Version int }
	raw, _ := os.ReadFile(path)
	_ = json.Unmarshal(raw, &head)
	if err := CheckFormat(head.Version, newest); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
