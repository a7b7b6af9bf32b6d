//go:build e2e

package netfilter_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/kernel/xtables"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

// randomRules is a filter table whose chains lead only to later ones. It refuses by a reset, so no probe waits.
func randomRules(random *rand.Rand, f cluster.Family) (text string, followable bool) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	not := func() string { return pick("", "", "! ") }
	subnet := func() string {
		return cluster.Pick(f, pick("10.0.1.0/24", "10.0.2.2", "10.0.0.0/22", "10.0.2.0/31"), pick("fd00:1::/64", "fd00:2::2", "fd00::/30", "fd00:2::/127"))
	}
	chains := []string{"FORWARD", "A", "B", "C"}
	text, followable = "*filter\n:FORWARD ACCEPT\n:A -\n:B -\n:C -\n-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT\n", true
	for i, chain := range chains {
		for range 1 + random.IntN(4) {
			matches := []string{
				not() + "-s " + subnet(), not() + "-d " + subnet(), not() + "-i " + pick("in0", "in+", "in", "out0"), not() + "-o " + pick("out0", "o+", "in0"),
				"-m conntrack " + not() + "--ctstate " + pick("NEW", "DNAT,INVALID"), "-m state --state " + pick("NEW", "INVALID"),
				"-m addrtype " + not() + pick("--src-type ", "--dst-type ") + pick("LOCAL", "UNICAST"), "-m mark " + not() + "--mark 0x4000/0x4000",
				"-m comment --comment why", "-m multiport " + not() + "--dports " + pick("80", "81,70:79"),
				not() + pick("--syn", "--dport 81", "--dport 1:79"),
			}
			random.Shuffle(len(matches), func(a, b int) { matches[a], matches[b] = matches[b], matches[a] })
			const reject = "-j REJECT --reject-with tcp-reset"
			target := pick(reject, reject, "-j ACCEPT", "-j RETURN", "")
			if later := chains[i+1:]; len(later) > 0 && random.IntN(2) == 0 {
				target = pick("-j ", "-j ", "-g ") + pick(later...)
			}
			rule := fmt.Sprintf("-A %s -p tcp %s %s\n", chain, strings.Join(matches[:random.IntN(3)], " "), target)
			text, followable = text+rule, followable && !strings.Contains(rule, "--dports 80")
		}
	}
	return text + "COMMIT\n", followable
}

func readRules(t *testing.T) []*netfilter.Table {
	t.Helper()
	legacy, err := xtables.Inspect()
	if err != nil {
		t.Fatal(err)
	}
	socket, err := nfnetlink.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	tables, err := nft.Conn{Socket: socket}.Inspect(func(c *netfilter.Chain) bool { return c.Base != nil })
	if err != nil {
		t.Fatal(err)
	}
	return append(tables, legacy...)
}

// client ── in0 router out0 ── server
func TestTheWalkAgreesWithTheKernel(t *testing.T) {
	const rounds = 30
	for seed, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			router, client, server := sandbox.Enter(t), sandbox.NewHost(t, "client"), sandbox.NewHost(t, "server")
			router.Forward()
			for i, h := range []*sandbox.Host{client, server} {
				link := []string{"in0", "out0"}[i]
				sandbox.Wire(router, link, h, "eth0")
				router.Address(link, fmt.Sprintf("10.0.%d.1/24", i+1), fmt.Sprintf("fd00:%d::1/64", i+1))
				h.Address("eth0", fmt.Sprintf("10.0.%d.2/24", i+1), fmt.Sprintf("fd00:%d::2/64", i+1))
				h.Route("0.0.0.0/0", fmt.Sprintf("10.0.%d.1", i+1))
				h.Route("::/0", fmt.Sprintf("fd00:%d::1", i+1))
			}
			server.Echo(80)
			random, outcomes := rand.New(rand.NewPCG(uint64(seed), 1)), map[bool]int{}
			for round := range rounds {
				f := cluster.Families()[round%2]
				rules, followable := randomRules(random, f)
				if result := router.Exec(sandbox.Command{Args: []string{cluster.Pick(f, "iptables-", "ip6tables-") + backend + "-restore"}, Stdin: rules}); result.Code != 0 {
					t.Fatalf("%+v\n%s", result, rules)
				}
				p := netfilter.Packet{
					In: netfilter.Link{Name: "in0"}, Out: netfilter.Link{Name: "out0"},
					Source: netip.MustParseAddr(cluster.Pick(f, "10.0.1.2", "fd00:1::2")), Dest: netip.MustParseAddr(cluster.Pick(f, "10.0.2.2", "fd00:2::2")),
				}
				p.AnyOtherPort = followable // no rule names the port that is dialed
				_, err := client.Probe("tcp", netip.AddrPortFrom(p.Dest, 80))
				refused, fate := err != nil, netfilter.Walk(readRules(t), netfilter.Forward, &p)[0]
				outcomes[refused]++
				doubt := fate.Doubt(func(v netfilter.Verdict) bool { return v.Refuses() == fate.Verdict.Refuses() })
				if doubt == nil && fate.Verdict.Refuses() != refused || doubt != nil && followable {
					t.Errorf("the walk ends in %s, with the doubt %v, and the connection in %v:\n%s", fate.Verdict, doubt, err, rules)
				}
			}
			if min(outcomes[true], outcomes[false]) < rounds/6 {
				t.Errorf("the rules are one-sided: %v", outcomes)
			}
		})
	}
}
