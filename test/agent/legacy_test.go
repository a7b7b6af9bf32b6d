//go:build linux && e2e

package agent_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestLegacyIptablesCostsReadinessOnlyIfItDropsAll(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	n.up()
	p := n.pod()
	n.Run("sh", "-ec", "iptables-legacy -A FORWARD -i docker0 -j ACCEPT; iptables-legacy -P FORWARD DROP")
	if why := n.awaitStatus("/readyz", http.StatusServiceUnavailable); !strings.Contains(why, "iptables-legacy -A FORWARD") {
		t.Errorf("the reason names no remedy: %s", why)
	}
	n.Run("sh", "-ec", "for side in -s -d; do iptables-legacy -A FORWARD $side 172.26.64.0/20 -j ACCEPT; done")
	n.awaitStatus("/readyz", http.StatusOK)
	n.agent.AwaitLine("unless its rules accept")
	reaches(t, p.Host, routerEcho)
}
