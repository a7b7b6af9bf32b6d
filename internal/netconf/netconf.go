// Package netconf writes the CNI file of a node that Plumbline manages: our own
// entry, the operator's template around it, and the plugins chained after it.
//
// One malformed file keeps Nomad from starting, so nothing leaves here unchecked.
package netconf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// PluginName is our plugin's type, and so the name of its file.
const PluginName = "plumbline-cni"

// An entry is our plugin in a list. It holds no settings, only the way to the
// stored plan, so that a copy which a runtime has cached can never be out of date.
type entry struct {
	Type         string          `json:"type"`
	Managed      bool            `json:"managed"`
	StateDir     string          `json:"stateDir"`
	Capabilities map[string]bool `json:"capabilities"`
}

func ourEntry(stateDir string) entry {
	return entry{Type: PluginName, Managed: true, StateDir: stateDir, Capabilities: map[string]bool{"portMappings": true, "ips": true, "mac": true}}
}

// A File is a CNI configuration list that has been checked.
type File struct {
	Data []byte
	// Types are its plugins', in order.
	Types []string
}

// For returns the file for a node whose plan is stored in stateDir. An error
// about the chain or the template is a [cluster.Problems].
func For(pods *cluster.Pods, network *plan.Network, stateDir string) (File, error) {
	l, err := defaultList(stateDir)
	if pods.Template.V != "" {
		l, err = fromTemplate(pods.Template, network, stateDir)
	}
	if err != nil {
		return File{}, err
	}
	var problems cluster.Problems
	for _, plugin := range pods.Chain.Items {
		raw := json.RawMessage(plugin.V)
		if err := checkOther(raw); err != nil {
			problems.Addf(plugin.Pos, err.remedy, "pods.chain: %s", err.what)
		}
		l.plugins = append(l.plugins, raw)
	}
	if err := problems.Err(); err != nil {
		return File{}, err
	}
	return l.file()
}

// A list is a configuration list, with its keys in the order in which they were written.
type list struct {
	keys    []string
	values  map[string]json.RawMessage
	plugins []json.RawMessage
}

func defaultList(stateDir string) (*list, error) {
	data, err := json.Marshal(struct {
		CNIVersion string  `json:"cniVersion"`
		Name       string  `json:"name"`
		Plugins    []entry `json:"plugins"`
	}{"1.0.0", plan.NetworkName, []entry{ourEntry(stateDir)}})
	if err != nil {
		return nil, fmt.Errorf("encode the CNI file: %w", err)
	}
	l, wrong := parse(data, stateDir)
	if wrong != nil {
		return nil, fmt.Errorf("encode the CNI file: %s", wrong.what)
	}
	return l, nil
}

func (l *list) file() (f File, err error) {
	if l.values["plugins"], err = json.Marshal(l.plugins); err != nil {
		return f, fmt.Errorf("encode the CNI file: %w", err)
	}
	var members [][]byte
	for _, key := range l.keys {
		quoted, _ := json.Marshal(key) // a string always encodes
		members = append(members, slices.Concat(quoted, []byte(":"), l.values[key]))
	}
	var out bytes.Buffer
	if err := json.Indent(&out, slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}\n")), "", "  "); err != nil {
		return f, fmt.Errorf("encode the CNI file: %w", err)
	}
	f.Data = out.Bytes()
	for _, plugin := range l.plugins {
		f.Types = append(f.Types, typeOf(plugin))
	}
	return f, nil
}

// PointsAt reports whether a CNI file leads to the plan in stateDir.
func PointsAt(data []byte, stateDir string) bool {
	var l struct{ Plugins []json.RawMessage }
	return json.Unmarshal(data, &l) == nil && slices.ContainsFunc(l.Plugins, func(raw json.RawMessage) bool {
		var e entry
		return json.Unmarshal(raw, &e) == nil && e.Type == PluginName && e.Managed && e.StateDir == stateDir
	})
}
