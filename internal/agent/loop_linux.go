package agent

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/filestate"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	// glanceEvery is how often the files and the rules' handles are looked at, which takes no lock.
	glanceEvery = 500 * time.Millisecond
	// settle is how long a changed file must rest before it is read, as half a spec can be a valid one.
	settle = 100 * time.Millisecond
	// By default, full passes take at most one part in this many of the time, however large the cluster.
	resyncShare = 50
)

// A loop is the agent's state. One goroutine uses it.
type loop struct {
	Config
	status  *status
	roster  *Roster
	reports mailbox
	// kernel stays open for glances. All changes go through package host, under the node's lock.
	kernel *datapath.Kernel
	allocation

	files, membersFile filestate.State
	// good is the last spec that was applied, and next a newer one that has not been yet. Either may be nil.
	good, next *Spec
	// reloadErr is why the files could not be read when they last changed.
	reloadErr error

	// self is nil, and listed false, until the orchestrator or the file has spoken.
	self    *plan.Member
	listed  bool
	members *membership
	// identity is this node as of the last setting up.
	identity node.Identity
	// inStep means that the last pass applied all that is known, so that members can be changed alone.
	inStep bool
	// patched means that members were changed alone, so the next pass rewrites the stored plan.
	patched bool
	// rules identifies the kernel's rules as they were before the last full pass looked at them.
	rules string

	// enforcer runs while networkPolicy is on. It sends to policyNews when policy comes into force, or ceases to be.
	enforcer       *enforce.Enforcer
	policyNews     chan struct{}
	policyStarting bool

	// settings is the hash of the last spec that was applied.
	settings string
	report   Report
	notes    []string
	waiting  waiting
}

func (l *loop) run(ctx context.Context) {
	glance := time.NewTicker(glanceEvery)
	defer glance.Stop()
	l.hear()
	resync := time.NewTimer(l.fullPass(ctx, true))
	if err := tellSystemd(); err != nil {
		l.Log.Warn("cannot tell systemd that the agent has started", "error", err)
	}
	for ctx.Err() == nil {
		l.status.alive()
		asked := true
		select {
		case <-ctx.Done():
			return
		case <-l.Reload:
			l.status.forget(specPart)
			l.readSpec()
			l.reloadMembers()
		case <-l.policyNews:
		case <-l.roster.wake:
			if l.membersPass() {
				continue
			}
		case <-l.offers:
		case <-glance.C:
			if settled(ctx, &l.membersFile) {
				l.reloadMembers()
			}
			if settled(ctx, &l.files) {
				l.readSpec()
			} else if asked = false; l.rulesNow() == l.rules {
				continue
			}
		case <-resync.C:
			asked = false
		}
		resync.Reset(l.fullPass(ctx, asked))
	}
}

// settled reports whether the files have changed, once they have stopped changing or have had two seconds to.
func settled(ctx context.Context, files *filestate.State) bool {
	changed := func() bool {
		before := *files
		*files = filestate.Of(files.Paths...)
		return !files.Equal(before)
	}
	if !changed() {
		return false
	}
	for range 20 {
		if !Sleep(ctx, settle) || !changed() {
			break
		}
	}
	return true
}

// rulesNow is empty if the rules cannot be read, and a full pass then says why.
func (l *loop) rulesNow() string {
	stamp, _ := l.kernel.Stamp()
	return stamp
}

func (l *loop) readSpec() {
	s, err := ReadSpec(l.files.Paths)
	if was := l.Spec.Cluster.Orchestrator.V; err == nil && s.Cluster.Orchestrator.V != was {
		err = fmt.Errorf("the orchestrator was %s and is now %s: if that is meant, restart the agent", was, s.Cluster.Orchestrator.V)
	}
	if l.reloadErr = err; err == nil {
		l.next, l.files = s, s.files
		l.describe(s)
	} else if l.good != nil {
		l.next = nil // what the files said before is no longer asked for
	}
}

// describe tells the orchestrator what a new spec needs of it, besides what the one in force does.
func (l *loop) describe(s *Spec) {
	wanted, pools := slices.ContainsFunc(s.Cluster.Nodes, routesMembers), s.pools()
	if l.good != nil {
		wanted, pools = wanted || slices.ContainsFunc(l.good.Cluster.Nodes, routesMembers), append(pools, l.good.pools()...)
	}
	l.roster.describe(wanted, pools)
}

func (l *loop) reloadMembers() {
	if l.MembersFile != "" {
		l.status.outcome(membersPart, l.readMembersFile())
	}
}

