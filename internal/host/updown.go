//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Up makes want the node's plan: it applies it, stores it, and says what that
// changed. If it fails, the node keeps the plan that it had. A change that
// running pods would not survive is an [*InUseError].
func Up(dirs Dirs, want *plan.Node) (changes []string, err error) {
	if len(want.Network.Stacks) == 0 {
		return nil, errors.New("the plan gives pods no addresses: set pods.addresses or pods.cidrs")
	}
	if dirs, err = dirs.absolute(); err != nil {
		return nil, err
	}
	n, err := openToReplace(dirs)
	if err != nil {
		return nil, err
	}
	defer n.close()
	if dirs.Run != "" && dirs.Run != n.dirs.Run {
		return nil, fmt.Errorf("this node keeps its leases in %s, not %s: use that, or run `plumbline node down` first", n.dirs.Run, dirs.Run)
	}
	if dirs.State != "" && dirs.State != n.dirs.State {
		return nil, fmt.Errorf("this node keeps its plan in %s, not %s: use that, or run `plumbline node down` first", n.dirs.State, dirs.State)
	}
	next, err := newStoredPlan(want, n.dirs.Run)
	if err != nil {
		return nil, err
	}
	before := n.checkpoint()
	if err := n.makeRoom(want); err != nil {
		return nil, err
	}
	// Before the kernel changes, or an agent on a full disk would go to and fro at every pass.
	staged, err := next.stage(n.dirs.State)
	defer staged.discard()
	if err != nil {
		return nil, fmt.Errorf("store the plan: %w", err)
	}
	n.stored, n.former = next, before.plans
	if changes, err = n.apply(""); ondisk.Unwritable(err) {
		return nil, err // it stopped before the kernel, and going back would repair the node unreported
	} else if err != nil {
		return nil, errors.Join(err, n.revert(before, ""))
	}
	path := filepath.Join(n.dirs.State, planFile)
	wrote, err := staged.commit()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("store the plan: %w", err), n.revert(before, ""))
	}
	if wrote {
		removeMembers(n.dirs.State, next.Members)
		changes = append(changes, "wrote "+path)
	}
	return changes, nil
}

// absolute is for directories that are stored, since the plugin runs elsewhere.
func (d Dirs) absolute() (Dirs, error) {
	for _, dir := range []*string{&d.State, &d.Run} {
		if *dir == "" {
			continue
		}
		abs, err := filepath.Abs(*dir)
		if err != nil {
			return d, fmt.Errorf("find directory %s: %w", *dir, err)
		}
		*dir = abs
	}
	return d, nil
}

// A checkpoint is the node's plans before a change.
type checkpoint struct {
	stored storedPlan
	record record
	plans  []*plan.Node
}

func (n *node) checkpoint() checkpoint { return checkpoint{n.stored, n.record, n.plans()} }

func (n *node) revert(to checkpoint, spare string) error {
	n.former = n.plans()
	n.stored, n.record = to.stored, to.record
	if len(n.plans()) == 0 {
		// Their plan was lost, and going back to none would take their interfaces away.
		if pods, err := n.livePods(""); len(pods) > 0 || err != nil {
			return err
		}
	}
	if _, err := n.apply(spare); err != nil {
		return fmt.Errorf("go back to the previous plan: %w", err)
	}
	return nil
}

// Down removes all that is ours from the kernel, standalone networks included,
// then the leases and the stored plan. While pods run it is an [*InUseError],
// unless forced, which takes their interfaces away. Sysctls stay as they are.
func Down(dirs Dirs, force bool) (changes []string, err error) {
	n, err := openToReplace(dirs)
	if err != nil {
		return nil, err
	}
	defer n.close()
	// Whatever a later release wrote is found before anything is removed.
	pods, err := n.livePods("")
	if err := errors.Join(err, ipam.CheckPoolFiles(n.dirs.State)); err != nil {
		return nil, err
	}
	if !force {
		if err := inUse("take the pod network down", pods); err != nil {
			return nil, err
		}
	}
	if err := unix.Access(n.dirs.State, unix.W_OK); errors.Is(err, unix.EROFS) && n.stored.Plan != nil {
		return nil, ondisk.Explain(fmt.Errorf("remove the plan from %s: %w", n.dirs.State, err))
	}
	// First, so that if we stop halfway, the next ADD knows that the kernel is out of step.
	if _, err := removeIfThere(filepath.Join(n.dirs.Run, recordFile)); err != nil {
		return nil, err
	}
	if changes, err = n.kernel.Apply(datapath.State{Former: n.plans()}); err != nil {
		return changes, err
	}
	if err := n.leases.Clear(); err != nil {
		return changes, fmt.Errorf("remove the leases: %w", err)
	}
	dropped, err := DropPool(n.dirs.State)
	if changes = append(changes, dropped...); err != nil {
		return changes, err
	}
	path := filepath.Join(n.dirs.State, planFile)
	if removed, err := removeIfThere(path); err != nil {
		return changes, err
	} else if removed {
		changes = append(changes, "removed "+path)
	}
	removeMembers(n.dirs.State, "")
	for _, name := range []string{recordCopy, policySocket, lockFile} {
		if _, err := removeIfThere(filepath.Join(n.dirs.Run, name)); err != nil {
			return changes, err
		}
	}
	_ = os.Remove(n.dirs.Run) // fails if it holds anything of someone else's
	return changes, nil
}
