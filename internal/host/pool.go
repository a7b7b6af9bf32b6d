//go:build linux

package host

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// growthLimit is how long an ADD waits for the agent to fill an empty pool. A new ENI takes some seconds.
const growthLimit = 20 * time.Second

// A growingError says that the pool is empty, and that the agent is at work on it.
type growingError struct {
	error
	leases   ipam.Store
	stateDir string
}

func (e *growingError) Unwrap() error { return e.error }

// poolOf returns what an agent says of the network's addresses, or nil.
func (n *node) poolOf(network *plan.Network) (*ipam.Pool, error) {
	if network.Addresses != cluster.AWSENI {
		return nil, nil
	}
	return ipam.ReadPool(n.dirs.State)
}

// freeInPool is freeAddress where an agent gets the addresses from the cloud.
func (n *node) freeInPool(pool *ipam.Pool, stack *plan.Stack, spare string) (netip.Addr, error) {
	addr, err := n.leases.FreeIn(pool, stack)
	if !errors.Is(err, ipam.ErrExhausted) {
		return addr, err
	}
	why := "the agent cannot get more: " + pool.Shortage
	switch {
	case !n.leases.HasAllocator():
		why = "the agent that would get more is not running: start `plumbline agent`"
	case pool.Shortage == "":
		why = "the agent has not yet got more: try again, or read its log"
		fallthrough
	case pool.Passing:
		return addr, &growingError{fmt.Errorf("%w, and %s", err, why), n.leases, n.dirs.State}
	}
	if _, err := n.sweepAll(spare); err != nil {
		return addr, err
	}
	if addr, err = n.leases.FreeIn(pool, stack); errors.Is(err, ipam.ErrExhausted) {
		err = fmt.Errorf("%w, and %s", err, why)
	}
	return addr, err
}

// Attach gives the pod its addresses, interface and ports. Asked again, it
// converges on the same addresses. If it fails, all is as it was.
// While an agent fills an empty pool, it waits, without the lock.
func Attach(dirs Dirs, req Request) (*datapath.Wiring, error) {
	wiring, err := attachNow(dirs, req)
	growing, waits := errors.AsType[*growingError](err)
	if !waits {
		return wiring, err
	}
	done, errWait := growing.leases.Wait(req.Key(), growthLimit)
	if errWait != nil {
		return nil, errors.Join(err, errWait)
	}
	defer done()
	deadline := time.Now().Add(growthLimit)
	// One at a time tries again, or a burst of pods would keep the agent from the node's lock.
	// One whose turn does not come makes a last try all the same.
	if turn, err := filelock.Acquire(growing.leases.QueueLock(), growthLimit); err == nil {
		defer turn.Close()
	}
	for {
		news := lastChange(growing.stateDir)
		wiring, err = attachNow(dirs, req)
		if _, waits := errors.AsType[*growingError](err); !waits || time.Now().After(deadline) {
			return wiring, err
		}
		// A new plan or pool is news, and after a second a cooldown may have ended.
		for i := 0; i < 50 && lastChange(growing.stateDir).Equal(news); i++ {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func lastChange(dir string) (at time.Time) {
	if info, err := os.Stat(dir); err == nil {
		at = info.ModTime()
	}
	return at
}

// Census is [ipam.Store.Census] under the node's lock. So it has every pod that could have got
// an address which the pool closed before the call.
func Census(leases ipam.Store, cooldown time.Duration) (ipam.Census, error) {
	lock, err := acquire(leases.Dir)
	if err != nil {
		return ipam.Census{}, err
	}
	defer lock.Close()
	if err := leases.Prune(cooldown); err != nil {
		return ipam.Census{}, err
	}
	return leases.Census(cooldown)
}

// DropPool removes what an agent kept of its addresses from the cloud.
func DropPool(stateDir string) (changes []string, err error) {
	if err := ipam.CheckPoolFiles(stateDir); err != nil {
		return nil, err
	}
	for _, name := range []string{ipam.PoolFile, ipam.LedgerFile} {
		path := filepath.Join(stateDir, name)
		if removed, err := removeIfThere(path); err != nil {
			return changes, err
		} else if removed {
			changes = append(changes, "removed "+path)
		}
	}
	return changes, nil
}
