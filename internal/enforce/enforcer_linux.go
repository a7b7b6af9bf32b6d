package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	// glanceEvery is how often the leases' names and the frame's handles are looked at.
	glanceEvery = 500 * time.Millisecond
	// admitLimit is how long an ADD may wait for the source.
	admitLimit = 5 * time.Second
	// Reading the whole table back takes at most one part in this many of the time.
	resyncShare = 50
)

// ErrStarting means that the source has not yet listed the cluster, nor failed to.
var ErrStarting = errors.New("the NetworkPolicies, Namespaces and Pods have not been listed yet")

var errNoFrame = errors.New("the kernel lacks the nftables table inet " + datapath.PolicyTable)

// A Config says what an [Enforcer] is to keep.
type Config struct {
	Source Source
	// RunDir holds the node's leases.
	RunDir string
	// Resync is the least time between two readings of the whole table.
	Resync time.Duration
	Log    *slog.Logger
	// Notify is told each new state, and Passed of each change to the kernel. Neither may call the enforcer.
	Notify func(State)
	Passed func(whole bool, took time.Duration)
}

// A State is how enforcement stands.
type State struct {
	// Broken is why the kernel does not hold the model, and Stale why the model may be out of date.
	Broken, Stale error
	// BadPolicies allow nothing as they cannot be read, and UnknownPods are closed as the model lacks them.
	BadPolicies, UnknownPods int
}

// An Enforcer is safe for concurrent use. It needs no lock on the node, as nothing else writes its part of the table.
type Enforcer struct {
	Config
	leases ipam.Store
	wake   chan struct{}
	stop   func()

	mu      sync.Mutex // guards all below
	table   table
	desk    *host.PolicyDesk
	stopped bool
	// stamp is the frame's as of the last sync, or empty if the kernel is not known to be as it was told.
	stamp    string
	nextSync time.Time
	// others are the leases that are not of the node's own network.
	others   map[string]bool
	troubles map[string]error
	state    State
	// passed is closed after each pass.
	passed chan struct{}
}

// Start enforces in the calling thread's network namespace. Until the source has listed everything, the kernel keeps what it has.
func Start(ctx context.Context, c Config) (*Enforcer, error) {
	socket, err := nfnetlink.Open()
	if err != nil {
		return nil, err
	}
	e := &Enforcer{
		Config: c, leases: ipam.Store{Dir: c.RunDir}, wake: make(chan struct{}, 1), passed: make(chan struct{}),
		others: map[string]bool{}, troubles: map[string]error{}, state: State{Broken: ErrStarting},
	}
	e.table = newTable(newModel(e.logBad), nft.Conn{Socket: socket})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	e.stop = func() { cancel(); running.Wait() }
	running.Go(func() { c.Source.WatchPolicies(ctx, e) })
	running.Go(func() { e.run(ctx) })
	return e, nil
}

// Stop leaves the kernel as it is.
func (e *Enforcer) Stop() {
	e.stop()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped = true; e.desk != nil {
		e.desk.Close()
	}
	_ = e.table.conn.Socket.Close() // every request has had its answer
}

func (e *Enforcer) logBad(p Policy) {
	e.Log.Error("cannot read a NetworkPolicy; it allows nothing to the pods that it selects", "policy", p.String(), "error", cluster.OneLine(p.Problems.Err()))
}

// Update implements [Feed]. A burst is merged into one transaction.
func (e *Enforcer) Update(change func(*Model)) {
	e.mu.Lock()
	change(e.table.Model)
	e.mu.Unlock()
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// Trouble implements [Feed].
func (e *Enforcer) Trouble(part string, err error) { e.Update(func(*Model) { e.troubles[part] = err }) }

func (e *Enforcer) run(ctx context.Context) {
	glance := time.NewTicker(glanceEvery)
	defer glance.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-glance.C:
			e.Check()
		case <-e.wake:
			e.mu.Lock()
			e.pass(false, "")
			e.mu.Unlock()
		}
	}
}

// Check brings the kernel up to date, and says how things stand.
func (e *Enforcer) Check() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pass(true, "")
	return e.state
}

