package kubernetes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

func annotated(addresses string) string {
	return fmt.Sprintf(`"annotations":{%q:%q}`, AddressesAnnotation, addresses)
}

func labelled(key, value string) string { return fmt.Sprintf(`"labels":{%q:%q}`, key, value) }

func TestTheNodeWaitsForItsBlock(t *testing.T) {
	r := newRig(t, plainSpec)
	r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
	r.start()
	r.awaitLog(`there is no Node \"self\"`)
	r.put("self", 10, "10.0.0.10", "")
	r.awaitWrite(`"plumbline.cni/ready":"false"`)
	r.wantUntouched()
	if early := r.writes("NetworkUnavailable"); len(early) > 0 {
		t.Errorf("it cleared the condition early: %q", early)
	}

	r.putSelf()
	r.awaitWrite("PATCH /api/v1/nodes/self/status", `ready":"true"`, `"NetworkUnavailable","status":"False"`, `addresses":"10.0.0.10,fd00::10"`)
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")
	if r.read(cniFile) == "" || r.read("bin/loopback") != "the plugin" {
		t.Errorf("the CNI file is %q, and loopback %q", r.read(cniFile), r.read("bin/loopback"))
	}
}

func TestAnotherLoopbackStays(t *testing.T) {
	r := newRig(t, plainSpec)
	r.write("bin/loopback", "theirs")
	r.putSelf()
	r.start()
	r.awaitReady()
	if got := r.read("bin/loopback"); got != "theirs" {
		t.Errorf("loopback is now %q", got)
	}
}

func TestNodesAreFollowedByDifferences(t *testing.T) {
	r := newRig(t, plainSpec)
	r.putSelf()
	r.start()
	r.awaitReady()
	stored := r.read("state/plan.json")

	r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
	r.put("c", 1, "10.0.1.2", "")
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")
	r.put("c", 1, "10.0.1.2", "10.244.2.0/24")
	r.put("b", 1, "10.0.1.1", "10.244.1.0/24", annotated("10.0.1.9"))
	r.awaitWays("10.244.1.0/24 at 10.0.1.9", "10.244.2.0/24 at 10.0.1.2")
	r.api.Delete("b")
	r.awaitWays("10.244.2.0/24 at 10.0.1.2")
	if r.read("state/plan.json") != stored || r.api.Lists() != 1 {
		t.Errorf("that took a full pass, or %d lists:\n%s", r.api.Lists(), r.read("log"))
	}

	// A new machine has the address of one whose Node has not gone yet.
	r.put("d", 2, "10.0.1.2", "10.244.3.0/24")
	r.awaitWays("10.244.2.0/24 at 10.0.1.2", "10.244.3.0/24 at 10.0.1.2")
	r.api.Delete("c")
	r.awaitWays("10.244.3.0/24 at 10.0.1.2")
}

func TestANewNodeDoesNotRemakeTheTunnel(t *testing.T) {
	r := newRig(t, "apiVersion: plumbline/v1\npods: {cidrs: ['fd44::/56']}\n")
	r.put("self", 10, "10.0.0.10", "fd44::/64", annotated("10.0.0.10,fd00::10"))
	r.start()
	r.awaitReady()
	index := r.host.Link(plan.TunnelLink).Attrs().Index
	r.put("b", 11, "10.0.0.11", "fd44:0:0:1::/64")
	r.put("c", 11, "fd00::12", "fd44:0:0:2::/64")
	r.awaitWays("fd44:0:0:2::/64 at fd00::12")
	r.put("b", 11, "10.0.0.11", "fd44:0:0:1::/64", annotated("10.0.0.11,fd00::11"))
	r.awaitWays("fd44:0:0:1::/64 at fd00::11", "fd44:0:0:2::/64 at fd00::12")
	if r.host.Link(plan.TunnelLink).Attrs().Index != index {
		t.Errorf("the tunnel was remade:\n%s", r.read("log"))
	}
}

func TestFalseClaimsAreRefusedWithAnEvent(t *testing.T) {
	r := newRig(t, plainSpec)
	r.putSelf()
	r.put("owner", 5, "10.0.1.1", "10.244.1.0/24")
	r.put("a-junior", 6, "10.0.1.2", "10.244.1.0/24")
	r.start()
	r.awaitReady()
	r.put("senior", 1, "10.0.1.3", "10.244.1.128/25")
	r.put("stray", 1, "", "192.168.0.0/24")
	r.put("everything", 20, "10.0.1.5", "0.0.0.0/0")
	r.put("ours", 1, "10.0.1.6", "10.244.0.0/24")
	r.put("garbled", 1, "10.0.1.7", "10.244.07.0/24")
	r.put("twin", 1, "10.0.0.10", "10.244.8.0/24")
	r.put("in-a-pod", 1, "10.244.1.5", "10.244.9.0/24")
	for name, reason := range map[string]string{
		"a-junior": `overlaps 10.244.1.0/24 of node \"owner\"`, "senior": `of node \"owner\"`, "stray": "outside pods.cidrs", "everything": "outside pods.cidrs",
		"ours": "overlaps self's", "garbled": "not a block", "twin": "10.0.0.10 is self's", "in-a-pod": "lies in a block of pods",
	} {
		r.awaitWrite("POST /api/v1/namespaces/default/events", `"type":"Warning"`, `"uid":"uid-`+name+`"`, reason)
	}
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")

	r.api.Delete("senior")
	r.api.Delete("owner")
	r.awaitWays("10.244.1.0/24 at 10.0.1.2")
	if events := r.writes("POST", "uid-stray"); len(events) != 1 {
		t.Errorf("one claim made the Events %q", events)
	}
}

