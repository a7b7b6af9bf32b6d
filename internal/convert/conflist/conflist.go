// Package conflist reads and renders CNI configuration files.
package conflist

import "github.com/plumbline-cni/plumbline/internal/convert"

const target = "cni"

// orchestratorArg marks a rendered list as being for Kubernetes, so that it can be checked on its own. Runtimes pass it over.
const orchestratorArg = "plumbline.cni/orchestrator"

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{Name: "a CNI configuration (.conf or .conflist)", IsDocument: recognize, Together: true, Read: read}}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{convert.PerPool(target, "a CNI configuration list that works without node up", render)}
}
