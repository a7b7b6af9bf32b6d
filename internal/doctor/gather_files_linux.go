package doctor

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/node"
)

func (g *gatherer) readConfDirs() {
	paths := []string{node.KubernetesConfDir, node.NomadConfDir}
	switch {
	case g.Dirs.CNIConf != "":
		paths = []string{g.Dirs.CNIConf}
	case g.spec != nil && g.spec.Orchestrator.V == cluster.Nomad:
		paths = paths[1:]
	case g.spec != nil:
		paths = paths[:1]
	}
	for _, path := range paths {
		dir := confDir{path: path, nomad: filepath.Clean(path) == node.NomadConfDir}
		if g.spec != nil {
			dir.nomad = g.spec.Orchestrator.V == cluster.Nomad
		}
		if g.readConfFiles(&dir, path) && g.readConfFiles(&dir, filepath.Join(path, netconf.MultusDir)) {
			g.confDirs = append(g.confDirs, dir)
		}
	}
}

func (g *gatherer) readConfFiles(into *confDir, dir string) (whole bool) {
	const largest = 1 << 20
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) && !g.read(cniFiles, err) {
		return false
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		var data []byte
		switch {
		case err == nil && info.IsDir():
			continue
		case err == nil && (!info.Mode().IsRegular() || info.Size() > largest):
			err = errors.New("it is not a file of at most 1 MB")
		case err == nil:
			data, err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrPermission) && netconf.IsRead(path) {
			return g.read(cniFiles, err)
		}
		file := parseConfFile(path, data)
		file.malformed = cmp.Or(err, file.malformed)
		into.files = append(into.files, file)
	}
	return true
}

func (g *gatherer) readPlugins() {
	g.binDirs, g.unusable = g.PluginDirs(), map[string]string{}
	names := host.StandIns()
	for _, file := range g.networks() {
		names = append(names, file.programs()...)
	}
	for _, name := range names {
		if fault := g.findPlugin(name); fault != "" {
			g.unusable[name] = fault
		}
	}
}

// findPlugin says what is wrong, if anything. Runtimes take the first regular file of the name.
func (g *gatherer) findPlugin(name string) string {
	for _, dir := range g.binDirs {
		path := filepath.Join(dir, name)
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrPermission):
			g.read("the plugins", fmt.Errorf("%s: %w", dir, fs.ErrPermission))
			return ""
		case err != nil || !info.Mode().IsRegular():
		case info.Mode()&0o111 == 0:
			return path + " is not executable"
		case info.Size() == 0:
			return path + " is empty"
		default:
			return ""
		}
	}
	return "it is not in " + strings.Join(g.binDirs, " or ")
}

// readStores reads host-local's usual directory, and those that the CNI files and our leases name.
func (g *gatherer) readStores() {
	usual, dirs := g.inRoot(hostlocal.DefaultDir), map[string]bool{}
	entries, err := os.ReadDir(usual)
	if !errors.Is(err, fs.ErrNotExist) {
		g.read("host-local's leases", err)
	}
	for _, entry := range entries {
		dirs[filepath.Join(usual, entry.Name())] = entry.IsDir()
	}
	for _, file := range g.networks() {
		for _, p := range file.plugins {
			if p.IPAM.Type == "host-local" && p.IPAM.DataDir != "" {
				dirs[filepath.Join(p.IPAM.DataDir, file.network)] = true
			}
		}
	}
	for _, pod := range g.ours.Pods {
		dirs[pod.Reserved] = pod.Reserved != ""
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if !dirs[dir] || isMissing(dir) {
			continue
		}
		if owners, err := (hostlocal.Store{Dir: dir}).Peek(); g.read("host-local's leases", err) {
			g.stores = append(g.stores, store{filepath.Base(dir), dir, owners})
		}
	}
}

// readKernelBuild does not try the features out, which would load their modules.
func (g *gatherer) readKernelBuild() (k kernelBuild) {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only on a bad pointer
	k.release = unix.ByteSliceToString(name.Release[:])
	modules := g.inRoot("lib/modules/" + k.release)
	for _, path := range []string{g.inRoot("boot/config-" + k.release), modules + "/config", "/proc/config.gz"} {
		config := map[string]string{}
		err := eachLine(path, func(line string) {
			if key, value, ok := strings.Cut(line, "="); ok {
				config[strings.TrimPrefix(key, "CONFIG_")] = value
			}
		})
		if err == nil && len(config) > 0 {
			k.config, k.configPath = config, path
			break
		}
	}
	k.installed, k.loaded = map[string]bool{}, map[string]bool{}
	if eachLine(modules+"/modules.dep", func(line string) {
		path, _, _ := strings.Cut(line, ".ko")
		k.installed[strings.ReplaceAll(filepath.Base(path), "-", "_")] = true
	}) != nil {
		k.installed = nil
	}
	if eachLine("/proc/modules", func(line string) {
		module, _, _ := strings.Cut(line, " ")
		k.loaded[module] = true
	}) != nil {
		k.loaded = nil
	}
	locked, _ := sysctl.Key("kernel/modules_disabled").Get() // a kernel without modules lacks it
	k.locked = locked == "1"
	return k
}

func eachLine(path string, each func(string)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return err
		}
	}
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		each(lines.Text())
	}
	return lines.Err()
}