// pass applies the model's changes. With look, it first looks at the frame and the leases, and reads that of veth again.
func (e *Enforcer) pass(look bool, veth string) {
	if e.stopped {
		e.state.Broken = errors.New("the agent is stopping")
		return
	}
	s := State{BadPolicies: e.table.bad}
	for _, part := range slices.Sorted(maps.Keys(e.troubles)) {
		s.Stale = cmp.Or(s.Stale, e.troubles[part])
	}
	if e.table.complete() {
		s.Broken = e.apply(look || e.stamp == "", veth)
	} else {
		s.Broken = cmp.Or(s.Stale, ErrStarting)
	}
	if look || e.desk == nil {
		s.Broken = errors.Join(s.Broken, e.openDesk())
	}
	for _, l := range e.table.locals {
		if l.pod == nil {
			s.UnknownPods++
		}
	}
	if fmt.Sprint(s) != fmt.Sprint(e.state) {
		e.Notify(s)
	}
	close(e.passed)
	e.state, e.passed = s, make(chan struct{})
}

func (e *Enforcer) openDesk() (err error) {
	if e.desk != nil {
		if e.desk.Reachable() {
			return nil
		}
		e.desk.Close()
	}
	e.desk, err = host.OpenPolicyDesk(e.RunDir, e.admit)
	return err
}

func (e *Enforcer) apply(look bool, veth string) (err error) {
	start, trusted := time.Now(), e.stamp
	if look {
		if e.stamp, err = datapath.PolicyStamp(e.table.conn); e.stamp == "" {
			return cmp.Or(err, errNoFrame)
		}
		if err := e.readLeases(veth, e.stamp != trusted); err != nil {
			e.stamp = ""
			return err
		}
	}
	intact := e.stamp == trusted
	if intact && (e.table.moved || e.table.changed.any()) {
		if intact = e.table.patch() == nil; intact { // and if not, reading the table back will mend it or say why
			e.Passed(false, time.Since(start))
		}
	}
	if intact && (!look || veth != "" || start.Before(e.nextSync)) {
		return nil
	}
	changed, err := e.table.sync()
	if err != nil {
		e.stamp = ""
		return err
	}
	if changed && !e.nextSync.IsZero() {
		e.Log.Info("repaired the policy table")
	}
	took := time.Since(start)
	e.nextSync = time.Now().Add(max(e.Resync, resyncShare*took))
	e.Passed(true, took)
	return nil
}

// readLeases reads the new ones and that of veth, or all.
func (e *Enforcer) readLeases(veth string, all bool) error {
	keys, err := e.leases.Keys()
	if err != nil {
		return err
	}
	for key := range e.table.locals {
		if !slices.Contains(keys, key) {
			e.table.setLease(key, nil)
		}
	}
	others := map[string]bool{}
	for _, key := range keys {
		if !all && key != veth && (e.table.locals[key] != nil || e.others[key]) {
			others[key] = e.others[key]
			continue
		}
		lease, err := e.leases.Get(key)
		if err != nil {
			return err
		}
		if lease != nil && lease.Network != plan.NetworkName {
			lease, others[key] = nil, true
		}
		e.table.setLease(key, lease)
	}
	e.others = others
	return nil
}

// admit answers the plugin.
func (e *Enforcer) admit(veth string) error {
	if veth == "" {
		return e.Check().Broken
	}
	ctx, cancel := context.WithTimeout(context.Background(), admitLimit)
	defer cancel()
	lease, err := e.leases.Get(veth)
	switch {
	case lease == nil:
		return cmp.Or(err, fmt.Errorf("the agent finds no lease of %q in %s", veth, e.RunDir))
	case lease.Workload.Name == "":
		return errors.New("the runtime does not say which pod this is: pass K8S_POD_NAMESPACE and K8S_POD_NAME in CNI_ARGS")
	}
	if err := e.Source.Confirm(ctx, lease.Workload.Namespace); err != nil {
		return errors.New(cluster.OneLine(err))
	}
	for {
		passed, err := e.tryAdmit(veth, lease.Workload)
		if err == nil {
			return nil
		}
		select {
		case <-passed:
			time.Sleep(10 * time.Millisecond) // or two pods that wait would keep waking each other
		case <-ctx.Done():
			return errors.New(cluster.OneLine(err))
		}
	}
}

func (e *Enforcer) tryAdmit(veth string, w ipam.Workload) (passed <-chan struct{}, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pass(true, veth)
	switch l := e.table.locals[veth]; {
	case e.state.Broken != nil:
		err = e.state.Broken
	case l == nil || l.pod == nil:
		err = errors.Join(fmt.Errorf("the agent knows of no Pod %q with the UID %q", w.Namespace+"/"+w.Name, w.UID), e.state.Stale)
		if w.UID == "" {
			err = errors.Join(fmt.Errorf("the agent knows of no Pod %q", w.Namespace+"/"+w.Name), e.state.Stale)
		}
	}
	return e.passed, err
}
