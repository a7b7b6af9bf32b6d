// Package agent keeps a node set up, and tells its orchestrator what the node can do.
//
// One goroutine, the loop, changes the node. An [Orchestrator] feeds it through
// a [Roster] and is handed a [Report], each on a goroutine of its own, so an
// API that hangs never holds up a repair. Nothing is undone when the agent stops.
package agent

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The settings that are used unless others are given.
const (
	DefaultListen = "127.0.0.1:9477"
	DefaultResync = 10 * time.Second
)

// An Orchestrator is Kubernetes or Nomad, as the loop needs it.
type Orchestrator interface {
	// Watch keeps the roster true until ctx ends. It retries by itself, and tells [Roster.Trouble] why.
	Watch(ctx context.Context, roster *Roster)
	// Publish makes the orchestrator say what the report says. It is called after
	// every pass, and again if it fails, so it should write only what differs.
	Publish(ctx context.Context, report Report) error
}

// A Config says what [Run] is to keep.
type Config struct {
	// Spec is the description at the start. Its files are read again when they change.
	Spec *Spec
	// Request holds what the operator said of this node, which wins over what the
	// orchestrator says. Its Description and Members are not used.
	Request node.Request
	// MembersFile, if not empty, takes the place of the orchestrator's list.
	MembersFile string
	// Orchestrator may be nil.
	Orchestrator Orchestrator
	// Policies, which may be nil, is asked only while networkPolicy is on.
	Policies enforce.Source
	// Prepare, if not nil, runs before each setting up, and says what it changed.
	Prepare func(node.Dirs) (changes []string, err error)

	// Listen is the address for health, readiness and metrics, or empty for none.
	Listen string
	// Resync is the time between full passes. Zero means DefaultResync, or longer where a pass is costly.
	Resync time.Duration
	// Reload has the files read again at once.
	Reload <-chan os.Signal
	Log    *slog.Logger
}

// A Report is what a node has to tell its orchestrator.
type Report struct {
	Capabilities
	// Self is this node as the others should know it. It has no addresses until the node is set up.
	Self plan.Member
	// Refused are the members that this node has no routes to, by name.
	Refused []Refusal
}

// A Refusal is a member's claim that was not believed.
type Refusal struct {
	Member plan.Member
	Reason string
}

// Capabilities are read back from the kernel. The zero value claims nothing.
type Capabilities struct {
	// Ready means that a pod could start now: the kernel matches the plan, and the plugin and its file are in place.
	Ready   bool
	Hairpin bool
	// JobHairpin means that a Nomad job may choose hairpin for itself. It is not among the labels.
	JobHairpin bool
	// Policy means that NetworkPolicy is in force.
	Policy bool
	// Families has the primary first. Masquerade lists those of them that are masqueraded.
	Families, Masquerade []cluster.Family
	MTU                  int
	// Settings is a hash that is the same on nodes that treat pods alike. It is empty unless the node is ready.
	Settings string
}

// A Key names a capability. An orchestrator puts its own prefix before it.
type Key string

// The keys that are not per family; see [FamilyKey] and [MasqueradeKey].
const (
	ReadyKey    Key = "ready"
	HairpinKey  Key = "hairpin"
	FamiliesKey Key = "families"
	MTUKey      Key = "mtu"
	SettingsKey Key = "settings"
	// PolicyKey is true, or else absent.
	PolicyKey Key = "network-policy"
)

// FamilyKey says whether pods have the family.
func FamilyKey(f cluster.Family) Key { return Key(f) }

// MasqueradeKey says whether the family is masqueraded.
func MasqueradeKey(f cluster.Family) Key { return Key("masquerade-" + f) }

// Labels has every key, with a value that a Kubernetes label can hold. An empty one is to be removed.
func (c Capabilities) Labels() map[Key]string {
	labels := map[Key]string{
		ReadyKey: strconv.FormatBool(c.Ready), HairpinKey: strconv.FormatBool(c.Hairpin), SettingsKey: c.Settings, MTUKey: "",
	}
	if labels[PolicyKey] = ""; c.Policy {
		labels[PolicyKey] = "true"
	}
	if c.MTU > 0 {
		labels[MTUKey] = strconv.Itoa(c.MTU)
	}
	for _, f := range cluster.Families() {
		labels[FamilyKey(f)], labels[MasqueradeKey(f)] = "false", "false"
	}
	var families []string
	for _, f := range c.Families {
		labels[FamilyKey(f)], families = "true", append(families, string(f))
	}
	labels[FamiliesKey] = strings.Join(families, "-")
	for _, f := range c.Masquerade {
		labels[MasqueradeKey(f)] = "true"
	}
	return labels
}
