//go:build e2e && linux

package kubernetes_test

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// Beside a real kubelet, containerd and kube-proxy, the one fault is the DNS address that startKubelet gives.
func (s *site) testDoctor(t *testing.T) {
	spec := writeFile(t, t.TempDir()+"/cluster.yaml", clusterSpec)
	result := s.n2.Exec(sandbox.Command{Args: s.n2.command(sandbox.Plumbline(t), "doctor", spec, "--pool", "edge", "--kubeconfig", s.kubeconfig(t, s.n2.name))})
	for _, words := range []string{"clusterDNS is 10.96.0.99 (/etc/kubernetes/kubelet.json), and discovery finds " + dns4, "1 error, 0 warnings"} {
		if result.Code != 1 || !strings.Contains(result.Stdout, words) {
			t.Errorf("want exit 1 and %q, got %+v", words, result)
		}
	}
}
