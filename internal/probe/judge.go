package probe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Report is what the probe saw, and the faults that this shows.
type Report struct {
	Result   *Result
	Findings []check.Finding
}

// A judge turns what happened into findings. Each is at the CNI file.
type judge struct {
	file    string
	hairpin Intent
	// policy means that the NetworkPolicies of the Pods that were named apply.
	policy   bool
	findings []check.Finding
}

func (j *judge) add(id check.ID, severity check.Severity, remedy, format string, args ...any) {
	j.findings = append(j.findings, check.Finding{
		ID: id, Severity: severity, Message: fmt.Sprintf(format, args...), Position: cluster.Pos{File: j.file}, Remedy: remedy, Fixes: []check.Fix{},
	})
}

func (j *judge) noPod(err error) {
	j.add(check.ProbeNotAttached, check.Error, "do as the plugin says; if it looks for the pod in Kubernetes, name a Pod that never runs with --as-pod",
		"the probe's pod could not be attached, so no flow was tried: %v", err)
}

func (j *judge) noNeighbor(err error) {
	j.add(check.ProbeNotAttached, check.Warning, "do as the plugin says; the probe needs two free addresses",
		"the probe's second pod could not be attached, so the flows of a neighbor were not tried: %v", err)
}

func (j *judge) leftBehind(failures ...error) {
	for _, err := range failures {
		if err != nil {
			j.add(check.ProbeLeftBehind, check.Warning, "mend the plugin that failed, and remove whatever it still holds for that container", "%v", err)
		}
	}
}

// A way is a kind of node-local flow.
type way struct {
	from, to       cluster.PartyKind
	broken, remedy string
	// policed means that a NetworkPolicy can close it.
	policed bool
}

func ways() []way {
	return []way{
		{
			cluster.PodParty, cluster.NodeParty, "a pod cannot reach its node",
			"accept the pods' range in the node's input chain, and check the pod's routes; a firewall that admits only certain ports fails this too", true,
		},
		{
			cluster.NodeParty, cluster.PodParty, "the node cannot reach its pod, as health checks must",
			"check the node's route to the pod, and its output and input chains", false,
		},
		{
			cluster.PodParty, cluster.NeighborParty, "a pod cannot reach another on its node",
			"accept the pods' traffic in the node's forward chains, and switch forwarding on; on a bridge, check its ports' isolation", true,
		},
		{
			cluster.NodeParty, cluster.HostPortParty, "the node cannot reach a pod's mapped port",
			"check that the network's plugins map ports in this family, and that no earlier NAT rule takes the connection", false,
		},
		{
			cluster.NeighborParty, cluster.HostPortParty, "a pod cannot reach its neighbor's mapped port",
			"accept the pods' traffic in the node's forward chains; on a bridge, the reply needs bridge netfilter, or a masqueraded connection", true,
		},
	}
}

// flows gives one finding for each kind of flow that failed, and excuses a pod's failure to reach itself if that is meant.
func (j *judge) flows(flows []Flow) {
	failures := func(from, to cluster.PartyKind) string {
		var texts []string
		for _, f := range flows {
			if f.From == from && f.To == to && f.failed() {
				texts = append(texts, f.fate())
			}
		}
		return strings.Join(texts, ", and ")
	}
	for _, w := range ways() {
		switch how := failures(w.from, w.to); {
		case how == "":
		case w.policed && j.policy:
			j.add(check.ProbeFlowFailed, check.Warning, "unless a NetworkPolicy of the Pods of --as-pod means this, "+w.remedy, "%s: %s", w.broken, how)
		default:
			j.add(check.ProbeFlowFailed, check.Error, w.remedy, "%s: %s", w.broken, how)
		}
	}
	j.self(flows, failures(cluster.PodParty, cluster.SelfParty))
	for _, f := range flows {
		if f.From == cluster.PodParty && f.To == cluster.AddressParty && f.failed() {
			j.address(f, slices.ContainsFunc(flows, func(g Flow) bool {
				return g.From == cluster.NodeParty && g.Dialed == f.Dialed && g.Outcome == Delivered
			}))
		}
	}
}

func (f Flow) fate() string {
	return f.Dialed.String() + map[Outcome]string{
		Refused: " refused the connection", TimedOut: " timed out", Unreachable: " is unreachable", Misrouted: " was answered by something else",
	}[f.Outcome]
}

func (j *judge) self(flows []Flow, how string) {
	const broken = "a pod cannot reach itself through its mapped port"
	switch {
	case how == "":
	case j.hairpin == Declined:
		for i, f := range flows {
			if f.To == cluster.SelfParty && f.failed() {
				flows[i].Reason = "hairpin is off on purpose"
			}
		}
	case j.hairpin == Wanted:
		j.add(check.ProbeHairpinFailed, check.Error, "mend any other flow that fails; else switch hairpin on in the CNI file, or run `plumbline node up` with the spec",
			"%s, though hairpin is meant to be on: %s", broken, how)
	default:
		j.add(check.ProbeHairpinFailed, check.Warning,
			"set hairpinMode on the bridge plugin (on Nomad, bridge_network_hairpin_mode); if it is meant, give doctor a spec with pods.hairpin: false", "%s: %s", broken, how)
	}
}

func (j *judge) address(f Flow, nodeReaches bool) {
	besides, remedy := ", and the node does not reach it either", "check the address, the node's route to it, and the firewalls on the way"
	switch {
	case nodeReaches && f.SeenAs == cluster.AsPod:
		besides = fmt.Sprintf(", though the node reaches it; the pod's packets keep their source, %s", f.Source)
		remedy = "masquerade that destination, or give it a route back to the pods and admit their range"
	case nodeReaches:
		besides, remedy = ", though the node reaches it", "check that pods have that family and a route, and the node's forwarding, forward chains and masquerade"
	case f.Outcome == Refused:
		remedy = "start the server there, or name the port that it listens on; a firewall that rejects looks the same"
	}
	if j.policy {
		remedy += "; the NetworkPolicies of the Pod of --as-pod apply too"
	}
	j.add(check.ProbeAddressFailed, check.Error, remedy, "a pod cannot connect to an address that was named: %s%s", f.fate(), besides)
}
