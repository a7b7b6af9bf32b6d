//go:build linux

package datapath

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/xtables"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func legacyProgram(f cluster.Family) string {
	return cluster.Pick(f, "iptables-legacy", "ip6tables-legacy")
}

// legacyTable is nil if the table cannot be read: it serves only for reports.
func legacyTable(f cluster.Family, name string) *xtables.Table {
	table, _ := xtables.Read(f, name)
	return table
}

// Unreachable has a sentence for each FORWARD chain of iptables-legacy that drops
// the network's traffic, with the commands that do there what we cannot.
func Unreachable(p *plan.Node) (reports []string) {
	for _, f := range cluster.Families() {
		if !p.Network.OpenFirewall && p.Network.DropIn == nil {
			break
		}
		openings := openingsOf(&p.Network, f, false)
		if len(openings) == 0 {
			continue
		}
		var commands []string
		for _, o := range openings {
			commands = append(commands, fmt.Sprintf("%s -A FORWARD %s -m comment --comment %s", legacyProgram(f), o.flags(), firewallMark))
		}
		if table := legacyTable(f, "filter"); table.DropsForwarding() && !table.Mentions(firewallMark) {
			reports = append(reports, fmt.Sprintf("the FORWARD chain of %s drops, and Plumbline cannot reach it, so pods have no way in or out until you run: %s",
				legacyProgram(f), strings.Join(commands, "; ")))
		}
	}
	return reports
}
