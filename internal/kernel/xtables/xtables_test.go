//go:build linux && e2e

package xtables_test

import (
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/xtables"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func TestWhatForwardMayAccept(t *testing.T) {
	const docker = "*filter\n:FORWARD DROP\n:USER -\n:DOCKER -\n:UNUSED -\n-A INPUT -j ACCEPT\n-A UNUSED -j ACCEPT\n-A FORWARD\n-A FORWARD -j USER\n" +
		"-A FORWARD -o docker0 -j DOCKER\n-A FORWARD -i docker0 ! -o docker0 -j ACCEPT\n-A DOCKER -j ACCEPT\n"
	host := sandbox.Enter(t)
	for rule, want := range map[string]bool{
		"-A USER -j RETURN":                 false,
		"-A FORWARD -j REJECT":              false,
		"-A USER -i plv+ -j ACCEPT":         true,
		"-A FORWARD ! -i docker0 -j ACCEPT": true,
		"-A USER ! -o docker0 -g UNUSED":    true,
	} {
		for _, f := range cluster.Families() {
			host.Run(cluster.Pick(f, "iptables", "ip6tables")+"-legacy-restore", sandbox.WriteFile(t, t.TempDir()+"/rules", docker+rule+"\nCOMMIT\n"))
			table, err := xtables.Read(f, "filter")
			if got := table.MayForward(func(link string) bool { return link == "docker0" }); err != nil || got != want || !table.DropsForwarding() {
				t.Errorf("%s with %s: may forward %t, drops %t, %v", f, rule, got, table.DropsForwarding(), err)
			}
		}
	}
}
