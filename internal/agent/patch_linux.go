package agent

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// patchLimit is how many changes at once are worth applying alone.
const patchLimit = 256

// patch applies changes to the other nodes alone, and reports whether it could. If not, a full pass follows.
// It is called only while the node is in step with l.good, l.identity and the members before the changes.
func (l *loop) patch(changes []Change) (done bool, err error) {
	// A stand-in's rules can name the members.
	if l.Request.StandIn || len(l.report.Self.PodCIDRs) == 0 || len(changes) > patchLimit {
		return false, nil
	}
	var gone, come []plan.Member
	for _, c := range changes {
		if c.Old.Name != "" {
			gone = append(gone, c.Old)
		}
		if c.New.Name != "" {
			come = append(come, c.New)
		}
	}
	if l.sharesAddress(gone, come) {
		return false, nil
	}
	var plans [2]*plan.Node
	for i, members := range [][]plan.Member{gone, come} {
		plans[i], err = plan.For(l.good.Cluster, plan.Facts{
			Pool: l.identity.Pool.Name.V, Links: l.identity.Links, NodeIPs: l.identity.NodeIPs,
			Blocks: l.report.Self.PodCIDRs, Members: members, MarkMask: l.Request.MarkMask,
		})
		if err != nil {
			return false, err
		}
		// The members have a say in the tunnel's family.
		if same, err := l.kernel.HasTunnel(plans[i]); !same {
			return false, err
		}
	}
	did, err := host.Swap(l.hostDirs(), l.kernel, plans[0], plans[1])
	l.tellChanges(did, false)
	return err == nil, err
}

// sharesAddress reports whether a member that stays needs the tunnel's entries for one
// that goes. A cloud may give a new node the address of one whose record is still there.
func (l *loop) sharesAddress(gone, come []plan.Member) bool {
	arriving := map[netip.Addr]int{}
	for _, m := range come {
		for _, a := range m.Addresses {
			arriving[a]++
		}
	}
	return slices.ContainsFunc(gone, func(m plan.Member) bool {
		return slices.ContainsFunc(m.Addresses, func(a netip.Addr) bool { return l.members.holders[a] > arriving[a] })
	})
}
