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

// Unreachable has a sentence for each FORWARD chain of iptables-legacy that drops the
// network's traffic, or may, with the commands that do there what we cannot.
func Unreachable(p *plan.Node) []string {
	certain, possible := legacyDrops(p)
	return append(certain, possible...)
}

// Shut is [Unreachable] without the chains in which another's rule may accept the traffic.
func Shut(p *plan.Node) []string {
	certain, _ := legacyDrops(p)
	return certain
}

func isDockers(link string) bool {
	return strings.HasPrefix(link, "docker") || isHashed("br-", link)
}

func legacyDrops(p *plan.Node) (certain, possible []string) {
	if !p.Network.OpenFirewall && p.Network.DropIn == nil {
		return nil, nil
	}
	for _, f := range cluster.Families() {
		var commands []string
		for _, o := range openingsOf(&p.Network, f, false) {
			commands = append(commands, fmt.Sprintf("%s -A FORWARD %s -m comment --comment %s", legacyProgram(f), o.flags(), firewallMark))
		}
		if len(commands) == 0 {
			continue
		}
		report := func(outcome string) string {
			return fmt.Sprintf("the FORWARD chain of %s drops, and Plumbline cannot reach it, so %s: %s", legacyProgram(f), outcome, strings.Join(commands, "; "))
		}
		switch table := legacyTable(f, filterTable); {
		case !table.DropsForwarding() || table.Mentions(firewallMark):
		case table.MayForward(isDockers):
			possible = append(possible, report("unless its rules accept the pods' traffic already, run"))
		default:
			certain = append(certain, report("pods have no way in or out until you run"))
		}
	}
	return certain, possible
}
