//go:build e2e && linux

package nomad_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/agent/nomad"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// stage runs one part of a story. The parts share a cluster, so a failed one ends it.
func stage(t *testing.T, name string, body func()) {
	t.Helper()
	start := time.Now()
	body()
	if t.Failed() {
		t.Fatal("in the stage:", name)
	}
	t.Logf("%s (%s)", name, time.Since(start).Round(100*time.Millisecond))
}

// verdicts runs `nomad fleet` on the job, and returns its exit code and each client's verdict.
func (c *cluster) verdicts(j job) string {
	c.t.Helper()
	got := c.exec(c.fleetToken, sandbox.Plumbline(c.t), "nomad", "fleet", c.file(j), "-o", "json")
	var fleet nomad.Fleet
	if err := json.Unmarshal([]byte(got.Stdout), &fleet); err != nil {
		c.t.Fatalf("nomad fleet: %+v", got)
	}
	var text strings.Builder
	fmt.Fprint(&text, "exit ", got.Code)
	for _, p := range fleet.Job.Groups[0].Clients {
		fmt.Fprintf(&text, ", %s %s", p.Name, p.Verdict)
	}
	return text.String()
}

func (c *cluster) wantVerdicts(j job, want string) {
	c.t.Helper()
	if got := c.verdicts(j); got != want {
		c.t.Errorf("nomad fleet on %s: %s, want %s", j.name, got, want)
	}
}

