package node

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const conflistName = "10-plumbline.conflist"

// conflistFile returns our CNI file, checked.
func conflistFile(pods *cluster.Pods, want *plan.Node, dirs Dirs, out *Outcome) (file, error) {
	list, err := netconf.For(pods, &want.Network, dirs.State)
	if err != nil {
		return file{}, err
	}
	// A runtime finds a plugin missing only once a pod is placed. It may search other directories too.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(list.Types))) {
		if _, err := os.Stat(filepath.Join(dirs.CNIBin, name)); err != nil && name != pluginName {
			out.note("the CNI file names the plugin %s, which is not in %s: pods will fail unless the runtime finds it elsewhere", name, dirs.CNIBin)
		}
	}
	return file{path: filepath.Join(dirs.CNIConf, conflistName), data: list.Data, mode: 0o644, flag: "--cni-conf-dir"}, nil
}

// firstNetwork returns the file that a Kubernetes runtime would take from confDir.
func firstNetwork(confDir string) string {
	entries, _ := os.ReadDir(confDir) // a directory that cannot be listed has no rival to report
	for _, e := range entries {
		if !e.IsDir() && slices.Contains([]string{".conflist", ".conf", ".json"}, filepath.Ext(e.Name())) {
			return e.Name()
		}
	}
	return conflistName
}