func TestEventsAreBounded(t *testing.T) {
	r := newRig(t, plainSpec)
	r.putSelf()
	for i := range 3 * eventLimit {
		r.put(fmt.Sprint("stray", i), 1, "", fmt.Sprintf("192.168.%d.0/24", i))
	}
	r.start()
	r.await("the Events", func() bool { return len(r.writes("POST")) >= eventLimit })
	r.write("spec.yaml", plainSpec+"---\napiVersion: plumbline/v1\npods: {hairpin: false}\n")
	r.awaitWrite(`ready":"true"`, `hairpin":"false"`)
	if got := len(r.writes("POST")); got != eventLimit {
		t.Errorf("it made %d Events", got)
	}
}

func TestANodeRefusesItsOwnFalseClaim(t *testing.T) {
	t.Run("outside the ranges", func(t *testing.T) {
		r := newRig(t, plainSpec)
		r.put("self", 10, "10.0.0.10", "192.168.0.0/24")
		r.start()
		r.awaitWrite("POST", "uid-self", "outside pods.cidrs")
		r.wantUntouched()
	})
	t.Run("another's", func(t *testing.T) {
		r := newRig(t, plainSpec)
		r.put("owner", 20, "10.0.1.1", "10.244.0.0/24", annotated("10.0.1.1"))
		r.putSelf()
		r.start()
		r.awaitWrite("POST", "uid-self", `overlap those of node \"owner\"`)
		r.wantUntouched()
		r.api.Delete("owner")
		r.awaitReady()
	})
	t.Run("but not for a claim that is itself refused", func(t *testing.T) {
		r := newRig(t, plainSpec)
		r.put("first", 1, "10.0.1.1", "10.244.1.0/24")
		r.put("greedy", 2, "10.0.1.2", "10.244.0.0/16")
		r.putSelf()
		r.start()
		r.awaitReady()
		r.awaitWays("10.244.1.0/24 at 10.0.1.1")
	})
}

func TestThePoolComesFromLabels(t *testing.T) {
	const pools = plainSpec + "nodes: [{name: web, pods: {mtu: 1300}}, {name: db, pods: {mtu: 1310}}]\n"
	r := newRig(t, pools)
	r.putSelf(labelled("eks.amazonaws.com/nodegroup", "batch"))
	r.start()
	r.awaitLog("label its Node with plumbline.cni/pool")
	r.wantUntouched()
	r.write("spec.yaml", strings.Replace(pools, "nodes: [", "nodes: [{name: default, pods: {mtu: 1320}}, ", 1))
	r.awaitWrite(`mtu":"1320"`)
	r.putSelf(labelled("eks.amazonaws.com/nodegroup", "web"))
	r.awaitWrite(`mtu":"1300"`)
	r.putSelf(labelled(PoolLabel, "db"))
	r.awaitWrite(`mtu":"1310"`)
	r.putSelf(labelled(PoolLabel, "bd"))
	r.awaitLog(`there is no pool \"bd\"`)
}

func TestOtherNodesAreWatchedOnlyIfNeeded(t *testing.T) {
	r := newRig(t, plainSpec+"---\napiVersion: plumbline/v1\npods: {addresses: node-local}\n")
	r.putSelf()
	r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
	r.start()
	r.awaitReady()
	if r.api.Lists() != 0 {
		t.Error("it listed all Nodes")
	}
	r.write("spec.yaml", plainSpec)
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")
}

func TestDriftInTheTunnelIsRepaired(t *testing.T) {
	r := newRig(t, plainSpec)
	r.resync = 100 * time.Millisecond
	r.putSelf()
	r.start()
	r.awaitReady()
	stored := r.read("state/plan.json")
	r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
	r.await("the plan to be stored anew", func() bool { return r.read("state/plan.json") != stored })
	if log := r.read("log"); strings.Contains(log, "repaired") {
		t.Errorf("a new Node counted as drift:\n%s", log)
	}
	link := r.host.Link(plan.TunnelLink)
	r.host.Must(func() error { return netlink.LinkDel(link) })
	r.awaitLog("repaired")
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")
}
