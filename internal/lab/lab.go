// Package lab builds a cluster out of Linux namespaces, runs the real programs
// in it, sends real packets, and holds what happened against the prediction.
//
// The fabric imitates the clouds' documented rules with the kernel's own
// routing, bridging and NAT. It shares the model and the fleet with package
// reach, and none of its forwarding, so that each can catch the other out.
//
//	pod ─ node ═ subnet bridge ─ fabric ─┬─ internet gateway ────────┬─ internet
//	     (real)  (source check)          ├─ NAT, egress-only gateway ┤
//	                                     ├─ peer ────────────────────┘
//	                                     ├─ endpoints
//	                                     └─ control plane
package lab

import (
	"io"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// InsideCommand is the hidden command by which the program runs itself in the lab's namespaces.
const InsideCommand = "lab-inside"

// A Request says what lab to run.
type Request struct {
	Files       []input.File
	PodsPerNode int
	// Shell names a pod or node in which to open a shell before the probes run.
	Shell string
}

// Terminal is where progress goes, and what a shell talks to.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

// A Result holds each predicted flow beside what real packets did.
type Result struct {
	// StandIn is set if Plumbline played another dataplane.
	StandIn bool      `json:"standIn"`
	Flows   []Outcome `json:"flows"`
}

// An Outcome is one flow of a lab.
type Outcome struct {
	fleet.Flow
	Predicted fleet.Fate `json:"predicted"`
	// Observed is nil, and Skipped says why, if the flow was not run.
	Observed *Observation `json:"observed"`
	Skipped  string       `json:"skipped"`
	// Disagreements tell of each connection that did not do as predicted.
	Disagreements []string `json:"disagreements,omitempty"`
}

// An Observation is what became of a flow's connections.
type Observation struct {
	fleet.Fate
	// Source is what the far end saw of the first connection that got through.
	Source      netip.Addr `json:"source,omitzero"`
	Connections int        `json:"connections"`
}

// Agrees reports whether every connection that ran did as predicted.
func (r *Result) Agrees() bool {
	return !slices.ContainsFunc(r.Flows, func(o Outcome) bool { return len(o.Disagreements) > 0 })
}
