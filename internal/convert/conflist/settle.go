package conflist

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// settle places one node's file in the cluster that the others describe.
func (r *reader) settle(others cluster.Description) cluster.Description {
	d := r.Description
	pods, told := &d.Pods, &others.Pods
	assume := func(format string, args ...any) {
		d.Assumptions = append(slices.Clip(d.Assumptions), fmt.Sprintf(format, args...))
	}
	if !told.Addresses.IsSet() && !told.CIDRs.Known() && !told.Dataplane.IsSet() {
		if r.guessed.Dataplane.IsSet() {
			pods.Dataplane = r.guessed.Dataplane
		}
		if r.guessed.Addresses.IsSet() {
			pods.Addresses = r.guessed.Addresses
		}
	}
	if pods.Addresses.V != cluster.NodeLocal {
		return d
	}
	at, reference := pods.CIDRs.Pos, pods.Dataplane.V == cluster.NomadBridge
	switch stated := told.Addresses.V == cluster.NodeLocal || others.Orchestrator.V == cluster.Nomad; {
	case r.forKubernetes.IsSet():
		d.Orchestrator = field.Following(r.forKubernetes.Source, cluster.Kubernetes)
	case reference && !stated && isBlock(pods.CIDRs.Values(), told.CIDRs.Values()):
		assume("The CNI file's range (%s) is one node's block of the pods' ranges.", at)
		asBlock(pods, told)
	case reference && !stated && onKubernetes(&others):
		assume("The CNI file gives one node's range (%s), and not the others'. Give the cluster's as pods.cidrs, or set pods.addresses to node-local.", at)
		pods.Dataplane, pods.Addresses = cluster.At(cluster.OtherDataplane, pods.Pos), field.Unknown[cluster.AddressSource](at)
		pods.CIDRs = cluster.List[netip.Prefix]{}
	case !others.Orchestrator.IsSet() && !onKubernetes(&others):
		assume("Every node has the CNI file's range (%s), and there are no Services, as on Nomad. If this is Kubernetes, set orchestrator.", at)
		d.Orchestrator = cluster.DefaultAt(cluster.Nomad, pods.Pos)
	}
	return d
}

func isBlock(own, all []netip.Prefix) bool {
	return !slices.ContainsFunc(own, func(block netip.Prefix) bool {
		return !slices.ContainsFunc(all, func(r netip.Prefix) bool { return r != block && prefixes.Covers(r, block) })
	})
}

// asBlock keeps only how a pod is wired. Routes between the nodes are another program's, and masquerade may be.
func asBlock(pods, told *cluster.Pods) {
	wiring := cluster.Pods{Pos: pods.Pos, Link: pods.Link, MTU: pods.MTU, Hairpin: pods.Hairpin, Alongside: pods.Alongside}
	if pods.Masquerade.All.V {
		wiring.Masquerade = pods.Masquerade
	}
	if !told.Dataplane.IsSet() {
		wiring.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, pods.Pos)
		if !told.Addresses.IsSet() {
			wiring.Addresses = cluster.DefaultAt(cluster.NodeBlocks, pods.CIDRs.Pos)
		}
	}
	*pods = wiring
}

// onKubernetes reports whether a file names it, or speaks of what only it has.
func onKubernetes(d *cluster.Description) bool {
	return d.Orchestrator.V == cluster.Kubernetes || d.Services.Pos != (cluster.Pos{}) || d.Services.CIDRs.IsSet() || d.Network.ControlPlane.Managed() ||
		slices.ContainsFunc(d.Nodes, func(p cluster.Pool) bool { return p.ClusterDNS.IsSet() })
}
