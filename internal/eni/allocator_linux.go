package eni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

const (
	// glanceEvery is how often the leases' directory is looked at.
	glanceEvery = 100 * time.Millisecond
	// stepEvery is the pace of turns while there is work, and turnEvery while nothing happens.
	stepEvery = 10 * time.Millisecond
	turnEvery = 5 * time.Second
)

// A Config says where an allocator works, and whom it tells.
type Config struct {
	// Dirs are filled in.
	Dirs    host.Dirs
	Log     *slog.Logger
	Metrics *Metrics
	// Outcome is told what fails, or nil, whenever that changes or a call fails again.
	Outcome func(error)
	// Wake gets a value, if it has room, when the offer has changed.
	Wake chan<- struct{}
}

// Settings are a spec, and this node's pool in it.
type Settings struct {
	Cluster *cluster.Cluster
	Pool    *cluster.Pool
	// Applied means that the node has been set up with them. Until then, nothing is changed in EC2.
	Applied bool
}

// An Offer is what the node's plan is to be made from.
type Offer struct {
	// Instance is nil until the metadata service has answered.
	Instance *discover.Instance
	// Shortage says why the pool cannot grow, if so.
	Shortage string
}

// An Allocator keeps one node's pool.
type Allocator struct {
	Config
	stop     context.CancelFunc
	offered  chan struct{} // closed after the first turn
	finished chan struct{}

	mu     sync.Mutex // guards these two
	wanted Settings
	offer  Offer

	// The rest belongs to the allocator's goroutine.
	Settings
	leases ipam.Store
	lock   *os.File
	cloud  *cloud
	ledger *ledger
	survey
	demand
	census ipam.Census
	links  []discover.Link
	guests guests

	reading, sweeping, building, growing, tidying chore
	// busy asks for the next turn at the next glance.
	busy      bool
	told      string
	saveFault error
	// surplusSince is when the pool last had nothing to spare, or gave some back.
	surplusSince time.Time
}

// Start runs an allocator until it is stopped. Its faults are reported and tried again.
func Start(ctx context.Context, c Config, s Settings) *Allocator {
	a := &Allocator{Config: c, wanted: s, leases: ipam.Store{Dir: c.Dirs.Run}, offered: make(chan struct{}), finished: make(chan struct{})}
	ctx, a.stop = context.WithCancel(ctx)
	for chore, do := range map[*chore]func(context.Context) (bool, error){
		&a.reading: a.read, &a.sweeping: a.sweep, &a.building: a.build, &a.growing: a.grow, &a.tidying: a.tidy,
	} {
		chore.do = func() (bool, error) { return do(ctx) }
	}
	go a.run(ctx)
	return a
}

// Stop leaves the ENIs and the pool as they are.
func (a *Allocator) Stop() {
	a.stop()
	<-a.finished
}

// Configure changes the settings.
func (a *Allocator) Configure(s Settings) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s != a.wanted && len(s.Pool.Allocation.SecurityGroups.Items) > 0 && len(s.Pool.PodSubnets.Items) == 0 {
		a.Log.Warn("pods on the primary ENI have the node's security groups, not allocation.securityGroups; podSubnets keeps pods off it")
	}
	a.wanted = s
}

// Offered is closed once EC2 has been asked for the first time.
func (a *Allocator) Offered() <-chan struct{} { return a.offered }

// Offer returns the latest offer, which the caller must not change.
func (a *Allocator) Offer() Offer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.offer
}

