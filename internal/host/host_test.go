//go:build linux

package host

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t *testing.T) Dirs {
	t.Helper()
	sandbox.Enter(t)
	return Dirs{State: t.TempDir(), Run: t.TempDir()}
}

func planFor(t *testing.T, name, cidr string) *plan.Node {
	t.Helper()
	p, err := plan.Standalone(name, cluster.Pods{CIDRs: cluster.ListOf(cluster.Source{Origin: cluster.Written}, netip.MustParsePrefix(cidr))}, 1500)
	must(t, err)
	return p
}

// attach starts a pod on the standalone network, or with nil on the node's own.
func attach(t *testing.T, dirs Dirs, standalone *plan.Node) error {
	t.Helper()
	pod := sandbox.NewPod(t, "pod")
	ns, err := rtnl.OpenNamespace(pod.Path())
	must(t, err)
	defer ns.Close()
	req := Request{Attachment: ipam.Attachment{Config: "test", Container: pod.Name(), Interface: "eth0"}, Netns: ns}
	if standalone != nil {
		req.Network = func(int) (*plan.Node, error) { return standalone, nil }
	}
	_, err = Attach(dirs, req)
	return err
}

func up(t *testing.T, dirs Dirs, p *plan.Node) []string {
	t.Helper()
	changes, err := Up(dirs, p)
	must(t, err)
	return changes
}

func TestUpThatFailsKeepsThePreviousPlan(t *testing.T) {
	dirs := newNode(t)
	good, bad := planFor(t, "own", "10.88.0.0/24"), planFor(t, "own", "10.89.0.0/24")
	bad.Routes = []plan.Route{
		{Table: plan.MainTable, To: netip.MustParsePrefix("10.89.0.0/24")},
		{Table: plan.MainTable, To: netip.MustParsePrefix("10.90.0.0/24"), Link: "missing"},
	}
	fail := func() {
		t.Helper()
		if _, err := Up(dirs, bad); err == nil || !strings.Contains(err.Error(), "there is no link missing") {
			t.Fatalf("Up = %v", err)
		}
	}
	fail()
	if changes, err := Down(dirs, false); len(changes) > 0 || err != nil {
		t.Errorf("a first Up that failed left %q, %v", changes, err)
	}
	up(t, dirs, good)
	fail()
	if changes := up(t, dirs, good); len(changes) > 0 {
		t.Errorf("the failed Up left this to be put right: %q", changes)
	}
}

func TestUpThatFailsSparesPodsWhosePlanIsLost(t *testing.T) {
	dirs := newNode(t)
	p := planFor(t, "own", "10.88.0.0/24")
	up(t, dirs, p)
	must(t, attach(t, dirs, nil))
	must(t, os.Truncate(filepath.Join(dirs.State, planFile), 10))
	p.Uplinks = []plan.Uplink{{Name: "missing"}}
	if _, err := Up(dirs, p); err == nil || !strings.Contains(err.Error(), "there is no link missing") {
		t.Fatalf("Up = %v", err)
	}
	if _, err := Down(dirs, false); !isA[*InUseError](err) {
		t.Errorf("the pod is gone: Down = %v", err)
	}
}

func TestAPlanThatCannotBeRestoredMeansNotReady(t *testing.T) {
	dirs := newNode(t)
	p := planFor(t, "own", "10.88.0.0/24")
	p.Uplinks = []plan.Uplink{{Name: "eth1", MTU: 1500}}
	before := sandbox.NewHost(t, "before-the-reboot")
	before.Bridge("eth1")
	before.Must(func() error { _, err := Up(dirs, p); return err })

	for range 2 {
		if err := attach(t, dirs, nil); !errors.Is(err, ErrNotReady) || !strings.Contains(err.Error(), "eth1") {
			t.Fatalf("Attach = %v", err)
		}
	}
}

func TestStandaloneNetworksLiveBesideThePlan(t *testing.T) {
	dirs := newNode(t)
	own := planFor(t, "own", "10.88.0.0/24")
	up(t, dirs, own)
	unaware := Dirs{State: t.TempDir(), Run: dirs.Run}
	must(t, attach(t, unaware, planFor(t, "side", "10.89.0.0/24")))
	if changes := up(t, dirs, own); len(changes) > 0 {
		t.Errorf("the standalone network disturbed the plan: %q", changes)
	}
	if err := attach(t, unaware, planFor(t, "third", "10.88.0.0/25")); !isA[*OverlapError](err) {
		t.Errorf("a network within the plan's range: %v", err)
	}
	if _, err := Up(dirs, planFor(t, "own", "10.89.0.0/16")); !isA[*OverlapError](err) {
		t.Errorf("a plan around a network in use: %v", err)
	}
	if _, err := Down(dirs, false); !isA[*InUseError](err) {
		t.Errorf("Down = %v", err)
	}
}

func TestBlocksMayChangeAroundRunningPods(t *testing.T) {
	dirs := newNode(t)
	holding := func(cidrs ...string) *plan.Node {
		p := planFor(t, "own", "10.88.0.0/24")
		stack := &p.Network.Stacks[0]
		stack.Blocks = nil
		for _, cidr := range cidrs {
			stack.Blocks = append(stack.Blocks, plan.Block{Prefix: netip.MustParsePrefix(cidr), Gateway: netip.MustParseAddr("169.254.1.1")})
		}
		return p
	}
	up(t, dirs, holding("10.88.0.7/32", "10.88.0.8/32"))
	must(t, attach(t, dirs, nil))
	up(t, dirs, holding("10.88.0.7/32", "10.88.0.9/32"))
	if _, err := Up(dirs, holding("10.88.0.9/32")); !isA[*InUseError](err) || !strings.Contains(err.Error(), "10.88.0.7") {
		t.Errorf("Up without a pod's address = %v", err)
	}
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
