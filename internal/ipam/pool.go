//go:build linux

package ipam

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// PoolFile, in the state directory, holds the [Pool]. LedgerFile, beside it, is the agent's own record of its ENIs.
const (
	PoolFile   = "pool.json"
	LedgerFile = "enis.json"
)

// LedgerFormat rises when an older program would misread the ledger.
const LedgerFormat = 1

// In a store whose addresses an agent gets from the cloud:
//
//	cooling/ADDRESS   a link to the time, since boot, at which a pod gave it up
//	waiting/VETH      a link to the time until which that ADD waits for an address
//	queue             locked by the one of those whose turn it is
//	allocator         locked for as long as the agent runs
const (
	coolingDir    = "cooling"
	waitingDir    = "waiting"
	queueFile     = "queue"
	allocatorFile = "allocator"
)

// A Pool is what an agent that gets addresses from the cloud tells the plugin, besides the plan's blocks.
type Pool struct {
	Version         int `json:"version"`
	CooldownSeconds int `json:"cooldownSeconds"`
	// Closed are addresses that no new pod may get, whatever the plan or the metadata service says.
	Closed []netip.Prefix `json:"closed,omitempty"`
	// Taken are the addresses of pods that another plugin started. They may lie within a prefix that is open.
	Taken []netip.Addr `json:"taken,omitempty"`
	// Shortage says why the pool cannot grow, and Passing that it is worth waiting all the same.
	Shortage string `json:"shortage,omitempty"`
	Passing  bool   `json:"passing,omitempty"`
}

// ReadPool returns nil if no agent keeps a pool in the state directory.
func ReadPool(stateDir string) (*Pool, error) {
	path := filepath.Join(stateDir, PoolFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, unlessMissing(err)
	}
	var p Pool
	err = json.Unmarshal(data, &p)
	if err := ondisk.CheckFormat(p.Version, formatVersion); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w: %w; start the agent, which writes it again", path, ondisk.ErrDamaged, err)
	}
	return &p, nil
}

// CheckPoolFiles refuses a pool or ledger of a later release.
func CheckPoolFiles(stateDir string) error {
	return errors.Join(ondisk.CheckFile(filepath.Join(stateDir, PoolFile), formatVersion), ondisk.CheckFile(filepath.Join(stateDir, LedgerFile), LedgerFormat))
}

// Encode returns the content of [PoolFile].
func (p Pool) Encode() ([]byte, error) {
	p.Version = formatVersion
	return json.Marshal(p)
}

// Cooldown is how long an address rests between two pods.
func (p *Pool) Cooldown() time.Duration { return time.Duration(p.CooldownSeconds) * time.Second }

// Closes reports whether the address is withheld from new pods. The nil Pool withholds none.
func (p *Pool) Closes(a netip.Addr) bool { return p != nil && prefixes.Contain(p.Closed, a) }

// IsTaken reports whether another plugin's pod has the address.
func (p *Pool) IsTaken(a netip.Addr) bool { return p != nil && slices.Contains(p.Taken, a) }

// sinceBoot is a clock that all processes share, and that nobody sets.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only on a bad argument
	return time.Duration(now.Nano())
}

func stamp(t time.Duration) string { return strconv.FormatInt(int64(t), 10) }

// age is the time since the stamp at path. Without one, ok is false.
func age(path string) (_ time.Duration, ok bool) {
	text, _ := os.Readlink(path)
	at, err := strconv.ParseInt(text, 10, 64)
	return sinceBoot() - time.Duration(at), err == nil
}

// StartCooling has the store record, from now on, when each address is given up.
func (s Store) StartCooling() error { return os.MkdirAll(s.path(coolingDir), 0o700) }

// cool comes before the lease goes, so that neither a crash nor a reader without the lock finds the address free.
func (s Store) cool(addresses []netip.Addr) error {
	if _, err := os.Stat(s.path(coolingDir)); err != nil {
		return unlessMissing(err)
	}
	for _, a := range addresses {
		if err := relink(s.path(coolingDir, a.String()), stamp(sinceBoot())); err != nil {
			return err
		}
	}
	return nil
}

