//go:build linux

// Package hostlocal reserves addresses in the files of the reference plugin
// host-local, under its lock, so that either program honours the other's.
//
//	ADDRESS               the container's ID, CRLF, and the interface's name; in old ones, only the ID
//	last_reserved_ip.N    the address that set N handed out last
//	lock
package hostlocal

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// DefaultDir holds a directory for each network.
const DefaultDir = "/var/lib/cni/networks"

const (
	lockLimit = 10 * time.Second
	lineBreak = "\r\n"
	// nextFile holds a reservation until it is whole. A crash must not leave one without an owner, which nobody would release.
	nextFile = ".plumbline-next"
)

// Errors about an address that was asked for.
var (
	ErrOutside  = errors.New("no range gives it")
	ErrReserved = errors.New("it is reserved")
)

// A Store is one network's directory.
type Store struct{ Dir string }

// An Owner is who a reservation is for. One from an old file has no Interface.
type Owner struct{ Container, Interface string }

// A Grant is a reserved address, with its subnet's length.
type Grant struct {
	Address netip.Prefix
	Gateway netip.Addr
}

// A ledger is the reservations, while we hold their lock.
type ledger struct {
	Store
	owners map[netip.Addr]Owner
}

func (s Store) path(name string) string { return filepath.Join(s.Dir, name) }

func (s Store) with(use func(ledger) error) (err error) {
	defer func() { err = ondisk.Explain(err) }()
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return err
	}
	lock, err := filelock.Acquire(s.path("lock"), lockLimit)
	if err != nil {
		return fmt.Errorf("lock %s: %w", s.path("lock"), err)
	}
	defer lock.Close()
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	l := ledger{s, make(map[netip.Addr]Owner, len(entries))}
	for _, entry := range entries {
		if entry.Name() == nextFile {
			_ = os.Remove(s.path(nextFile)) // or else the next reservation overwrites it
		}
		a, err := netip.ParseAddr(entry.Name())
		if err != nil {
			continue
		}
		l.owners[a] = readOwner(s.path(entry.Name()))
	}
	return use(l)
}

// readOwner returns nobody for a file that cannot be read, whose address stays taken. Every
// call reads every file, so it makes three system calls where package os makes ten.
func readOwner(path string) Owner {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return Owner{}
	}
	var data [4096]byte
	n, _ := unix.Read(fd, data[:])
	_ = unix.Close(fd) // nothing was written to it
	container, link, _ := strings.Cut(strings.TrimSpace(string(data[:max(n, 0)])), lineBreak)
	return Owner{container, link}
}

// held lists the owner's addresses, or else those that an old file gives to its container.
func (l ledger) held(owner Owner) (out []netip.Addr) {
	for _, want := range []Owner{owner, {Container: owner.Container}} {
		for a, has := range l.owners {
			if has == want {
				out = append(out, a)
			}
		}
		if len(out) > 0 {
			break
		}
	}
	slices.SortFunc(out, netip.Addr.Compare)
	return out
}

// A Request asks for one address from each set that is not empty.
type Request struct {
	Owner
	Sets []Set
	// Asked are to be among them.
	Asked []netip.Addr
	// InUse, if not nil, tells of addresses that are taken without a reservation.
	InUse func(netip.Addr) bool
}

// Reserve gives all the addresses or none. Asked again, it gives the same ones, where host-local would refuse.
func (s Store) Reserve(req Request) (grants []Grant, err error) {
	err = s.with(func(l ledger) error {
		held := l.held(req.Owner)
		cursors := map[string]netip.Addr{}
		if grants, err = l.choose(req, held, cursors); err != nil {
			return err
		}
		var made []netip.Addr
		for _, g := range grants {
			a := g.Address.Addr()
			if i := slices.Index(held, a); i >= 0 {
				held = slices.Delete(held, i, i+1)
				continue
			}
			made = append(made, a)
			if err := l.reserve(a, req.Owner); err != nil {
				return errors.Join(err, l.remove(made))
			}
		}
		for name, a := range cursors {
			if err := os.WriteFile(l.path(name), []byte(a.String()), 0o600); err != nil {
				return errors.Join(err, l.remove(made))
			}
		}
		return l.remove(held)
	})
	return grants, err
}

