package masq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/filestate"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

const pollInterval = 500 * time.Millisecond

// Once makes the kernel match the configuration, in one transaction, and says what changed.
func Once(o Options) ([]string, error) {
	c, err := o.load(o.files())
	if err != nil {
		return nil, err
	}
	changes, err := sync(o.table(c.spared))
	if err == nil {
		o.warnOfOriginal()
	}
	return changes, err
}

// Remove takes the rules out.
func Remove() ([]string, error) { return sync(nft.Table{Family: nft.Inet, Name: tableName}) }

// Run keeps the kernel matching the configuration until ctx ends, and leaves the rules in.
// It fails only if it may not change them at all.
func Run(ctx context.Context, o Options) error {
	var good *config
	var loaded, seen filestate.State
	var due time.Time
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for first := true; ; first = false {
		// A file is read only once it has stood still, as one that is half written may well be valid.
		now := filestate.Of(o.files()...)
		settled := first || now.Equal(seen)
		seen = now
		if settled && (first || !now.Equal(loaded)) {
			loaded = now
			if c, err := o.load(now.Paths); err != nil {
				o.Log.Error("the configuration is refused, and the rules stay as they are", "error", err)
			} else {
				good, due = &c, time.Time{}
			}
		}
		if good != nil && time.Now().After(due) {
			changes, err := sync(o.table(good.spared))
			due = time.Now().Add(good.resync)
			switch {
			case errors.Is(err, unix.EPERM):
				return err
			case err != nil:
				o.Log.Error("the rules stay as they are", "error", err)
				due = time.Now().Add(min(good.resync, 5*time.Second))
			case len(changes) > 0 || first:
				o.Log.Info("the rules are in place", "changes", changes)
			}
		}
		if first {
			o.warnOfOriginal()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func sync(t nft.Table) ([]string, error) {
	socket, err := nfnetlink.Open()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	changes, err := nft.Conn{Socket: socket}.Sync(t)
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w\n\trun it as root, or with NET_ADMIN in the host's network", err)
	}
	return changes, err
}

// warnOfOriginal tells of the chain that the original leaves behind when it is removed.
func (o *Options) warnOfOriginal() {
	socket, err := nfnetlink.Open()
	if err != nil {
		return
	}
	defer socket.Close()
	if has, _ := (nft.Conn{Socket: socket}).HasIptablesNATChain(o.Chain); has && len(o.Pods) == 0 {
		o.Log.Warn("an iptables chain still masquerades what its own list does not spare: give --pod-cidr, or empty it", "chain", o.Chain)
	}
}
