package cilium

import (
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
	"github.com/plumbline-cni/plumbline/internal/document"
)

func isConfigMap(root *document.Node) bool {
	if !object.Is(root, "ConfigMap") {
		return false
	}
	top := field.Root(root, &cluster.Problems{})
	// Kustomize adds prefixes and suffixes to names.
	return strings.Contains(object.Name(top), "cilium-config") && !strings.Contains(object.Name(top), "envoy") ||
		slices.ContainsFunc([]string{masqueradeKey(cluster.IPv4), "identity-allocation-mode"}, func(key string) bool { return top.Key("data").Key(key).Given() })
}

// readConfigMaps lays each over the one before, as a patch would lie.
func readConfigMaps(sources []convert.Source) convert.Reading {
	a := newAgent(sources[0].Root.Pos)
	for _, s := range sources {
		top := field.Root(s.Root, &a.Problems)
		a.take(top.Key("data"))
		a.notes = top.Get("metadata.annotations").Or(a.notes)
	}
	return a.describe()
}

var configMapKey = regexp.MustCompile(`^[-._a-zA-Z0-9]{1,253}$`)

func configMap(name string, notes convert.Settings, data *convert.Map) ([]byte, error) {
	var m convert.Map
	m.Set("apiVersion", "v1").Set("kind", "ConfigMap").At("metadata").Set("name", name).Set("namespace", "kube-system")
	for _, note := range notes {
		m.At("metadata", "annotations").Set(note.Key, note.Value)
	}
	return convert.YAML(m.Set("data", data))
}

func renderConfigMap(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	config, problems := Configure(configMapTarget, c, pool)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var data convert.Map
	for _, s := range config.Keys {
		data.Set(s.Key, s.Value)
	}
	const head = "# The keys that decide flows. They go over the rest of Cilium's configuration:\n" +
		"# kubectl -n kube-system patch configmap cilium-config --patch-file THIS_FILE\n"
	own, err := configMap("cilium-config", config.notes, &data)
	if err != nil || config.MasqAgent == nil {
		return slices.Concat([]byte(head), own), err
	}
	file, err := convert.YAML(config.MasqAgent)
	if err != nil {
		return nil, err
	}
	const second = "---\n# Apply this one apart from the patch. Cilium's pods must mount its key at /etc/config/ip-masq-agent.\n"
	exemptions, err := configMap("ip-masq-agent", nil, new(convert.Map).Set("config", string(file)))
	return slices.Concat([]byte(head), own, []byte(second), exemptions), err
}
