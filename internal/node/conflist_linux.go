package node

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

const conflistName = "10-plumbline.conflist"

// A conflist is our CNI file. It holds no settings, only the way to the stored
// plan, so that a copy which a runtime has cached can never be out of date.
type conflist struct {
	CNIVersion string  `json:"cniVersion"`
	Name       string  `json:"name"`
	Plugins    []entry `json:"plugins"`
}

type entry struct {
	Type         string          `json:"type"`
	Managed      bool            `json:"managed"`
	StateDir     string          `json:"stateDir"`
	Capabilities map[string]bool `json:"capabilities"`
}

func conflistFile(dirs Dirs) (file, error) {
	data, err := json.MarshalIndent(conflist{
		CNIVersion: "1.0.0",
		Name:       plan.NetworkName,
		Plugins: []entry{{
			Type: pluginName, Managed: true, StateDir: dirs.State,
			Capabilities: map[string]bool{"portMappings": true, "ips": true},
		}},
	}, "", "  ")
	if err != nil {
		return file{}, fmt.Errorf("encode the CNI file: %w", err)
	}
	return file{path: filepath.Join(dirs.CNIConf, conflistName), data: append(data, '\n'), mode: 0o644, flag: "--cni-conf-dir"}, nil
}

// pointsAt reports whether a CNI file leads to the plan in stateDir.
func pointsAt(data []byte, stateDir string) bool {
	var list conflist
	return json.Unmarshal(data, &list) == nil && slices.ContainsFunc(list.Plugins, func(e entry) bool {
		return e.Type == pluginName && e.Managed && e.StateDir == stateDir
	})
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
