package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// waiting is what has to be learned before the node can be planned.
type waiting string

func (w waiting) Error() string { return "waiting for " + string(w) }

func (l *loop) hostDirs() host.Dirs {
	return host.Dirs{State: l.Request.Dirs.State, Run: l.Request.Dirs.Run}
}

// converge applies the newest spec that can be applied, and failing that the stored
// plan. Its error means that not even that could be, so the kernel is not as planned.
func (l *loop) converge(ctx context.Context) (changes []string, broken error) {
	specErr, waited := l.reloadErr, l.waiting
	l.waiting = ""
	attempt := func(s *Spec) error {
		changed, err := l.setUp(ctx, s)
		changes = append(changes, changed...)
		if w, waits := errors.AsType[waiting](err); waits {
			l.waiting = w
		}
		return err
	}
	var err error
	if l.next != nil {
		if err = attempt(l.next); err == nil {
			if l.good != nil {
				l.status.reloads.Inc()
				l.Log.Info("reloaded the spec")
			}
			l.good, l.next = l.next, nil
			l.describe(l.good)
		} else if l.good != nil && !errors.Is(err, host.ErrBusy) {
			// It is tried again at every pass, since a drain or the orchestrator may yet clear its way.
			if l.waiting == "" {
				specErr = err
			}
			err = attempt(l.good)
		}
	} else {
		err = attempt(l.good)
	}
	if ctx.Err() != nil {
		return changes, nil //nolint:nilerr // a pass that was cut short by a stop has not failed
	}
	if l.waiting != "" && l.waiting != waited {
		l.Log.Info(l.waiting.Error())
	}
	l.inStep = err == nil
	l.status.outcome(specPart, specErr)
	if _, waits := errors.AsType[waiting](err); !waits {
		l.status.outcome(nodePart, err)
	}
	if errors.Is(err, host.ErrBusy) {
		return changes, err
	}
	if err == nil && !l.foreign() {
		return changes, nil
	}
	repaired, broken := host.Repair(l.hostDirs())
	return append(changes, repaired...), broken
}

// foreign reports whether the node's pods are another dataplane's.
func (l *loop) foreign() bool {
	return l.identity.Pool != nil && !l.Request.StandIn && !l.identity.Pool.Pods.Dataplane.V.Profile().Ours
}

// setUp does what `node up` does, with the members that can be believed.
func (l *loop) setUp(ctx context.Context, s *Spec) (changes []string, err error) {
	r := l.Request
	r.Description = s.description
	var self plan.Member
	if l.self != nil {
		self = *l.self
	}
	told := l.Orchestrator != nil || l.MembersFile != ""
	if r.Pool == "" && len(s.Cluster.Nodes) > 1 && told && l.self == nil {
		return nil, waiting("the orchestrator to say which pool this node is in")
	}
	if r.Pool == "" && self.Pool == "" && len(s.Cluster.Nodes) > 1 && l.MembersFile == "" && s.Cluster.Orchestrator.V == cluster.Kubernetes {
		return nil, fmt.Errorf("no label says which of the pools %v this node is in\n\tlabel its Node with plumbline.cni/pool, or name one pool default", s.pools())
	}
	id, err := node.Identify(s.Cluster, cmp.Or(r.Pool, self.Pool))
	if err != nil {
		return nil, err
	}
	r.Pool = id.Pool.Name.V
	ours, members := r.StandIn || id.Pool.Pods.Dataplane.V.Profile().Ours, l.members
	if ours && routesMembers(*id.Pool) && told {
		if len(r.Blocks) == 0 {
			r.Blocks = self.PodCIDRs
		}
		if err := l.canRoute(r.Blocks); err != nil {
			return nil, err
		}
		members = members.within(bounds{s.ranges(), r.Blocks, subnetsOf(id.Links)})
		r.Members = members.list()
	}
	if r.Instance, err = l.offered(ctx, s, id.Pool, ours); err != nil {
		return nil, err
	}
	if ours && id.Pool.Pods.NetworkPolicy.V && len(cluster.PolicyRefusals(s.Cluster, &id.Pool.Pods)) == 0 {
		if err := l.preparePolicy(ctx); err != nil {
			return nil, err
		}
	}
	if ours && l.Prepare != nil {
		if changes, err = l.Prepare(r.Dirs); err != nil {
			return changes, err
		}
	}
	outcome, err := node.Up(ctx, r)
	changes = append(changes, outcome.Changes...)
	if err != nil {
		return changes, err
	}
	for _, note := range outcome.Notes {
		if !slices.Contains(l.notes, note) {
			l.Log.Warn(note)
		}
	}
	l.notes, l.identity, l.members = outcome.Notes, id, members
	l.report.Self = plan.Member{Name: self.Name, Pool: r.Pool, Addresses: id.NodeIPs}
	if ours && id.Pool.Pods.Addresses.V == cluster.NodeBlocks {
		l.report.Self.PodCIDRs = r.Blocks
	}
	dropped, err := l.allocateFor(s, id.Pool, ours)
	return append(changes, dropped...), err
}

// canRoute keeps a node with blocks from being planned on too little.
func (l *loop) canRoute(blocks []netip.Prefix) error {
	switch {
	case len(blocks) == 0 && l.MembersFile != "":
		return fmt.Errorf("no member in %s has both an address of this node and podCIDRs\n\tadd the node's entry, or give its block with --pod-cidr", l.MembersFile)
	case len(blocks) == 0 && l.Spec.Cluster.Orchestrator.V == cluster.Nomad:
		return waiting("this node's block of pods.cidrs: give it with --pod-cidr, or as plumbline.pod-cidrs in the client's meta")
	case len(blocks) == 0:
		return waiting("this node's block of pods.cidrs: the Node has no podCIDRs yet, and --pod-cidr gives none")
	case l.listed:
		return nil
	}
	// A node that has no routes to lose need not wait for the others.
	if stored, err := host.Stored(l.hostDirs()); err != nil || stored == nil || l.good != nil {
		return err
	}
	return waiting("the list of nodes; until then this node keeps the routes that it has")
}

func addressesOf(links []plan.Link) (all []netip.Addr) {
	for _, link := range links {
		for _, p := range link.Addresses {
			all = append(all, p.Addr())
		}
	}
	return all
}

func subnetsOf(links []plan.Link) (all []netip.Prefix) {
	for _, link := range links {
		all = append(all, link.Addresses...)
	}
	return all
}

// ownRefusal objects to this node's own blocks as the others will, since there may be no others.
func (l *loop) ownRefusal() []Refusal {
	s := cmp.Or(l.good, l.next)
	if l.self == nil || s == nil || len(l.Request.Blocks) > 0 || !slices.ContainsFunc(s.Cluster.Nodes, routesMembers) || l.inStep {
		return nil
	}
	if reason := newMembership(bounds{ranges: s.ranges()}).objection(*l.self); reason != "" {
		return []Refusal{{*l.self, reason}}
	}
	return nil
}

func holdsAny(held []netip.Prefix, addresses []netip.Addr) bool {
	return slices.ContainsFunc(held, func(p netip.Prefix) bool { return slices.Contains(addresses, p.Addr()) })
}

// cpuTime is what the process has used. Unlike the clock, it does not run while a pass waits.
func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // it fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
