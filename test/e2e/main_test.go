//go:build linux

// Package e2e runs the shipped binaries and real packets in sealed namespaces.
// Tests under the build tag e2e may also use nft and iptables.
package e2e

import (
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m, sandbox.ReferencePlugins) }
