//go:build linux

package doctor

import (
	"encoding/json"
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/netconf"
)

// A confFile is a file in a runtime's directory, whatever its name.
type confFile struct {
	path string
	data []byte
	// malformed is nil if it describes a network.
	malformed error
	network   string
	plugins   []pluginConf
}

// A pluginConf has the keys of ours and of the reference plugins that matter here.
type pluginConf struct {
	Type, Bridge     string
	HairpinMode      bool
	Managed          bool
	StateDir, RunDir string
	IPAM             struct {
		Type, DataDir string
		addressRange
		Ranges [][]addressRange
	}
}

type addressRange struct{ Subnet, RangeStart, RangeEnd, Gateway string }

func parseConfFile(path string, data []byte) confFile {
	var top struct {
		Name, Type string
		Plugins    []json.RawMessage
	}
	f := confFile{path: path, data: data, malformed: json.Unmarshal(data, &top)}
	f.network = top.Name
	if ext := filepath.Ext(path); top.Type != "" && ext != ".conflist" || ext == ".conf" || ext == ".json" {
		top.Plugins = []json.RawMessage{data}
	}
	for _, raw := range top.Plugins {
		var p pluginConf
		_ = json.Unmarshal(raw, &p) // another plugin may give these keys other types
		f.plugins = append(f.plugins, p)
	}
	switch {
	case f.malformed != nil:
	case len(f.plugins) == 0:
		f.malformed = errors.New(`it has no "plugins"`)
	case f.has(""):
		f.malformed = errors.New(`a plugin has no "type", or a list is in a file that does not end in .conflist`)
	case f.network == "":
		f.malformed = errors.New(`it has no "name"`)
	}
	return f
}

// isRead reports whether runtimes read a file of that name.
func (f *confFile) isRead() bool { return netconf.IsRead(f.path) }

// isDelegate reports whether it is our file in its place under Multus.
func (f *confFile) isDelegate() bool { return filepath.Base(filepath.Dir(f.path)) == netconf.MultusDir }

func (f *confFile) has(types ...string) bool {
	return slices.ContainsFunc(f.plugins, func(p pluginConf) bool { return slices.Contains(types, p.Type) })
}

func (f *confFile) isMultus() bool { return f.has("multus", "multus-shim") }

func (f *confFile) isManaged() bool {
	return slices.ContainsFunc(f.plugins, func(p pluginConf) bool { return p.Type == netconf.PluginName && p.Managed })
}

// isIncidental reports whether it is what packages install beside a cluster's network, and nobody misses.
func (f *confFile) isIncidental() bool {
	return len(f.plugins) == 1 && f.has("loopback") ||
		slices.ContainsFunc([]string{"podman", "crio", "nerdctl", "containerd"}, func(engine string) bool { return strings.Contains(filepath.Base(f.path), engine) })
}

// programs lists the plugins that a runtime must find for it.
func (f *confFile) programs() (names []string) {
	for _, p := range f.plugins {
		names = append(names, p.Type)
		if p.IPAM.Type != "" {
			names = append(names, p.IPAM.Type)
		}
		if p.Type == "flannel" { // which calls these
			names = append(names, "bridge", "host-local")
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// sets are host-local's ranges, without those that it would refuse.
func (p *pluginConf) sets() (sets []hostlocal.Set) {
	for _, list := range append([][]addressRange{{p.IPAM.addressRange}}, p.IPAM.Ranges...) {
		var set hostlocal.Set
		for _, given := range list {
			var r hostlocal.Range
			r.Subnet, _ = netip.ParsePrefix(given.Subnet)
			r.Start, _ = netip.ParseAddr(given.RangeStart)
			r.End, _ = netip.ParseAddr(given.RangeEnd)
			r.Gateway, _ = netip.ParseAddr(given.Gateway)
			if r.Complete() == nil {
				set = append(set, r)
			}
		}
		if len(set) > 0 {
			sets = append(sets, set)
		}
	}
	return sets
}

// networks lists the well-formed files that a runtime may read.
func (f *facts) networks() (files []*confFile) {
	for _, dir := range f.confDirs {
		for i := range dir.files {
			if file := &dir.files[i]; file.isRead() && file.malformed == nil {
				files = append(files, file)
			}
		}
	}
	return files
}
