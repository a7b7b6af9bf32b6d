package probe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
)

// A network is a CNI file, and what it promises.
type network struct {
	*libcni.NetworkConfigList
	path    string
	hairpin Intent
	// policy means that our plugin admits only pods that the agent knows, and dirs is then where its state is.
	policy bool
	dirs   host.Dirs
}

// findNetwork returns the named network, or with no name the first file, as a Kubernetes runtime would.
func findNetwork(confDirs []string, name string) (*network, error) {
	dirs := slices.Clone(confDirs)
	for _, dir := range confDirs {
		if name != "" {
			dirs = append(dirs, filepath.Join(dir, netconf.MultusDir))
		}
	}
	var names []string
	for _, dir := range dirs {
		paths, err := libcni.ConfFiles(dir, []string{".conflist", ".conf", ".json"})
		if err != nil {
			return nil, fmt.Errorf("list the CNI files: %w", err)
		}
		for _, path := range paths {
			list, err := loadList(path)
			switch {
			case err != nil && name == "":
				return nil, fmt.Errorf("cannot use %s, the first CNI file: %w\n\tmend or remove it, or name another network with --network", path, err)
			case err != nil:
			case name == "" || list.Name == name:
				n := &network{NetworkConfigList: list, path: path}
				return n, n.readPromises()
			default:
				names = append(names, fmt.Sprintf("%q", list.Name))
			}
		}
	}
	where := strings.Join(confDirs, " or ")
	if len(names) == 0 {
		return nil, fmt.Errorf("there is no CNI file to probe in %s\n\tset the node up first, or name the directory with --cni-conf-dir", where)
	}
	return nil, fmt.Errorf("no CNI file in %s has the network %q\n\tgive --network one of %s", where, name, strings.Join(names, ", "))
}

func loadList(path string) (*libcni.NetworkConfigList, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file") // and reading it might never end
	}
	if filepath.Ext(path) == ".conflist" {
		return libcni.NetworkConfFromFile(path)
	}
	one, err := libcni.ConfFromFile(path) //nolint:staticcheck // runtimes still read such files
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromConf(one) //nolint:staticcheck // as above
}

func (n *network) readPromises() error {
	for _, plugin := range n.Plugins {
		var keys struct {
			Managed, HairpinMode bool
			Hairpin              *bool
			StateDir             string
		}
		_ = json.Unmarshal(plugin.Bytes, &keys) // ADD will say what is wrong with them
		switch ours := plugin.Network.Type == netconf.PluginName; {
		case ours && keys.Managed:
			n.dirs.State = keys.StateDir
			stored, err := host.Stored(n.dirs)
			if stored == nil {
				return err
			}
			n.hairpin, n.policy = IntentOf(stored.Network.Hairpin), stored.Network.Policy
		case ours:
			n.hairpin = IntentOf(*cmp.Or(keys.Hairpin, new(true)))
		case keys.HairpinMode: // off is the default, and so tells of no intent
			n.hairpin = Wanted
		}
	}
	return nil
}

func (n *network) mapsPorts() bool {
	return slices.ContainsFunc(n.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Capabilities["portMappings"] })
}

// findPlugins comes before ADD, since DEL could not get past a missing plugin to undo those before it.
func (n *network) findPlugins(binDirs []string) error {
	for _, plugin := range n.Plugins {
		for _, name := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			if _, err := invoke.FindInPath(name, binDirs); name != "" && err != nil {
				return err
			}
		}
	}
	return nil
}

// admits tells why our own plugin could not take pods that pass for these.
func (n *network) admits(as []PodName) error {
	if !n.policy {
		return nil
	}
	if len(as) == 0 {
		return fmt.Errorf("the network %q enforces NetworkPolicy, and admits only pods that Kubernetes knows\n\t"+
			"create a Pod that never runs, such as one with a scheduling gate, and name it with --as-pod NAMESPACE/NAME", n.Name)
	}
	view, err := host.Look(n.dirs)
	if err != nil {
		return err
	}
	for _, pod := range view.Pods {
		if name := (PodName{pod.Workload.Namespace, pod.Workload.Name}); pod.Live && slices.Contains(as, name) {
			return fmt.Errorf("the Pod %s runs on this node\n\tgive --as-pod one that never runs, such as one with a scheduling gate", name)
		}
	}
	return nil
}
