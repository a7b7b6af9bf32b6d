//go:build linux

package host

import (
	"cmp"
	"errors"
	"path/filepath"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Swap is [datapath.Kernel.Swap] under the node's lock. The change is stored
// first, so that whoever restores the node from its plan does not undo it.
func Swap(dirs Dirs, kernel *datapath.Kernel, before, after *plan.Node) (changes []string, err error) {
	var stored storedPlan
	state := cmp.Or(dirs.State, DefaultStateDir)
	if err := stored.read(state); err != nil {
		return nil, err
	}
	lock, err := acquire(cmp.Or(stored.RunDir, dirs.Run, DefaultRunDir))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := stored.read(state); err != nil {
		return nil, err
	}
	if stored.Members == "" {
		return nil, errors.New("the node's stored plan has no members to change")
	}
	if err := appendMembers(filepath.Join(state, stored.Members), membersChange{Gone: waysOf(before), Come: waysOf(after)}); err != nil {
		return nil, err
	}
	return kernel.Swap(before, after)
}
