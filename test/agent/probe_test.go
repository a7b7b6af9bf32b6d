//go:build linux

package agent_test

import (
	"regexp"
	"syscall"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// prints runs plumbline on the node, and checks its exit code and that its output matches each pattern.
func (n *node) prints(args []string, code int, patterns ...string) {
	n.t.Helper()
	result := n.Exec(sandbox.Command{Args: append([]string{
		sandbox.Plumbline(n.t), "--state-dir=" + n.path("state"), "--run-dir=" + n.path("run"), "--cni-conf-dir=" + n.path("conf"), "--cni-bin-dir=" + n.path("bin"),
	}, args...)})
	for _, pattern := range patterns {
		if result.Code != code || !regexp.MustCompile(pattern).MatchString(result.Stdout+result.Stderr) {
			n.t.Errorf("%q: want exit %d and %q, got exit %d\n%s%s", args, code, pattern, result.Code, result.Stdout, result.Stderr)
		}
	}
}

func TestProbeAndStatusUnderNetworkPolicy(t *testing.T) {
	n := newSite(t).node(policySpec)
	n.write("manifests.yaml", shop())
	n.up(n.policyFlags()...)
	probe := func(flags ...string) []string { return append([]string{"doctor", "--probe"}, flags...) }
	n.prints(probe(), 2, "enforces NetworkPolicy", "--as-pod")
	n.prints(probe("--as-pod=shop/other"), 0, `pod +self +ipv4 .* delivered`, `pod +neighbor .* skipped .* a second --as-pod`)
	// The database takes only the web pod.
	n.prints(probe("--as-pod=shop/other", "--as-pod=shop/db", "--probe-timeout=2s"), 0,
		`pod +neighbor .* timed-out`, `neighbor +hostport .* delivered`, `warning: .*\[probe-flow-failed\]\n\tunless a NetworkPolicy`)

	n.shopPod("web")
	n.prints(probe("--as-pod=shop/web"), 2, "the Pod shop/web runs on this node")
	status := []string{"node", "status"}
	n.prints(status, 0, `managed +routed +yes +ipv4 +ipv4 +yes +yes`, `1 of 253`, `shop/web`)
	n.agent.Stop(syscall.SIGTERM)
	n.prints(status, 0, `managed +routed +no +ipv4 +ipv4 +yes +no`, "no agent answers")
}
