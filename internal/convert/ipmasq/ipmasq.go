// Package ipmasq reads and renders the configuration of ip-masq-agent: upstream's, Azure's v2 and Cilium's.
package ipmasq

import (
	"github.com/plumbline-cni/plumbline/internal/convert"
)

const target = "ip-masq-agent"

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{Name: "ip-masq-agent's configuration, ConfigMap or DaemonSet", IsDocument: recognize, Together: true, Read: read}}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{convert.PerPool(target, "the configuration file of ip-masq-agent", render)}
}
