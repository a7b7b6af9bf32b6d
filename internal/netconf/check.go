package netconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A fault is what is wrong with a list, and the way out. Its place is the caller's to add.
type fault struct{ what, remedy string }

func faultf(remedy, format string, args ...any) *fault {
	return &fault{fmt.Sprintf(format, args...), remedy}
}

var (
	versions = []string{"0.3.1", "0.4.0", "1.0.0", "1.1.0"}
	// Nomad advertises a name with capitals, and then cannot find it.
	networkName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]*$`)
	pluginType  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.+-]*$`)
)

// Versions lists the CNI versions that our plugin speaks.
func Versions() []string { return slices.Clone(versions) }

// parse reads a list that must hold our entry once.
func parse(data []byte, stateDir string) (*list, *fault) {
	l, wrong := readObject(data)
	if wrong != nil {
		return nil, wrong
	}
	var (
		name, version string
		more          []string
		flag          bool
	)
	known := map[string]any{
		"name": &name, "cniVersion": &version, "cniVersions": &more, "plugins": &l.plugins,
		"disableCheck": &flag, "disableGC": &flag, "loadOnlyInlinedPlugins": &flag,
	}
	for _, key := range l.keys {
		raw := l.values[key]
		if into, ok := known[key]; ok && (string(raw) == "null" || json.Unmarshal(raw, into) != nil) {
			return nil, faultf("give it the type that the CNI specification names", "%q cannot be %.60s", key, raw)
		}
	}
	if !networkName.MatchString(name) {
		return nil, faultf(`set "name" to "{{.Name}}", or to lower-case letters, digits, "_", "." and "-"`, "the network's name cannot be %q", name)
	}
	for _, v := range append(more, version) {
		if !slices.Contains(versions, v) {
			return nil, faultf(`set "cniVersion" to one of `+strings.Join(versions, ", "), "%s does not speak CNI version %q", PluginName, v)
		}
	}
	ours := 0
	for i, plugin := range l.plugins {
		if typeOf(plugin) == PluginName {
			ours, wrong = ours+1, checkOurs(plugin, stateDir)
		} else {
			wrong = checkOther(plugin)
		}
		if wrong != nil {
			return nil, faultf(wrong.remedy, "plugin %d: %s", i+1, wrong.what)
		}
	}
	if ours != 1 {
		return nil, faultf(`put {{.Plugin}} in "plugins", once`, "the list has %d entries for %s", ours, PluginName)
	}
	return l, nil
}

func readObject(data []byte) (*list, *fault) {
	l := &list{}
	if err := json.Unmarshal(data, &l.values); err != nil || l.values == nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
			return nil, faultf("write JSON, without comments or trailing commas", "line %d, once filled, is not JSON: %v: %.100q",
				line+1, err, bytes.TrimSpace(bytes.Split(data, []byte("\n"))[line]))
		}
		return nil, faultf(`write an object with "cniVersion", "name" and "plugins"`, "it is not a JSON object")
	}
	// The text has just been read, so reading it again for the order cannot fail.
	tokens := json.NewDecoder(bytes.NewReader(data))
	for _, _ = tokens.Token(); tokens.More(); _ = tokens.Decode(new(json.RawMessage)) {
		token, _ := tokens.Token()
		key, _ := token.(string)
		if slices.Contains(l.keys, key) {
			return nil, faultf("keep one", "it has %q twice", key)
		}
		l.keys = append(l.keys, key)
	}
	return l, nil
}

func typeOf(plugin json.RawMessage) string {
	var head struct{ Type string }
	_ = json.Unmarshal(plugin, &head) // what has no type is refused for that
	return head.Type
}

// checkOther reads an entry as runtimes do, which refuse the whole file for one value of the wrong type.
func checkOther(plugin json.RawMessage) *fault {
	var conf types.PluginConf
	err := json.Unmarshal(plugin, &conf)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return faultf("give it the type that the CNI specification names", "%q cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	switch {
	case err != nil:
		return faultf(`write an object with the plugin's "type"`, "a plugin cannot be %.60s", plugin)
	case conf.Type == PluginName:
		return faultf("remove it", "%s is in the list already", PluginName)
	case !pluginType.MatchString(conf.Type):
		return faultf(`set "type" to the name of the plugin's file, without a directory`, "a plugin's type cannot be %q", conf.Type)
	}
	return nil
}

// checkOurs is for a template that spells our entry out, as it must to add "dns" or drop a capability.
func checkOurs(plugin json.RawMessage, stateDir string) *fault {
	const remedy = `write {{.Plugin}}, or {"type": "plumbline-cni", "managed": true, "stateDir": "{{.StateDir}}"}`
	var e struct {
		entry
		DNS types.DNS
	}
	var keys map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(plugin, &e), json.Unmarshal(plugin, &keys)); err != nil {
		return faultf(remedy, "a value in the entry for %s has the wrong type", PluginName)
	}
	allowed := []string{"type", "managed", "stateDir", "capabilities", "dns", "args"}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains(allowed, key) {
			return faultf("its settings belong in the spec; "+spelling.Hint(key, allowed), "the entry for %s cannot have %q", PluginName, key)
		}
	}
	for _, capability := range slices.Sorted(maps.Keys(e.Capabilities)) {
		if e.Capabilities[capability] && !ourEntry("").Capabilities[capability] {
			return faultf("declare it on a plugin chained after this one", "%s lacks the capability %q", PluginName, capability)
		}
	}
	if !e.Managed || e.StateDir != stateDir {
		return faultf(remedy, "the entry for %s does not point at the plan in %s", PluginName, stateDir)
	}
	return nil
}