func (l ledger) reserve(a netip.Addr, owner Owner) error {
	next := l.path(nextFile)
	err := os.WriteFile(next, []byte(owner.Container+lineBreak+owner.Interface), 0o600)
	if err == nil {
		err = os.Rename(next, l.path(a.String()))
	}
	if err != nil {
		_ = os.Remove(next) // or else the next call does
	}
	return err
}

// CanReserve reports why [Store.Reserve] would fail, if it would.
func (s Store) CanReserve(req Request) error {
	return s.with(func(l ledger) error {
		_, err := l.choose(req, nil, map[string]netip.Addr{})
		return err
	})
}

func (l ledger) choose(req Request, held []netip.Addr, cursors map[string]netip.Addr) (grants []Grant, err error) {
	for i, set := range req.Sets {
		if len(set) == 0 {
			continue
		}
		var a netip.Addr
		cursor := "last_reserved_ip." + strconv.Itoa(i)
		if at := slices.IndexFunc(req.Asked, set.Gives); at >= 0 {
			a = req.Asked[at]
			if owner, taken := l.owners[a]; taken && !slices.Contains(held, a) {
				return nil, fmt.Errorf("address %s was asked for, and %w for container %.80q: stop that, or ask for another", a, ErrReserved, owner.Container)
			}
		} else if at := slices.IndexFunc(held, set.Gives); at >= 0 {
			a = held[at]
		} else if a = l.next(set, cursor, req.InUse); !a.IsValid() {
			return nil, fmt.Errorf("%w in %s: run fewer pods on this node, widen the range, or remove from %s the files of containers that are gone",
				ipam.ErrExhausted, set, l.Dir)
		}
		if !slices.Contains(held, a) {
			cursors[cursor] = a
		}
		grant, _ := set.grant(a)
		grants = append(grants, grant)
	}
	for _, a := range req.Asked {
		if !slices.ContainsFunc(grants, func(g Grant) bool { return g.Address.Addr() == a }) {
			return nil, fmt.Errorf("address %s was asked for, and %w: ask for at most one from each list of ranges, and not for the gateway", a, ErrOutside)
		}
	}
	return grants, nil
}

// next returns the first free address after the one handed out last, if there is any.
func (l ledger) next(set Set, cursor string, inUse func(netip.Addr) bool) netip.Addr {
	// Without a cursor that can be read, the round starts at the beginning.
	text, _ := os.ReadFile(l.path(cursor))
	last, _ := netip.ParseAddr(strings.TrimSpace(string(text)))
	for a := range ipam.Round(set.spans(), last) {
		if _, taken := l.owners[a]; !taken && set.Gives(a) && (inUse == nil || !inUse(a)) {
			return a
		}
	}
	return netip.Addr{}
}

func (l ledger) remove(addresses []netip.Addr) error {
	var errs []error
	for _, a := range addresses {
		if err := os.Remove(l.path(a.String())); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// ifThere is [Store.with] for work that an absent directory makes needless.
func (s Store) ifThere(use func(ledger) error) error {
	if info, _ := os.Stat(s.Dir); info == nil || !info.IsDir() {
		return nil
	}
	return s.with(use)
}

// Held lists the owner's addresses.
func (s Store) Held(owner Owner) (held []netip.Addr, err error) {
	err = s.ifThere(func(l ledger) error {
		held = l.held(owner)
		return nil
	})
	return held, err
}

// Release frees the owner's addresses, or if some are given, only those among them.
func (s Store) Release(owner Owner, only ...netip.Addr) error {
	return s.ifThere(func(l ledger) error {
		return l.remove(slices.DeleteFunc(l.held(owner), func(a netip.Addr) bool { return len(only) > 0 && !slices.Contains(only, a) }))
	})
}

// Collect frees the addresses of all but the valid owners.
func (s Store) Collect(valid []Owner) error {
	keep := map[Owner]bool{}
	for _, owner := range valid {
		keep[owner], keep[Owner{Container: owner.Container}] = true, true
	}
	return s.ifThere(func(l ledger) error {
		var stale []netip.Addr
		for a, owner := range l.owners {
			if !keep[owner] {
				stale = append(stale, a)
			}
		}
		return l.remove(stale)
	})
}
