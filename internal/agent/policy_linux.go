package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime/debug"
	"time"

	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	// policyMemoryLimit is the least soft limit on memory under which the cluster's Pods are kept.
	policyMemoryLimit = 128 << 20
	// headStart is how long switching policy on waits for the lists, since running pods are closed until they are in.
	headStart = 5 * time.Second
)

var errNoPolicies = errors.New("networkPolicy is on, and the agent has no way to learn of the policies\n\trun it in a pod, or give --kubeconfig or --manifests")

// startEnforcer does nothing if one runs, or none can.
func (l *loop) startEnforcer(ctx context.Context) (err error) {
	if l.enforcer != nil || l.Policies == nil {
		return nil
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(debug.SetMemoryLimit(-1), policyMemoryLimit))
	}
	last := enforce.ErrStarting
	l.enforcer, err = enforce.Start(ctx, enforce.Config{
		Source: l.Policies, RunDir: l.Request.Dirs.Run, Resync: cmp.Or(l.Resync, DefaultResync), Log: l.Log,
		Passed: func(whole bool, took time.Duration) {
			l.status.passed(map[bool]string{true: "policy-full", false: "policy-change"}[whole], took)
		},
		Notify: func(s enforce.State) {
			l.status.outcome(policiesPart, s.Stale)
			l.status.badPolicies.Set(float64(s.BadPolicies))
			l.status.unknownPods.Set(float64(s.UnknownPods))
			if (s.Broken == nil) != (last == nil) || errors.Is(s.Broken, enforce.ErrStarting) != errors.Is(last, enforce.ErrStarting) {
				select {
				case l.policyNews <- struct{}{}:
				default:
				}
			}
			last = s.Broken
		},
	})
	return err
}

func (l *loop) stopEnforcer() {
	if l.enforcer != nil {
		l.enforcer.Stop()
		l.enforcer = nil
		l.status.outcome(policiesPart, nil)
		l.status.badPolicies.Set(0)
		l.status.unknownPods.Set(0)
	}
}

// preparePolicy runs before a plan with policy is applied.
func (l *loop) preparePolicy(ctx context.Context) error {
	if l.enforcer != nil {
		return nil
	}
	if err := l.startEnforcer(ctx); err != nil || l.enforcer == nil {
		return err
	}
	if stored, _ := host.Stored(l.hostDirs()); stored == nil || stored.Network.Policy { // setting up says if it cannot be read
		return nil
	}
	for end := time.Now().Add(headStart); errors.Is(l.enforcer.Check().Broken, enforce.ErrStarting) && time.Now().Before(end); {
		if !Sleep(ctx, 20*time.Millisecond) {
			break
		}
	}
	return nil
}

// observePolicy has an enforcer run while the stored plan calls for one, and says why policy is not in force, if it should be.
func (l *loop) observePolicy(ctx context.Context, stored *plan.Node) (broken error) {
	switch {
	case stored == nil:
		return nil
	case !stored.Network.Policy || l.foreign():
		if l.inStep && l.next == nil { // a spec that waits its turn may want it, and would list the cluster at every pass
			l.stopEnforcer()
		}
	case l.Policies == nil:
		broken = errNoPolicies
	default:
		if broken = l.startEnforcer(ctx); broken == nil {
			broken = l.enforcer.Check().Broken
		}
	}
	if l.policyStarting = errors.Is(broken, enforce.ErrStarting); !l.policyStarting {
		l.status.outcome(policyPart, broken)
	}
	return broken
}
