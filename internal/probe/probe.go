// Package probe attaches short-lived pods to a live node through its own CNI
// file, whichever CNI that is, and tries real connections.
//
// The work is done by a child process in a session of its own, so that no signal
// meant for the command stops a plugin halfway. Whichever of the two outlives the
// other cleans up. If both are killed, the next probe does, from the pods' records.
package probe

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// InsideCommand is the hidden command that must call [Inside].
const InsideCommand = "probe-inside"

// DefaultTimeout lets a lost first packet be sent again twice.
const DefaultTimeout = 5 * time.Second

// A Request says what to probe.
type Request struct {
	// RunDir, if not empty, takes the place of the default for the pods' records.
	RunDir string
	// ConfDirs are searched in order for the CNI file, and BinDirs for its plugins.
	ConfDirs, BinDirs []string
	// Network is empty for the one that the runtime would take.
	Network string
	// To are the only addresses beyond the node that are contacted.
	To []netip.AddrPort
	// As names the Pods that the two pods pass for. Without any, they get names that no Pod has.
	As []PodName
	// Timeout is how long each connection may take.
	Timeout time.Duration
	// Hairpin is what the spec says, if there is one.
	Hairpin Intent
}

// An Intent says whether a pod is meant to reach its own mapped port.
type Intent string

// The intents. The zero one means that nobody has said.
const (
	Wanted   Intent = "wanted"
	Declined Intent = "declined"
)

// IntentOf is that of a setting which someone stated.
func IntentOf(hairpin bool) Intent {
	if hairpin {
		return Wanted
	}
	return Declined
}

// A PodName names a Kubernetes Pod.
type PodName struct{ Namespace, Name string }

func (p PodName) String() string { return p.Namespace + "/" + p.Name }

// ParsePodName reads NAMESPACE/NAME. It admits nothing that could end an entry of CNI_ARGS.
func ParsePodName(text string) (PodName, error) {
	const letters, longest = "abcdefghijklmnopqrstuvwxyz0123456789-.", 253
	namespace, name, _ := strings.Cut(text, "/")
	for _, part := range []string{namespace, name} {
		if part == "" || len(part) > longest || strings.Trim(part, letters) != "" {
			return PodName{}, fmt.Errorf("%q is not the name of a Pod\n\twrite it like default/probe", text)
		}
	}
	return PodName{namespace, name}, nil
}

// ParseTarget reads an address and port to connect to. It takes no host name, as resolving one would contact a server that nobody named.
func ParseTarget(text string) (netip.AddrPort, error) {
	to, err := netip.ParseAddrPort(text)
	if err != nil || to.Port() == 0 {
		return to, fmt.Errorf("%q is not an IP address with a port\n\twrite it like 10.0.0.1:443 or [fd00::1]:443; host names are not resolved", text)
	}
	a := to.Addr().Unmap()
	if a.Zone() != "" || !a.IsGlobalUnicast() && (!a.Is4() || !a.IsLinkLocalUnicast()) {
		return to, fmt.Errorf("%q is no address of one host beyond the pod\n\tgive a unicast address that is neither loopback nor IPv6 link-local", text)
	}
	return netip.AddrPortFrom(a, to.Port()), nil
}

// A Result is what the probe saw.
type Result struct {
	// Network is the name in File, the CNI file that was used.
	Network string `json:"network"`
	File    string `json:"file"`
	// Pod and Neighbor are the two pods' addresses. One that was not attached has none.
	Pod      []netip.Addr `json:"pod"`
	Neighbor []netip.Addr `json:"neighbor"`
	Flows    []Flow       `json:"flows"`
}

// An Outcome is what became of one TCP connection.
type Outcome string

// The outcomes.
const (
	Delivered   Outcome = "delivered"
	Refused     Outcome = "refused"     // a reset, or "port unreachable"
	TimedOut    Outcome = "timed-out"   // no answer
	Unreachable Outcome = "unreachable" // no route, no neighbor, or a rule that rejects
	Misrouted   Outcome = "misrouted"   // something other than the probe took the connection
	Skipped     Outcome = "skipped"
)

// A Flow is one connection. Its ends have the names that they have in a spec.
type Flow struct {
	From   cluster.PartyKind `json:"from"`
	To     cluster.PartyKind `json:"to"`
	Family cluster.Family    `json:"family"`
	// Dialed is what the sender connected to.
	Dialed  netip.AddrPort `json:"dialed,omitzero"`
	Outcome Outcome        `json:"outcome"`
	// Source is what the receiver saw. For a named address it is the source with which the connection left the node.
	Source netip.Addr     `json:"source,omitzero"`
	SeenAs cluster.SeenAs `json:"seenAs,omitempty"`
	// Reason says why it was skipped, or why its failure is no fault.
	Reason string `json:"reason,omitempty"`
}

func (f Flow) failed() bool { return f.Outcome != Delivered && f.Outcome != Skipped }
