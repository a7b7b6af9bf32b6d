//go:build linux

package doctor

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func (e *exam) kubelet() {
	if e.told != nil && e.discovered != nil {
		e.kubeletDNS()
		e.kubeletNodeIP()
	}
}

// atSource is the file that a source such as "--node-ip in FILE" names.
func atSource(source string) cluster.Pos {
	if i := strings.Index(source, "/"); i >= 0 {
		return inFile(source[i:])
	}
	return onNode("kubelet")
}

func (e *exam) undiscovered(setting discover.Setting) {
	why, severity := cmp.Or(e.discovered.Why(setting), "no source tells it"), check.Note
	if faults := e.discovered.Faults; len(faults) > 0 {
		why, _, _ = strings.Cut(faults[0].Error(), "\n")
		severity = check.Warning
	}
	e.report(check.NotInspected, severity, onNode("kubelet"), "cannot tell whether the kubelet's %s is right: %s", setting, why).Remedy = discover.NodeWays(setting)[setting]
}

func (e *exam) kubeletDNS() {
	told, found, services := e.told.ClusterDNS, e.discovered.ClusterDNS, e.discovered.ServiceCIDRs
	// A cache on the node has an address that no Service tells.
	remote := slices.DeleteFunc(slices.Clone(told.Value), func(a netip.Addr) bool {
		return a.IsLinkLocalUnicast() || e.holder(a) != nil || e.spec != nil && slices.Contains(e.spec.Services.NodeLocalDNS.Values(), a)
	})
	switch {
	case !told.Known():
		e.report(check.NotInspected, check.Note, onNode("kubelet"), "none of the kubelet's flags and files that were found sets clusterDNS").
			Remedy = "run doctor while the kubelet runs, in the node's own PID namespace"
	case len(remote) == 0:
	case found.Known():
		if slices.ContainsFunc(remote, func(a netip.Addr) bool { return !slices.Contains(found.Value, a) }) {
			e.report(check.KubeletDNS, check.Error, atSource(told.Source), "the kubelet's clusterDNS is %s (%s), and discovery finds %s (%s)",
				discover.Join(told.Value), told.Source, discover.Join(found.Value), found.Source)
		}
	case services.Known() && slices.ContainsFunc(remote, func(a netip.Addr) bool { return !prefixes.Contain(services.Value, a) }):
		e.report(check.KubeletDNS, check.Error, atSource(told.Source), "the kubelet's clusterDNS is %s (%s), and Services lie in %s (%s)",
			discover.Join(told.Value), told.Source, discover.Join(services.Value), services.Source)
	default:
		e.undiscovered(discover.ClusterDNS)
	}
}

func (e *exam) kubeletNodeIP() {
	told, found := e.told.NodeIP, e.discovered.NodeIP
	pinned := slices.DeleteFunc(slices.Clone(told.Value), netip.Addr.IsUnspecified)
	for _, a := range pinned {
		if e.holder(a) == nil {
			e.report(check.KubeletNodeIP, check.Error, atSource(told.Source), "the kubelet's node IP is %s (%s), which no link of this node has", a, told.Source)
			return
		}
	}
	if !found.Known() {
		e.undiscovered(discover.NodeIP)
		return
	}
	primary := found.Value[0]
	differs := func(a netip.Addr) bool { return cmp.Or(cluster.FamilyOf(a).Addr(found.Value), a) != a }
	switch way := e.lookup(plan.MainTable, faraway(cluster.FamilyOf(primary))); {
	case len(pinned) > 0 && (pinned[0] != primary || slices.ContainsFunc(pinned, differs)):
		e.report(check.KubeletNodeIP, check.Warning, atSource(told.Source), "the kubelet's node IP is %s (%s), and discovery finds %s (%s)",
			discover.Join(pinned), told.Source, discover.Join(found.Value), found.Source)
	case len(pinned) == 0 && way != nil && way.link != e.holder(primary):
		e.report(check.KubeletNodeIP, check.Warning, onNode("kubelet"), "the kubelet has no --node-ip, and the default route that it may go by is on %s; discovery finds %s (%s)",
			way.link.Name, discover.Join(found.Value), found.Source)
	}
}
