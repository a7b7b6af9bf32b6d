// Package cilium reads and renders Cilium's configuration, as the ConfigMap cilium-config
// and as Helm values. Both go by way of the agent's keys.
package cilium

import (
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{
		{Name: "the ConfigMap cilium-config", IsDocument: isConfigMap, Together: true, Read: readConfigMaps},
		{Name: "Cilium's Helm values", IsDocument: isValues, Together: true, Read: readValues},
	}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{
		convert.PerPool(valuesTarget, "values for Cilium's Helm chart", renderValues).Installing(cluster.Cilium),
		convert.PerPool(configMapTarget, "the networking keys of the ConfigMap cilium-config", renderConfigMap).Installing(cluster.Cilium),
	}
}

const (
	valuesTarget    = "cilium"
	configMapTarget = "cilium-config"
)
