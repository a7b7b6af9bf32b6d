// Package nomad converts Nomad files.
package nomad

import "github.com/plumbline-cni/plumbline/internal/convert"

// Formats lists what the package reads.
func Formats() []convert.Format { return nil }

// Targets lists what the package renders.
func Targets() []convert.Target { return nil }
