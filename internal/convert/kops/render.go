package kops

import "github.com/plumbline-cni/plumbline/internal/convert"

// Targets lists what the package renders.
func Targets() []convert.Target { return nil }