func TestHairpinAndTheScheduler(t *testing.T) {
	c := startCluster(t)
	const pods = "cidrs: [172.27.0.0/24], jobHairpin: true, " // apart from Nomad's own bridge
	c1, c2 := c.addClient(pods+"hairpin: false", ""), c.addClient(pods+"mtu: 1400", "bridge_network_hairpin_mode = true")
	for _, n := range c.clients {
		n.Run("iptables", "-P", "FORWARD", "DROP") // as beside Docker
		n.Run(n.inside(sandbox.Plumbline(t), "node", "install", "--as-reference", "--cni-bin-dir", dropInDir)...)
		n.startAgent(c.agentToken)
		n.startNomad()
	}
	everywhere := job{name: "everywhere", kind: "system", mode: ourMode, port: 18080}
	bridged := job{name: "bridged", kind: "system", mode: "bridge", port: 18081}
	own := job{name: "own", kind: "system", mode: ourMode, port: 18082, network: `cni { args = { PLUMBLINE_HAIRPIN = "true" } }`}
	ownBridged := job{name: "own-bridged", kind: "system", mode: "bridge", port: 18084, network: own.network}
	constrained := job{name: "constrained", kind: "system", mode: ourMode, port: 18083}
	var all []allocation
	on := func(n *client, j job) allocation {
		all = append(all, n.awaitAllocation(j))
		return all[len(all)-1]
	}
	allServe := func(restarts uint64) {
		for _, a := range all {
			a.awaitFromHub()
			a.wantKept(restarts)
		}
	}

	stage(t, "the clients publish what they can do", func() {
		c1.awaitMeta("ready", "true", "hairpin", "false", "masquerade-ipv4", "true", "families", "ipv4", "mtu", "1500")
		c2.awaitMeta("ready", "true", "hairpin", "true", "mtu", "1400")
		constrained.constraints = c2.Run(c2.inside(sandbox.Plumbline(t), "render", "nomad-constraints", specFile)...)
		for _, j := range []job{everywhere, bridged, own, ownBridged, constrained} {
			c.run(j)
		}
	})
	stage(t, "nomad fleet foretells where a job breaks", func() {
		c.wantVerdicts(everywhere, "exit 1, c1 breaks, c2 works")
		c.wantVerdicts(bridged, "exit 1, c1 breaks, c2 works")
		c.wantVerdicts(own, "exit 0, c1 works, c2 works")
		c.wantVerdicts(constrained, "exit 0, c1 excluded, c2 works")
		got := c.exec(c.fleetToken, sandbox.Plumbline(t), "nomad", "fleet", c.file(everywhere))
		if t.Log("\n" + got.Stdout); !strings.Contains(got.Stdout, "meta.plumbline.hairpin") {
			t.Errorf("%+v", got)
		}
		broken := sandbox.WriteFile(t, c.dir+"/broken.hcl", "job \"x\" {\n  grop {}\n}\n")
		if got := c.exec(c.fleetToken, sandbox.Plumbline(t), "nomad", "fleet", broken); got.Code != 2 || !strings.Contains(got.Stderr, "broken.hcl:2") {
			t.Errorf("a bad job: %+v", got)
		}
		text, err := os.ReadFile(c.file(everywhere))
		must(t, err)
		varied := sandbox.WriteFile(t, c.dir+"/varied.hcl", "variable \"mode\" {}\n"+strings.Replace(string(text), `"`+ourMode+`"`, "var.mode", 1))
		values := sandbox.WriteFile(t, c.dir+"/values.hcl", `mode = "host"`)
		if got := c.exec(c.fleetToken, sandbox.Plumbline(t), "nomad", "fleet", varied, "--var-file", values); got.Code != 0 || !strings.Contains(got.Stdout, `mode "host"`) {
			t.Errorf("a job with variables: %+v", got)
		}
		if got := c.exec("", sandbox.Plumbline(t), "nomad", "fleet"); got.Code != 2 || !strings.Contains(got.Stderr, "set NOMAD_TOKEN") {
			t.Errorf("no token: %+v", got)
		}
	})
	stage(t, "a self-dial fails on one client and works on the other, in both modes", func() {
		for _, j := range []job{everywhere, bridged} {
			first, second := on(c1, j), on(c2, j)
			first.wantSelfDial("fails")
			second.wantSelfDial("works")
			first.awaitReaches(second, second.mapped())
			second.awaitReaches(first, first.mapped())
		}
		for _, n := range c.clients {
			if ours, theirs := n.Run("nft", "list", "table", "inet", "plumbline"), n.Run("iptables-save"); !strings.Contains(ours, "18081") || strings.Contains(theirs, "18081") {
				t.Errorf("the bridge job's port is not mapped by the drop-in:\n%s\n%s", ours, theirs)
			}
		}
	})
	stage(t, "a job sets hairpin for itself", func() {
		on(c1, own).wantSelfDial("works")
		on(c1, ownBridged).wantSelfDial("works")
	})
	stage(t, "the constrained job lands only where hairpin works", func() {
		on(c2, constrained).wantSelfDial("works")
		if placed := c.allocations(constrained); len(placed) != 1 {
			t.Errorf("it has %d allocations", len(placed))
		}
	})
	stage(t, "nomad fleet reads a running job", func() {
		if got := c.exec(c.operatorToken, "sh", "-c", `nomad job inspect constrained | "$0" nomad fleet -`, sandbox.Plumbline(t)); got.Code != 0 ||
			!strings.Contains(got.Stdout, "it fails the constraint ${meta.plumbline.hairpin} = true") {
			t.Errorf("%+v", got)
		}
	})
	stage(t, "a flushed ruleset is repaired", func() {
		c2.Run("nft", "flush", "ruleset")
		c2.agent.AwaitLine("repaired the node", "added nftables table")
		allServe(0)
		all[1].awaitReaches(all[1], all[1].mapped())
		c2.Run("iptables", "-P", "FORWARD", "DROP")
		c2.agent.AwaitLine("repaired the node", "firewall")
		allServe(0)
	})
	stage(t, "both agents restart, and a reload brings the constrained job to the other client", func() {
		c2.agent.Stop(syscall.SIGTERM)
		c2.stopNomad()
		allServe(0)
		c2.startAgent(c.agentToken)
		c2.startNomad()
		c1.writeSpec(pods + "hairpin: true")
		on(c1, constrained).wantSelfDial("works")
		c2.nomad.AwaitLine("node registration complete")
		allServe(0)
	})
	stage(t, "a reboot loses no allocation", func() {
		c2.powerOff()
		c2.boot()
		c2.startAgent(c.agentToken)
		c2.startNomad()
		allServe(1)
		for _, a := range all {
			if a.on == c2 {
				a.wantSelfDial("works")
			}
		}
	})
}