// readMembersFile plays the orchestrator. As with `node up`, the node finds its own entry by its addresses.
func (l *loop) readMembersFile() error {
	all, err := readMembers(l.MembersFile)
	if err != nil {
		return err
	}
	links, err := discover.Links()
	if err != nil {
		return err
	}
	var self plan.Member
	var others []plan.Member
	for _, m := range all {
		switch {
		case !slices.ContainsFunc(links, func(link discover.Link) bool { return holdsAny(link.Addresses, m.Addresses) }):
			others = append(others, m)
		case self.Name != "":
			return fmt.Errorf("%s: members %q and %q both have an address of this node\n\tlist each address under one member only", l.MembersFile, self.Name, m.Name)
		default:
			self = m
		}
	}
	l.roster.SetSelf(self)
	l.roster.Replace(others)
	return nil
}

// hear takes the roster's news. It reports whether that is more than some changes to other nodes.
func (l *loop) hear() (changes []Change, more bool) {
	n := l.roster.take()
	if n.self != nil && (l.self == nil || !sameMember(*l.self, *n.self)) {
		l.self, more = n.self, true
	}
	if n.listed && !l.listed {
		l.listed, more = true, true
	}
	return l.members.hear(n), more
}

// membersPass applies the roster's news if that takes no full pass, and reports whether it did.
func (l *loop) membersPass() bool {
	start := time.Now()
	changes, more := l.hear()
	if more || len(changes) > 0 && !l.inStep {
		return false
	}
	if len(changes) > 0 {
		done, err := l.patch(changes)
		if err != nil {
			l.Log.Warn("cannot change the members alone; going over the whole node", "error", cluster.OneLine(err))
		}
		if !done || err != nil {
			return false
		}
		l.patched = true
		l.status.passed("members", time.Since(start))
	}
	if l.tellMembers() {
		l.post()
	}
	return true
}

// fullPass sets the node up, repairs it and reads it back. Unless something asked for
// the pass, what it has to change is drift. It returns the time until the next one.
func (l *loop) fullPass(ctx context.Context, asked bool) time.Duration {
	start, before := time.Now(), cpuTime()
	if l.MembersFile != "" && (l.self == nil || l.self.Name == "") {
		l.reloadMembers() // the node may have got its address since
	}
	wasInStep := l.inStep
	heard, more := l.hear()
	changes, broken := l.converge(ctx)
	if ctx.Err() != nil {
		return DefaultResync
	}
	l.rules = l.rulesNow()
	l.tellMembers()
	changes = append(changes, l.observe(ctx, broken)...)
	onlyStored := l.patched && len(changes) == 1
	l.patched = false
	drift := len(changes) > 0 && !onlyStored && !asked && !more && len(heard) == 0 && wasInStep == l.inStep
	l.tellChanges(changes, drift)
	l.status.passed("full", time.Since(start))
	spent := cpuTime() - before
	debug.FreeOSMemory() // the agent now idles, and would keep the pass's garbage for minutes
	return cmp.Or(l.Resync, max(DefaultResync, resyncShare*spent))
}

func (l *loop) tellChanges(changes []string, drift bool) {
	const shown = 20
	message := "changed the node"
	if drift {
		message = "repaired the node"
		l.status.repairs.Inc()
	}
	for _, change := range changes[:min(shown, len(changes))] {
		l.Log.Info(message, "change", change)
	}
	if len(changes) > shown {
		l.Log.Info(message, "more", len(changes)-shown)
	}
}

// tellMembers brings the report's refusals up to date, and reports whether they changed.
func (l *loop) tellMembers() bool {
	was, now := l.report.Refused, append(l.ownRefusal(), l.members.refusals()...)
	l.status.members.Set(float64(len(l.members.admitted)))
	l.status.refused.Set(float64(len(now)))
	reasons := map[string]string{}
	for _, r := range was {
		reasons[r.Member.Name] = r.Reason
	}
	changed := len(was) != len(now)
	for _, r := range now {
		if reasons[r.Member.Name] != r.Reason {
			changed = true
			l.Log.Warn("refused a node's claim; it gets no routes", "node", r.Member.Name, "reason", r.Reason)
		}
	}
	l.report.Refused = now
	return changed
}

// post hands the report to the orchestrator. After a restart, the claims of a whole
// node stand until it is known who the node is and what the policies are, so that they don't flicker.
func (l *loop) post() {
	if !l.policyStarting && (l.good != nil || l.waiting == "" || !l.report.Ready) {
		l.reports.post(l.report)
	}
}