func (a *Allocator) run(ctx context.Context) {
	defer close(a.finished)
	defer func() {
		if a.Metrics.reset(); a.lock != nil {
			_ = a.lock.Close() // nothing was written to it
		}
	}()
	var activity [2]int64
	var due time.Time
	for first := true; ctx.Err() == nil; first = false {
		a.mu.Lock()
		wanted, pause := a.wanted, glanceEvery
		a.mu.Unlock()
		if now := a.leases.Activity(); now != activity || wanted != a.Settings || a.busy || !time.Now().Before(due) {
			// A second change may fall in the same tick of the directory's clock, so one more turn follows.
			activity, a.Settings, a.busy = now, wanted, now != activity
			began := time.Now()
			if a.turn(ctx) {
				pause = stepEvery
			}
			due = a.nextTurn(began)
		}
		if first {
			close(a.offered)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// chores are in order of urgency.
func (a *Allocator) chores() []*chore {
	return []*chore{&a.reading, &a.growing, &a.building, &a.tidying, &a.sweeping}
}

// nextTurn is given the start of the last, so that nothing is missed that fell due during it.
func (a *Allocator) nextTurn(began time.Time) time.Time {
	now := time.Now()
	next := now.Add(turnEvery)
	if len(a.census.Cooling) > 0 || !a.surplusSince.IsZero() {
		next = now.Add(time.Second)
	}
	due := []time.Time{a.nextRead}
	for _, c := range a.chores() {
		due = append(due, c.notBefore)
	}
	for _, at := range due {
		if at.After(began) && at.Before(next) {
			next = at
		}
	}
	return next
}

// turn does the most urgent chore that has anything to do, and tells the plugin and the loop.
func (a *Allocator) turn(ctx context.Context) (worked bool) {
	err := a.look()
	failed := false
	for _, c := range a.chores() {
		if err != nil || c != &a.reading && (!a.Applied || !a.fresh) {
			break
		}
		if time.Now().Before(c.notBefore) {
			continue
		}
		did, err := c.do()
		if ctx.Err() != nil {
			return false
		}
		c.went(err, time.Now())
		if failed = err != nil; did || failed {
			a.busy, worked = true, true
			break
		}
	}
	if a.saveFault = nil; err == nil {
		err = a.save()
	}
	a.saveFault = err
	a.report(failed)
	return worked
}

// look reads the node's side of things.
func (a *Allocator) look() (err error) {
	if a.lock == nil {
		if err := ipam.CheckPoolFiles(a.Dirs.State); err != nil {
			return err
		}
		if a.lock, err = filelock.Acquire(a.leases.AllocatorLock(), time.Second); errors.Is(err, filelock.ErrHeld) {
			return errors.New("another agent keeps this node's pool\n\tstop one of the two")
		} else if err != nil {
			return err
		}
	}
	if err := a.leases.StartCooling(); err != nil {
		return err
	}
	if a.census, err = a.leases.Census(a.cooldown()); err != nil {
		return err
	}
	a.notice(a.census.Leased, time.Now())
	links, err := discover.Links()
	if err != nil {
		return err
	}
	a.links = links
	a.guests.notice(links, a.census.Leased, a.cooldown(), time.Now())
	return nil
}

func (a *Allocator) cooldown() time.Duration {
	return time.Duration(a.Pool.Allocation.CooldownSeconds.V) * time.Second
}

// save writes the ledger and then the pool, where they have changed. Both outlast a loss of power.
func (a *Allocator) save() error {
	if a.ledger == nil {
		return nil
	}
	pool := ipam.Pool{CooldownSeconds: a.Pool.Allocation.CooldownSeconds.V, Taken: a.guests.taken}
	if f := a.shortage(); f != nil {
		pool.Shortage, pool.Passing = f.Error(), f.cause.passing()
	}
	for _, n := range a.ledger.ENIs {
		for _, b := range n.Blocks {
			// Another ENI of this node may have got the address since.
			if !a.isOpen(n, b) && !a.isOpenElsewhere(b.Prefix) {
				pool.Closed = append(pool.Closed, b.Prefix)
			}
		}
	}
	forPlugin, errPool := pool.Encode()
	forUs, errLedger := json.MarshalIndent(a.ledger, "", "  ")
	if err := errors.Join(errPool, errLedger); err != nil {
		return fmt.Errorf("encode the pool: %w", err)
	}
	if err := a.write(ipam.LedgerFile, forUs); err != nil {
		return err
	}
	return a.write(ipam.PoolFile, forPlugin)
}

func (a *Allocator) write(name string, data []byte) error {
	_, err := ondisk.Write(filepath.Join(a.Dirs.State, name), data)
	return err
}

func (a *Allocator) isOpenElsewhere(p netip.Prefix) bool {
	return slices.ContainsFunc(a.ledger.ENIs, func(n *nic) bool {
		return slices.ContainsFunc(n.Blocks, func(b *block) bool { return b.Prefix.Overlaps(p) && a.isOpen(n, b) })
	})
}

// report hands the loop a new offer, and the operator what has changed.
func (a *Allocator) report(failed bool) {
	faults := []error{a.saveFault}
	for _, c := range a.chores() {
		if c.fault != nil {
			faults = append(faults, c.fault)
		}
	}
	err, text := errors.Join(faults...), ""
	if err != nil {
		text = err.Error()
	}
	if failed || text != a.told {
		a.Outcome(err)
		a.told = text
	}
	shortage := a.shortage()
	a.measure(shortage)

	offer := a.Offer()
	was := offer
	if offer.Shortage = ""; shortage != nil {
		offer.Shortage = shortage.Error()
	}
	// What the plugin has not been told is closed must not be planned on.
	if a.ledger != nil && a.saveFault == nil {
		offer.Instance = a.instance()
	}
	if reflect.DeepEqual(offer, was) {
		return
	}
	if shortage != nil && shortage.cause == instanceFull && offer.Shortage != was.Shortage {
		a.Log.Info("the pool cannot grow", "reason", offer.Shortage)
	}
	a.mu.Lock()
	a.offer = offer
	a.mu.Unlock()
	select {
	case a.Wake <- struct{}{}:
	default:
	}
}