func TestBlocksAndFaults(t *testing.T) {
	c := startCluster(t)
	const pods = "addresses: node-blocks, cidrs: [10.244.0.0/16]"
	c1, c2 := c.addClient(pods, ""), c.addClient(pods, `meta { "plumbline.pod-cidrs" = "10.244.2.0/24" }`)
	web := job{name: "web", kind: "system", mode: ourMode, port: 18080}
	var first, second allocation
	var secondsOwn string // its pod address

	stage(t, "a token without the policy is refused, and the node is set up all the same", func() {
		c1.startAgent(c.fleetToken, "--pod-cidr", "10.244.1.0/24")
		c1.agent.AwaitLine("cannot reach Nomad")
		c1.startNomad()
		c2.startNomad()
		c2.awaitMeta()
		c2.startAgent(c.agentToken)
		c1.agent.AwaitLine("answered 403", "write this node's metadata")
		c1.agent.Stop(syscall.SIGTERM)
		c1.startAgent(c.agentToken, "--pod-cidr", "10.244.1.0/24")
	})
	stage(t, "a client whose Nomad started first has to be reloaded", func() {
		c1.awaitMeta("ready", "true")
		c2.awaitMeta("ready", "true", "member.pod-cidrs", "10.244.2.0/24", "mtu", "1450")
		c.wantVerdicts(web, "exit 0, c1 works, c2 excluded")
		must(t, c2.nomad.Signal(syscall.SIGHUP))
		c.run(web)
		first, second = c1.awaitAllocation(web), c2.awaitAllocation(web)
	})
	stage(t, "pods reach each other through the tunnel", func() {
		whole, _, err := c.api.Allocations().Info(second.id, nil)
		must(t, err)
		secondsOwn = hostPort(whole.NetworkStatus.Address, 8080)
		first.awaitReaches(second, secondsOwn)
	})
	stage(t, "nomad fleet reads constraints as the scheduler does", c.compareConstraints)

	stage(t, "a claim is withdrawn while another program holds the table", func() {
		holder := exec.Command("nft", "-i")
		commands, err := holder.StdinPipe()
		must(t, err)
		c2.Must(holder.Start)
		fmt.Fprintln(commands, "delete table inet plumbline; add table inet plumbline { flags owner; }")
		c2.awaitMeta("ready", "false", "hairpin", "false", "masquerade-ipv4", "false", "settings", "")
		c.wantVerdicts(web, "exit 1, c1 works, c2 breaks")
		must(t, commands.Close())
		must(t, holder.Wait())
		c2.awaitMeta("ready", "true", "hairpin", "true")
	})
	stage(t, "a bad spec, and then no Nomad at all, cost no traffic", func() {
		c1.writeSpec("hairpin: sometimes")
		c1.agent.AwaitLine("keeping the last good state", "cluster.yaml:3:")
		c.server.Stop(syscall.SIGKILL)
		c1.nomad.Stop(syscall.SIGKILL)
		c1.agent.AwaitLine("cannot publish", "connection refused")
		c1.Run("ip", "link", "del", "plumbline.vx")
		c1.agent.AwaitLine("repaired the node", "added link plumbline.vx")
		first.awaitReaches(second, secondsOwn)
		first.awaitFromHub()
		if strings.Contains(c1.agent.Output(), c.agentToken) {
			t.Error("the token is in the log")
		}
	})
}

