//go:build e2e && linux

package kubernetes_test

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const clusterSpec = `apiVersion: plumbline/v1
network:
  subnets:
    - {name: lan, cidrs: [10.99.0.0/24, "fd99::/64"], egress: internet-gateway, egress6: internet-gateway}
nodes:
  - {name: default}
  - {name: edge, pods: {mtu: 1400}}
pods:
  cidrs: [10.244.0.0/16, "fd44::/56"]
services:
  cidrs: [10.96.0.0/16, "fd96::/108"]
`

// A site is the cluster with the agent on two nodes, and a pod on each.
type site struct {
	*cluster
	outside *sandbox.Host
	n1, n2  *node
	a, b    *pod
}

// TestCluster holds all that needs kubelets, since a cluster is slow to start. Each step builds on those before.
func TestCluster(t *testing.T) {
	s := &site{cluster: startCluster(t)}
	s.images = append(s.images, buildAgentImage(t))
	s.addOutside(t)
	// No kube-proxy runs yet, so no Service works, the API server's included.
	s.install(t, clusterSpec, "--api-server", s.url)

	s.n1, s.n2 = s.addNode(t), s.addNode(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.n1.agentLog(), s.n2.agentLog())
		}
	})
	s.n1.createPod(t, "a")
	s.n1.startKubelet("--node-ip", strings.Join(s.n1.addresses, ","))
	s.a = s.awaitPod(t, "a")
	s.joinWithAWaitingPod(t)
	s.a.Echo(podPort)
	s.b.Echo(podPort)
	s.n1.startProxy()
	s.n2.startProxy()

	t.Run("the Nodes tell what they can do", s.testNodes)
	t.Run("pod to pod", s.testPodToPod)
	t.Run("Services and hairpin", s.testServices)
	t.Run("doctor", s.testDoctor)
	t.Run("hand-over to the kubelet", s.testHandOver)
	t.Run("false claims", s.testFalseClaims)
	t.Run("the agent's rights", s.testRights)
	t.Run("bad credentials", s.testBadCredentials)
	s.keepConnections(t)
	t.Run("a reloaded spec", s.testReload)
	t.Run("under Multus", s.testMultus)
	t.Run("NetworkPolicy", s.testPolicy)
	t.Run("without the agent", s.testUninstall)
}
