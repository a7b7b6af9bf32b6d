//go:build linux && e2e

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// bootChain is what a GKE node writes as it starts, with a Service that kube-proxy masquerades and one that it doesn't.
const bootChain = `*nat
:IP-MASQ - [0:0]
-A PREROUTING -d 10.96.0.1 -j DNAT --to-destination 45.1.1.1
-A PREROUTING -p tcp --dport 90 -j MARK --or-mark 0x4000
-A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE
-A POSTROUTING -m addrtype ! --dst-type LOCAL -j IP-MASQ
-A IP-MASQ -d 169.254.0.0/16 -j RETURN
-A IP-MASQ -d 172.16.0.0/12 -j RETURN
-A IP-MASQ -d 192.168.0.0/16 -j RETURN
-A IP-MASQ -d 100.64.0.0/10 -j RETURN
-A IP-MASQ -j MASQUERADE
COMMIT
`

func TestMasqAgentHoldsOverABootTimeChain(t *testing.T) {
	for _, restore := range []string{"iptables-nft-restore", "iptables-legacy-restore"} {
		t.Run(restore, func(t *testing.T) {
			r := newMasqRig(t)
			r.far.Echo(90)
			if got := r.node.Exec(sandbox.Command{Args: []string{restore}, Stdin: bootChain}); got.Code != 0 {
				t.Fatal(got.Stderr)
			}
			sandbox.WriteFile(t, r.config, "nonMasqueradeCIDRs: [45.0.0.0/8, 172.16.0.0/12, 100.64.0.0/10]")
			got := r.node.Exec(sandbox.Command{Args: r.args("--once", "--masq-chain", "IP-MASQ")})
			if warned := strings.Contains(got.Stderr, "--pod-cidr"); got.Code != 0 || warned != strings.Contains(restore, "nft") {
				t.Errorf("exit %d: %s", got.Code, got.Stderr)
			}
			r.want("without --pod-cidr", masqPrivate, masqPublic)
			r.once("--pod-cidr", "10.4.0.0/14")
			r.want("with it", masqPrivate)
			for _, to := range []string{"10.96.0.1:80", masqPublic + ":90"} {
				if seen, err := r.pod.Probe("tcp", netip.MustParseAddrPort(to)); err != nil || seen.String() != "10.0.0.2" {
					t.Errorf("%s is for the other chain to decide, and saw %v, %v", to, seen, err)
				}
			}
		})
	}
}

func TestMasqAgentsRulesDoNotGrowAndCanBeSaved(t *testing.T) {
	r := newMasqRig(t)
	var listings []string
	for _, ranges := range []int{10_000, 3} {
		text := "cidrLimit: 10000\nnonMasqueradeCIDRs:\n"
		lines := make([]string, ranges)
		for i := range lines {
			lines[i] = fmt.Sprintf("- 11.%d.%d.0/25", i>>8, i&255)
		}
		sandbox.WriteFile(t, r.config, text+strings.Join(lines, "\n"))
		r.once("--pod-cidr", "10.4.0.0/14", "--enable-ipv6", "--to-ports", "2000-2999,5000")
		listings = append(listings, r.node.Run("nft", "--terse", "list", "ruleset"))
	}
	if listings[0] != listings[1] || !strings.Contains(listings[0], "numgen random mod 1001 < 1000 masquerade to :2000-2999 fully-random") {
		t.Errorf("with 10,000 ranges:\n%s\nwith 3:\n%s", listings[0], listings[1])
	}
	saved := "flush ruleset\n" + r.node.Run("nft", "list", "ruleset")
	if got := r.node.Exec(sandbox.Command{Args: []string{"nft", "-c", "-f", "-"}, Stdin: saved}); got.Code != 0 {
		t.Errorf("nft cannot read its own listing: %s", got.Stderr)
	}
}