func TestSwitchingToTheDropInUnderAllocations(t *testing.T) {
	c := startCluster(t)
	n := c.addClient("", "bridge_network_hairpin_mode = true")
	n.Run(n.inside("cp", "-rL", sandbox.ReferenceDir(t), "/opt/cni/bin")...)
	n.startNomad()
	before, after := job{name: "before", kind: "service", mode: "bridge", port: 18080}, job{name: "after", kind: "service", mode: "bridge", port: 18081}
	n.awaitMeta()
	c.run(before)
	old := n.awaitAllocation(before)
	old.awaitFromHub()
	if rules := n.Run("iptables-save"); !strings.Contains(rules, "18080") {
		t.Fatalf("the reference plugins did not map the port:\n%s", rules)
	}
	doctor := n.inside(sandbox.Plumbline(t), "doctor", "--fail-on", "warning", "--cni-bin-dir", dropInDir+":/opt/cni/bin")
	n.Run(doctor...)

	n.Run(n.inside(sandbox.Plumbline(t), "node", "install", "--as-reference", "--cni-bin-dir", dropInDir)...)
	n.stopNomad()
	n.startNomad()
	c.run(after)
	young := n.awaitAllocation(after)
	young.wantSelfDial("works")
	young.awaitReaches(old, old.mapped())
	old.awaitReaches(young, young.mapped())
	old.awaitFromHub()
	old.wantKept(0)
	n.Run(doctor...)

	_, _, err := c.api.Jobs().Deregister(before.name, false, nil)
	must(t, err)
	sandbox.Await(t, "the old allocation's rules to go", func() error {
		if rules := n.Run("iptables-save") + n.Run("nft", "list", "table", "inet", "plumbline"); strings.Contains(rules, "18080") {
			return errors.New(rules)
		}
		return nil
	})
	young.awaitFromHub()
}

// compareConstraints has Nomad plan a job with a group for each constraint, and wants the same count of clients from `nomad fleet`.
func (c *cluster) compareConstraints() {
	t := c.t
	constraints := []*api.Constraint{
		api.NewConstraint("${meta.plumbline.mtu}", ">=", "900"), api.NewConstraint("${meta.plumbline.mtu}", "<", "1450"),
		api.NewConstraint("${node.unique.name}", ">", "c1"), api.NewConstraint("${node.unique.name}", "regexp", "1$"),
		api.NewConstraint("${meta.plumbline.pod-cidrs}", "is_set", ""), api.NewConstraint("${meta.nothing}", "is_not_set", ""),
		api.NewConstraint("${meta.nothing}", "!=", "x"), api.NewConstraint("${meta.nothing}", "=", "${meta.neither}"),
		api.NewConstraint("${meta.nothing}", "!=", "${meta.neither}"), api.NewConstraint("${meta.nothing}", "<", "x"),
		api.NewConstraint("a, b,c", "set_contains", "b,a"), api.NewConstraint("a,b", "set_contains", "a,z"),
		api.NewConstraint("${node.unique.name}", "set_contains_any", "c2, c9"), api.NewConstraint("${node.pool}", "=", "default"),
		api.NewConstraint("${attr.nomad.version}", "version", "~> 1.2"), api.NewConstraint("${attr.nomad.version}", "semver", ">= 1.2.0, < 1.3.0"),
		api.NewConstraint("1.5.0-rc.1", "semver", ">= 1.4.0"), api.NewConstraint("1.5.0-rc.1", "version", ">= 1.4.0"),
	}
	j := &api.Job{ID: new("planned"), Type: new("system")}
	for i, constraint := range constraints {
		task := api.NewTask("t", "raw_exec").SetConfig("command", "/bin/true").Require(&api.Resources{CPU: new(1), MemoryMB: new(10)})
		j.AddTaskGroup(api.NewTaskGroup(fmt.Sprint("g", i), 1).Constrain(constraint).AddTask(task))
	}
	text, err := json.Marshal(map[string]*api.Job{"Job": j})
	must(t, err)
	got := c.exec(c.fleetToken, sandbox.Plumbline(t), "nomad", "fleet", sandbox.WriteFile(t, c.dir+"/planned.json", string(text)), "-o", "json")
	var fleet nomad.Fleet
	must(t, json.Unmarshal([]byte(got.Stdout), &fleet))
	plan, _, err := c.api.Jobs().Plan(j, false, nil)
	must(t, err)
	for i, group := range fleet.Job.Groups {
		var works, placed uint64
		for _, p := range group.Clients {
			if p.Verdict == nomad.Works {
				works++
			}
		}
		if updates := plan.Annotations.DesiredTGUpdates[group.Name]; updates != nil {
			placed = updates.Place
		}
		if works != placed {
			t.Errorf("%+v: Nomad places %d, and nomad fleet says %d", *constraints[i], placed, works)
		}
	}
}
