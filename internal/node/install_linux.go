package node

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// Install puts the plugin in the directory for plugins, and if asked, links to it under the
// reference plugins' names. If a file that is not ours has one of the names, it writes nothing.
func Install(r InstallRequest) (*Outcome, error) {
	out := newOutcome()
	dirs, err := r.Dirs.complete(KubernetesConfDir)
	if err != nil {
		return out, err
	}
	names := []string{pluginName}
	if r.AsReference {
		names = append(names, host.StandIns()...)
	}
	if err := errors.Join(checkWritable(dirs.CNIBin, "--cni-bin-dir"), checkOurs(dirs.CNIBin, names)); err != nil {
		return out, err
	}
	if _, err := host.ReadInstallation(dirs.CNIBin); errors.Is(err, ondisk.ErrNewer) {
		return out, err
	}
	plugin, err := pluginFile(dirs.CNIBin)
	if err != nil {
		return out, err
	}
	if err := plugin.ensure(out); err != nil || !r.AsReference {
		return out, err
	}
	// Before the links, which a runtime may call at once.
	if err := writeInstallation(dirs, r.HandBack, out); err != nil {
		return out, err
	}
	for _, name := range host.StandIns() {
		path := filepath.Join(dirs.CNIBin, name)
		if target, _ := os.Readlink(path); target == pluginName {
			continue
		}
		if err := renameio.Symlink(pluginName, path); err != nil {
			return out, fmt.Errorf("write %s: %w", path, err)
		}
		out.changed("wrote %s", path)
	}
	for _, program := range datapath.LegacyReferenceRules() {
		out.note("the reference plugins have rules in %s, which Plumbline cannot reach: those of running pods will stay when they stop, "+
			"and each DEL will log the command that removes them", program)
	}
	return out, nil
}

func (f file) ensure(out *Outcome) error {
	if f.current() {
		return nil
	}
	if err := f.write(); err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	out.changed("wrote %s", f.path)
	return nil
}

func writeInstallation(dirs Dirs, handBack bool, out *Outcome) error {
	want := host.Installation{HandBack: handBack}
	if dirs.State != DefaultStateDir || dirs.Run != DefaultRunDir {
		want.StateDir, want.RunDir = dirs.State, dirs.Run
	} else if have, err := host.ReadInstallation(dirs.CNIBin); err == nil {
		want.StateDir, want.RunDir = have.StateDir, have.RunDir // running pods have their leases there
	}
	path := filepath.Join(dirs.CNIBin, host.InstallationFile)
	if want != (host.Installation{}) {
		return file{path: path, data: want.Encode(), mode: 0o644}.ensure(out)
	}
	if err := os.Remove(path); err == nil {
		out.changed("removed %s", path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func checkOurs(dir string, names []string) error {
	var foreign []string
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, _ := os.Lstat(path); info != nil && !isOurs(path) {
			foreign = append(foreign, name)
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	return fmt.Errorf("%s has files that are not Plumbline's, and that stay as they are: %s\n\t"+
		"name a directory of its own with --cni-bin-dir, and put that first in the runtime's plugin path", dir, strings.Join(foreign, ", "))
}

// isOurs reports whether the file is our plugin, of any version, or one of our links to it.
func isOurs(path string) bool {
	if target, _ := os.Readlink(path); target == pluginName && filepath.Base(path) != pluginName {
		return true
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	build, err := buildinfo.ReadFile(path)
	return err == nil && strings.HasSuffix(build.Path, "/cmd/"+pluginName)
}