func (s Store) isCooling(a netip.Addr, cooldown time.Duration) bool {
	rested, ok := age(s.path(coolingDir, a.String()))
	return ok && rested >= 0 && rested < cooldown // a time to come is another boot's
}

// FreeIn returns the stack's first address that is neither leased, closed nor cooling.
// Taking the first packs the pods together, so that whole prefixes and ENIs fall free.
func (s Store) FreeIn(pool *Pool, stack *plan.Stack) (netip.Addr, error) {
	indexed, err := list(s.path("addresses"))
	if err != nil {
		return netip.Addr{}, err
	}
	slices.Sort(indexed)
	open := slices.DeleteFunc(slices.Clone(stack.Blocks), func(b plan.Block) bool { return pool.Closes(b.Prefix.Addr()) })
	var used, cooling int
	// The index is taken at its word, which saves reading every lease, unless that leaves nothing.
	for _, trusting := range []bool{true, false} {
		used, cooling = 0, 0
		for a := range round(open, netip.Addr{}) {
			_, held := slices.BinarySearch(indexed, a.String())
			if held && !trusting {
				holder, err := s.AddressHolder(a)
				if err != nil {
					return netip.Addr{}, err
				}
				held = holder != nil
			}
			switch {
			case held || pool.IsTaken(a):
				used++
			case s.isCooling(a, pool.Cooldown()):
				cooling++
			default:
				return a, nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("%w in this node's %s pool (%d in use, %d cooling down)", ErrExhausted, stack.Family.Title(), used, cooling)
}

// Wait tells the agent that an ADD waits for an address, until the limit or a call of done.
func (s Store) Wait(key string, limit time.Duration) (done func(), err error) {
	path := s.path(waitingDir, key)
	return func() { _ = os.Remove(path) }, relink(path, stamp(sinceBoot()+limit)) // one that is left expires
}

// QueueLock is the file for which waiting ADDs line up.
func (s Store) QueueLock() string { return s.path(queueFile) }

// AllocatorLock is the file that the agent locks while it keeps the pool.
func (s Store) AllocatorLock() string { return s.path(allocatorFile) }

// HasAllocator reports whether an agent keeps the pool now.
func (s Store) HasAllocator() bool {
	file, err := os.Open(s.AllocatorLock())
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// A Census is the demand for addresses at one moment.
type Census struct {
	// Cooling has none of Leased.
	Leased, Cooling []netip.Addr
	// Waiting counts the ADDs that found no address.
	Waiting int
}

// Activity changes when a pod comes, goes or starts to wait. It is cheap, and needs no lock.
func (s Store) Activity() (times [2]int64) {
	for i, dir := range []string{"leases", waitingDir} {
		if info, err := os.Stat(s.path(dir)); err == nil {
			times[i] = info.ModTime().UnixNano()
		}
	}
	return times
}

// Census counts the demand. Without the lock it may miss an ADD that is under way.
func (s Store) Census(cooldown time.Duration) (c Census, err error) {
	leases, err := s.All()
	if err != nil {
		return c, err
	}
	for _, lease := range leases {
		c.Leased = append(c.Leased, lease.Addresses...)
	}
	cooling, errCooling := list(s.path(coolingDir))
	for _, name := range cooling {
		if a, err := netip.ParseAddr(name); err == nil && s.isCooling(a, cooldown) && !slices.Contains(c.Leased, a) {
			c.Cooling = append(c.Cooling, a)
		}
	}
	waiting, errWaiting := list(s.path(waitingDir))
	for _, key := range waiting {
		if overdue, ok := age(s.path(waitingDir, key)); ok && overdue < 0 && !s.Has(key) {
			c.Waiting++
		}
	}
	return c, errors.Join(errCooling, errWaiting)
}

// Prune forgets the cooldowns and waits that are over.
func (s Store) Prune(cooldown time.Duration) error {
	var errs []error
	for dir, limit := range map[string]time.Duration{coolingDir: cooldown, waitingDir: 0} {
		names, err := list(s.path(dir))
		errs = append(errs, err)
		for _, name := range names {
			if since, ok := age(s.path(dir, name)); ok && since >= limit {
				errs = append(errs, unlessMissing(os.Remove(s.path(dir, name))))
			}
		}
	}
	return errors.Join(errs...)
}
