package node

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// conflistFile returns our CNI file, checked.
func conflistFile(pods *cluster.Pods, want *plan.Node, dirs Dirs, place string, out *Outcome) (file, error) {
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
	return file{path: filepath.Join(dirs.CNIConf, place), data: list.Data, mode: 0o644, flag: "--cni-conf-dir"}, nil
}

// misplaced lists our CNI files in other places than this one, and tells if they cannot be removed.
// Another's file stays, whatever its name.
func misplaced(dirs Dirs, place string) (paths []string, obstacle error) {
	for _, other := range netconf.OtherPlaces(place) {
		path := filepath.Join(dirs.CNIConf, other)
		if data, err := os.ReadFile(path); err == nil && netconf.PointsAt(data, dirs.State) {
			paths, obstacle = append(paths, path), checkWritable(filepath.Dir(path), "--cni-conf-dir")
		}
	}
	return paths, obstacle
}

// removeConflist takes away a CNI file of ours, and with the last one the directory that we made for Multus.
func removeConflist(path string) error {
	if err := os.Remove(path); err != nil {
		return fmt.Errorf("remove the CNI file: %w", err)
	}
	if dir := filepath.Dir(path); filepath.Base(dir) == netconf.MultusDir {
		_ = os.Remove(dir) // fails if it holds more
	}
	return nil
}

// noteRival tells if a Kubernetes runtime would not come to our file, which is in the place.
func noteRival(confDir, place string, out *Outcome) {
	first := firstNetwork(confDir)
	data, _ := os.ReadFile(filepath.Join(confDir, first)) // what cannot be read leads nowhere
	delegates := bytes.Contains(data, []byte(netconf.MultusDir))
	switch {
	case first == netconf.FileName && place == first, place != netconf.FileName && delegates:
	case place == netconf.FileName && delegates:
		out.note("the runtime takes the first file in %s, which is %s, and that still looks for our file in %s; remove it, or set pods.alongside to multus",
			confDir, first, netconf.MultusDir)
	case place == netconf.FileName:
		out.note("the runtime takes the first file in %s, which is %s; remove it unless it delegates to %s", confDir, first, place)
	case first == "":
		out.note("no pod starts until Multus has put its file in %s; `plumbline render multus` gives its configuration", confDir)
	default:
		out.note("the runtime takes the first file in %s, which is %s, and that does not lead to %s; `plumbline render multus` gives one that does",
			confDir, first, place)
	}
}

// firstNetwork returns the file that a Kubernetes runtime would take from confDir, if any.
func firstNetwork(confDir string) string {
	entries, _ := os.ReadDir(confDir) // a directory that cannot be listed has no rival to report
	for _, e := range entries {
		if !e.IsDir() && netconf.IsRead(e.Name()) {
			return e.Name()
		}
	}
	return ""
}
