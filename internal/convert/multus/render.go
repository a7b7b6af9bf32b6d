package multus

import (
	"encoding/json"
	"fmt"
	"path"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/netconf"
)

const (
	target = "multus"
	// cniVersion is that of our own file.
	cniVersion = "1.0.0"
	// daemonConfDir is where the thick plugin's DaemonSet mounts the runtime's directory.
	daemonConfDir = "/host/etc/cni/net.d"
)

// Targets lists what the package renders.
func Targets() []convert.Target {
	kind, confDir := "thin", "/etc/cni/net.d"
	t := convert.PerPool(target, "Multus's configuration, with Plumbline as the cluster network", func(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
		if err := expressible(c, &pool.Pods); err != nil {
			return nil, err
		}
		place := netconf.Place(c, &pool.Pods)
		switch {
		case !path.IsAbs(confDir):
			return nil, fmt.Errorf("--cni-conf-dir %q is not an absolute path\n\tstart it with a slash", confDir)
		case kind == "thin":
			return thin(confDir, place)
		case kind == "thick":
			return thick(place)
		}
		return nil, fmt.Errorf("--multus-plugin cannot be %q\n\tuse thin or thick", kind)
	})
	t.Options = []convert.Option{
		{Name: "multus-plugin", Usage: "the `kind` of Multus: thin, for its 00-multus.conf, or thick, for its daemon's ConfigMap", Value: &kind},
		{Name: "cni-conf-dir", Usage: "the `directory` that node up was given", Value: &confDir},
	}
	return []convert.Target{t}
}

func expressible(c *cluster.Cluster, p *cluster.Pods) error {
	l := convert.Limits{Target: target}
	switch {
	case c.Orchestrator.V != cluster.Kubernetes:
		l.Refuse(true, c.Orchestrator.Pos, "use it on Kubernetes", "orchestrator %s", c.Orchestrator.V)
	case !p.Dataplane.V.Profile().Ours:
		l.Refuse(true, p.Dataplane.Pos, "leave Multus in its automatic mode, which finds that file",
			"dataplane %s, which places its own CNI file", p.Dataplane.V)
	default:
		l.Refuse(!c.UnderMultus(p), p.Alongside.Pos.Or(p.Pos), "set pods.alongside to multus", "pods whose runtime calls Plumbline directly")
	}
	return l.Problems.Err()
}

// thin is the file that the runtime reads. Multus hands a capability only to the plugins that declare it.
func thin(confDir, place string) ([]byte, error) {
	ours := path.Join(confDir, place)
	return indented(struct {
		CNIVersion     string          `json:"cniVersion"`
		Name           string          `json:"name"`
		Type           string          `json:"type"`
		Capabilities   map[string]bool `json:"capabilities"`
		Kubeconfig     string          `json:"kubeconfig"`
		ClusterNetwork string          `json:"clusterNetwork"`
		Readiness      string          `json:"readinessindicatorfile"`
	}{
		cniVersion, "multus-cni-network", "multus", map[string]bool{"portMappings": true, "bandwidth": true},
		path.Join(confDir, "multus.d/multus.kubeconfig"), ours, ours,
	})
}

// thick has the daemon read our file from one directory, and write the runtime's into another.
func thick(place string) ([]byte, error) {
	ours := path.Join(daemonConfDir, place)
	config, err := indented(map[string]any{
		"chrootDir": "/hostroot", "socketDir": "/host/run/multus/", "logToStderr": true,
		"cniVersion": cniVersion, "cniConfigDir": daemonConfDir, "multusConfigFile": "auto",
		"multusAutoconfigDir": path.Dir(ours), "multusMasterCNI": path.Base(ours), "readinessindicatorfile": ours,
	})
	if err != nil {
		return nil, err
	}
	m := new(convert.Map).Set("apiVersion", "v1").Set("kind", "ConfigMap")
	m.At("metadata").Set("name", "multus-daemon-config").Set("namespace", "kube-system")
	m.At("data").Set("daemon-config.json", string(config))
	return convert.YAML(m)
}

func indented[T any](v T) ([]byte, error) {
	text, err := json.MarshalIndent(v, "", "  ")
	return append(text, '\n'), err
}
