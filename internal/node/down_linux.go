package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
)

// asideSuffix makes a CNI file one that no runtime reads.
const asideSuffix = ".down"

// Down removes the CNI file, and then all that [Up] set up but the plugin and the
// sysctls. Unless forced, it is refused while pods run.
func Down(given Dirs, force bool) (*Outcome, error) {
	out := newOutcome()
	dirs, err := given.complete(KubernetesConfDir)
	if err != nil {
		return out, err
	}
	confDirs := []string{dirs.CNIConf, filepath.Join(dirs.CNIConf, netconf.MultusDir)}
	if given.CNIConf == "" {
		confDirs = append(confDirs, NomadConfDir)
	}
	// Only the teardown, under the node's lock, can tell whether pods run. So the
	// file is moved aside for it, and comes back if nothing was taken down.
	var changes []string
	aside, err := setAside(confDirs, dirs.State, out)
	if err == nil {
		changes, err = host.Down(host.Dirs{State: dirs.State, Run: dirs.Run}, force)
	}
	if _, inUse := errors.AsType[*host.InUseError](err); inUse {
		err = fmt.Errorf("%w\n\tor cut them off with --force", err)
	}
	untouched := err != nil && len(changes) == 0
	for _, path := range aside {
		if untouched {
			err = errors.Join(err, os.Rename(path+asideSuffix, path))
			continue
		}
		err = errors.Join(err, removeConflist(path+asideSuffix))
		out.changed("removed %s", path)
	}
	out.Changes = append(out.Changes, changes...)
	if err == nil {
		err = errors.Join(takeBack(given, out), preparation{root: dirs.hostRoot()}.apply(context.Background(), out))
	}
	plugin := filepath.Join(dirs.CNIBin, pluginName)
	if _, missing := os.Stat(plugin); missing == nil && len(out.Changes) > 0 {
		out.note("%s stays, since the runtime needs it to delete pods", plugin)
	}
	return out, err
}

// setAside hides the CNI files that point at the plan in stateDir, and returns their paths.
func setAside(confDirs []string, stateDir string, out *Outcome) (paths []string, err error) {
	for _, dir := range confDirs {
		path := filepath.Join(dir, netconf.FileName)
		data, err := os.ReadFile(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return paths, fmt.Errorf("read the CNI file: %w", err)
		case !netconf.PointsAt(data, stateDir):
			out.note("%s stays, since it does not point at the plan in %s", path, stateDir)
		default:
			if err := os.Rename(path, path+asideSuffix); err != nil {
				return paths, fmt.Errorf("remove the CNI file: %w", err)
			}
			paths = append(paths, path)
		}
	}
	return paths, nil
}
