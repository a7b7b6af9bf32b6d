// Package node sets a node up before its first pod, and takes that down again.
//
// [Up] works in a fixed order: it plans, checks that it can finish, applies and
// stores the plan, tells the kubelet, installs the plugin, and last writes the
// CNI file, which is what tells a runtime that pods may start.
package node

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The directories that are used unless others are given.
const (
	DefaultStateDir   = "/var/lib/plumbline"
	DefaultRunDir     = "/run/plumbline"
	DefaultBinDir     = "/opt/cni/bin"
	KubernetesConfDir = "/etc/cni/net.d"
	NomadConfDir      = "/opt/cni/config"
	DefaultKubeletDir = "/etc/kubernetes/kubelet.conf.d"
)

// Dirs say where a node's files are. An empty one stands for its default.
type Dirs struct {
	State   string // the plan, which outlives a reboot
	Run     string // the leases, which do not
	CNIConf string
	CNIBin  string
	// Kubelet is the kubelet's --config-dir, and KubeletEnv the file that holds its flags.
	Kubelet, KubeletEnv string
	// HostRoot is the directory that holds the system's etc and run, for the files that prepare it for ENIs.
	HostRoot string
}

// A Request says what [Up] is to set up.
type Request struct {
	Description cluster.Description
	Dirs        Dirs
	// Pool and Blocks win over what Members says of this node.
	Pool   string
	Blocks []netip.Prefix
	// Members may include this node. It is nil if no list was given.
	Members  []plan.Member
	MarkMask uint32
	// Kubelet, if set, says how to find the settings that the kubelet is then told.
	Kubelet *discover.Question
	// Instance, if set, is the agent's word on the ENIs, in place of the metadata service's.
	Instance *discover.Instance
	// DryRun stops at the plan.
	DryRun bool
	// StandIn lets our dataplane play the one that the description names, even with settings that cannot work.
	StandIn bool
	// Enforced means that an agent with a source of NetworkPolicies is asking.
	Enforced bool
}

// An Outcome is what a command did. After an error it holds what was done before.
type Outcome struct {
	Changes []string `json:"changes"`
	// Plan is set by a dry run, and PlanText is its form for people.
	Plan     *plan.Node `json:"plan,omitempty"`
	PlanText string     `json:"-"`
	// Kubelet is what the kubelet was told, if anything.
	Kubelet *discover.Settings `json:"kubelet,omitempty"`
	// Warnings and Notes are what the operator should know besides.
	Warnings []string `json:"-"`
	Notes    []string `json:"-"`
}

func newOutcome() *Outcome { return &Outcome{Changes: []string{}} }

func (o *Outcome) changed(format string, args ...any) {
	o.Changes = append(o.Changes, fmt.Sprintf(format, args...))
}

func (o *Outcome) wrote(path string) bool { return slices.Contains(o.Changes, "wrote "+path) }

func (o *Outcome) warn(format string, args ...any) {
	o.Warnings = append(o.Warnings, fmt.Sprintf(format, args...))
}

func (o *Outcome) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}
