//go:build linux

package ipam

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// changingFile exists while a lease is being stored or removed. Whoever finds it with the lock in hand comes after a crash.
const changingFile = "changing"

// change runs a write of several steps, so that whatever stops it halfway is tidied up.
func (s Store) change(steps func() error) error {
	mark := s.path(changingFile)
	// A disk too full for the mark must still let leases go.
	crashed := errors.Is(os.Symlink("leases", mark), fs.ErrExist)
	err := steps()
	// The mark stays if tidying fails, for the next to try. The strays do no harm meanwhile.
	if !crashed && err == nil || s.tidy() == nil {
		_ = os.Remove(mark)
	}
	return ondisk.Explain(err)
}

// Untidy reports whether a crash may have left files that no lease bears out. It needs no lock.
func (s Store) Untidy() bool {
	_, err := os.Lstat(s.path(changingFile))
	return err == nil
}

// Tidy removes those files.
func (s Store) Tidy() {
	if s.Untidy() {
		_ = s.change(func() error { return nil })
	}
}

func (s Store) tidy() error {
	leases, err := s.All()
	if err != nil {
		return err
	}
	ports, err := list(s.path("ports"))
	wanted := map[string]bool{}
	for _, lease := range leases {
		for _, path := range append(s.entries(lease), s.copyPath(lease.Veth)) {
			wanted[path] = true
		}
		if lease.Lost { // only the index still knows its ports
			for _, port := range ports {
				wanted[s.path("ports", port, lease.Veth)] = true
			}
		}
	}
	errs := []error{err, unlessMissing(os.Remove(s.path(nextLeaseFile)))}
	prune := func(dir ...string) {
		names, err := list(s.path(dir...))
		errs = append(errs, err)
		for _, name := range names {
			if path := s.path(append(dir, name)...); !wanted[path] {
				errs = append(errs, os.Remove(path))
			}
		}
	}
	prune("addresses")
	prune(copiesDir)
	for _, port := range ports {
		prune("ports", port)
		_ = os.Remove(s.path("ports", port)) // fails while it has a holder
	}
	return errors.Join(errs...)
}

// salvage stands in for a damaged lease, whose pod may still run: with its copy, or else with what the index knows.
func (s Store) salvage(key string) (*Lease, error) {
	if lease, err := readLease(s.copyPath(key), key); lease != nil || err != nil && !errors.Is(err, ondisk.ErrDamaged) {
		return lease, err
	}
	lease := &Lease{Pod: datapath.Pod{Veth: key}, Lost: true}
	names, err := list(s.path("addresses"))
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	for _, name := range names {
		holder, _ := os.Readlink(s.path("addresses", name))
		if a, err := netip.ParseAddr(name); err == nil && holder == key {
			lease.Addresses = append(lease.Addresses, a)
		}
	}
	return lease, nil
}
