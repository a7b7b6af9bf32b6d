//go:build linux

package host

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// among plans node 1 with the numbered others.
func among(t *testing.T, others ...byte) *plan.Node {
	t.Helper()
	c, err := cluster.Resolve(cluster.Description{Pods: cluster.Pods{CIDRs: cluster.ListOf(cluster.Source{Origin: cluster.Written}, prefixes.Must("10.244.0.0/16")...)}})
	must(t, err)
	facts := plan.Facts{
		Links:   []plan.Link{{Name: "eth0", MTU: 1500, Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/24")}}},
		NodeIPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Blocks: prefixes.Must("10.244.1.0/24"),
	}
	for _, n := range others {
		facts.Members = append(facts.Members, plan.Member{
			Name: fmt.Sprint(n), PodCIDRs: prefixes.Must(fmt.Sprintf("10.244.%d.0/24", n)),
			Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, n}), netip.AddrFrom4([4]byte{10, 0, 1, n})},
		})
	}
	p, err := plan.For(c, facts)
	must(t, err)
	return p
}

func newMember(t *testing.T, others ...byte) (dirs Dirs, membersFile string) {
	t.Helper()
	host := sandbox.Enter(t)
	host.Bridge("eth0")
	host.Address("eth0", "10.0.0.1/24")
	dirs = Dirs{State: t.TempDir(), Run: t.TempDir()}
	up(t, dirs, among(t, others...))
	var stored storedPlan
	must(t, stored.read(dirs.State))
	return dirs, filepath.Join(dirs.State, stored.Members)
}

func TestARepairKeepsWhatWasSwapped(t *testing.T) {
	dirs, path := newMember(t, 2, 3)
	kernel, err := datapath.Open()
	must(t, err)
	defer kernel.Close()
	for _, change := range [][2]*plan.Node{{among(t, 2), among(t, 4, 5)}, {among(t, 4), among(t)}} {
		_, err = Swap(dirs, kernel, change[0], change[1])
		must(t, err)
	}
	raw, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, append(raw, `{"gone":{"rou`...), 0o600))
	if changes, err := Repair(dirs); len(changes) > 0 || err != nil {
		t.Errorf("Repair = %q, %v", changes, err)
	}
	if changes := up(t, dirs, among(t, 3, 5)); len(changes) != 1 {
		t.Errorf("Up had more to do than to store the plan: %q", changes)
	}
	if files, _ := os.ReadDir(dirs.State); len(files) != 2 {
		t.Errorf("the state directory holds %v", files)
	}
	_, err = Down(dirs, false)
	if files, _ := os.ReadDir(dirs.State); len(files) > 0 || err != nil {
		t.Errorf("Down left %v, %v", files, err)
	}
}

func TestOnlyARepairNeedsTheMembers(t *testing.T) {
	dirs, path := newMember(t, 2)
	must(t, os.WriteFile(path, nil, 0o600))
	must(t, attach(t, dirs, nil))
	if changes, err := Repair(dirs); len(changes) > 0 || err == nil {
		t.Errorf("without the members, Repair = %q, %v", changes, err)
	}
	up(t, dirs, among(t, 2))
	if changes, err := Repair(dirs); len(changes) > 0 || err != nil {
		t.Errorf("after Up, Repair = %q, %v", changes, err)
	}
}
