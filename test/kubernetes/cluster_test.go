//go:build e2e && linux

package kubernetes_test

import (
	"os"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// TestCluster holds all that needs kubelets, since a cluster is slow to start.
func TestCluster(t *testing.T) {
	c := startCluster(t)
	n := c.addNode(t)
	spec := writeFile(t, t.TempDir()+"/spec.yaml", "apiVersion: plumbline/v1\npods: {cidrs: [10.244.0.0/16, 'fd44::/56']}\n")
	n.Run(n.command(sandbox.Plumbline(t), "node", "up", spec)...)
	must(t, os.WriteFile(n.path("/opt/cni/bin/loopback"), []byte("#!/bin/sh\nnsenter --net=$CNI_NETNS ip link set lo up\necho '{\"cniVersion\":\"0.3.1\"}'\n"), 0o755))
	n.startKubelet("--node-ip", strings.Join(n.addresses, ","))
	n.startProxy()
	n.createPod(t, "a")
	p := c.awaitPod(t, "a")
	n.Echo(80)
	if seen, err := p.Probe("tcp", at(n.addresses[0], 80)); err != nil || seen != p.addresses[0] {
		t.Errorf("its node sees the pod as %s, %v", seen, err)
	}
}
