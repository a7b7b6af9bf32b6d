//go:build linux

// Package ipam keeps, on disk, which attachment holds which addresses and host ports.
//
//	leases/VETH.json      the lease, which alone is the truth
//	copies/VETH.json      the same again, read only if the lease is damaged
//	addresses/ADDRESS     a link to the VETH that may hold it
//	ports/tcp-8080/VETH   an entry for each lease that may hold the port
//	cursors/HASH.ipv4     a link to the address that a network handed out last
//
// The indexes keep every operation's cost apart from the number of pods. They are
// written before their lease and removed after it, so a crash leaves only entries
// that no lease bears out, which are ignored, and then tidied up. The caller provides the lock.
package ipam

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// formatVersion rises when an older program would misread a lease.
const formatVersion = 1

const (
	copiesDir     = "copies"
	nextLeaseFile = "next-lease" // until it is whole
)

// An Attachment is one interface of one container, under the name of one CNI configuration.
type Attachment struct {
	Config    string `json:"config"`
	Container string `json:"container"`
	Interface string `json:"interface"`
}

// Key is the name of the attachment's veth, and of its lease. It needs no state.
func (a Attachment) Key() string { return datapath.VethName(a.Config, a.Container, a.Interface) }

// A Workload is a Kubernetes pod, as the runtime names it.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
}

// A Lease is what one attachment holds, and how to tell that it is gone.
type Lease struct {
	Version int `json:"version"`
	Attachment
	datapath.Pod
	// Name is the workload's, if the runtime gave it.
	Name string `json:"name,omitempty"`
	// Workload is the pod whose NetworkPolicies apply.
	Workload Workload `json:"workload,omitzero"`
	Boot     string   `json:"boot"`
	// Netns is a path, which means something only in the mount namespace MountInode.
	Netns      string `json:"netns"`
	NetnsInode uint64 `json:"netnsInode"`
	MountInode uint64 `json:"mountInode"`
	// Reserved is the directory of host-local in which the addresses are reserved, if any.
	Reserved string `json:"reserved,omitempty"`
	// Lost means that the lease and its copy are damaged, and only Veth and Addresses are known.
	Lost bool `json:"-"`
}

// Holder names the lease's owner for a person.
func (l *Lease) Holder() string {
	if l.Lost {
		return fmt.Sprintf("the pod of the damaged lease %s", l.Veth)
	}
	if l.Name == "" {
		return "container " + l.Container
	}
	return fmt.Sprintf("%s (container %s)", l.Name, l.Container)
}

// A Store is a directory of leases.
type Store struct{ Dir string }

func (s Store) path(parts ...string) string { return filepath.Join(s.Dir, filepath.Join(parts...)) }

func (s Store) leasePath(key string) string { return s.path("leases", key+".json") }

func (s Store) copyPath(key string) string { return s.path(copiesDir, key+".json") }

func (s Store) portDir(p datapath.Port) string {
	return s.path("ports", fmt.Sprintf("%s-%d", p.Protocol, p.Host.Port()))
}

// Has reports whether the key has a lease. Unlike the other methods, it needs no lock.
func (s Store) Has(key string) bool {
	_, err := os.Stat(s.leasePath(key))
	return err == nil
}

// Get returns the lease of the key, or nil. It changes nothing.
func (s Store) Get(key string) (*Lease, error) {
	lease, err := readLease(s.leasePath(key), key)
	if errors.Is(err, ondisk.ErrDamaged) {
		return s.salvage(key)
	}
	return lease, err
}

func readLease(path, key string) (*Lease, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, unlessMissing(err)
	}
	var lease Lease
	err = json.Unmarshal(data, &lease)
	if err := ondisk.CheckFormat(lease.Version, formatVersion); err != nil {
		return nil, fmt.Errorf("read lease %s: %w", path, err)
	}
	if err != nil || lease.Veth != key {
		return nil, ondisk.ErrDamaged
	}
	return &lease, nil
}

// Keys lists the keys of all leases, in no order.
func (s Store) Keys() ([]string, error) {
	names, err := list(s.path("leases"))
	var keys []string
	for _, name := range names {
		if key, ok := strings.CutSuffix(name, ".json"); ok {
			keys = append(keys, key)
		}
	}
	return keys, err
}

// All returns every lease, ordered by key.
func (s Store) All() ([]*Lease, error) {
	keys, err := s.Keys()
	if err != nil {
		return nil, err
	}
	slices.Sort(keys)
	return s.load(keys)
}

func (s Store) load(keys []string) ([]*Lease, error) {
	var leases []*Lease
	for _, key := range keys {
		lease, err := s.Get(key)
		if err != nil {
			return nil, err
		}
		if lease != nil {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

// AddressHolder returns the lease that holds the address, or nil.
func (s Store) AddressHolder(a netip.Addr) (*Lease, error) {
	key, err := os.Readlink(s.path("addresses", a.String()))
	if err != nil {
		return nil, unlessMissing(err)
	}
	lease, err := s.Get(key)
	if lease == nil || !slices.Contains(lease.Addresses, a) {
		return nil, err
	}
	return lease, nil
}

// PortHolders returns the leases with a port that collides with p. A lost one that had the number may be such.
func (s Store) PortHolders(p datapath.Port) ([]*Lease, error) {
	keys, err := list(s.portDir(p))
	if err != nil {
		return nil, err
	}
	leases, err := s.load(keys)
	return slices.DeleteFunc(leases, func(l *Lease) bool { return !l.Lost && !slices.ContainsFunc(l.Ports, p.Collides) }), err
}

// Put stores the lease, in place of any of its key. No other may hold its addresses or ports.
// One that is stored already takes no writing, so that a CHECK passes on a full disk.
func (s Store) Put(lease *Lease) error {
	old, err := s.Get(lease.Veth)
	if err != nil || lease.Lost {
		return err
	}
	lease.Version = formatVersion
	data, err := json.Marshal(lease)
	if err != nil {
		return fmt.Errorf("encode the lease of %s: %w", lease.Holder(), err)
	}
	return s.change(func() error {
		for _, entry := range s.entries(lease) {
			if err := relink(entry, lease.Veth); err != nil {
				return err
			}
		}
		if old == nil {
			return s.write(lease.Veth, data)
		}
		if have, _ := os.ReadFile(s.leasePath(lease.Veth)); bytes.Equal(have, data) {
			return nil
		}
		if !slices.Equal(old.Addresses, lease.Addresses) {
			if err := s.cool(old.Addresses); err != nil {
				return err
			}
		}
		if err := s.write(lease.Veth, data); err != nil {
			return err
		}
		return s.unindex(old, s.entries(lease))
	})
}

// write does not wait for the disk: a lease means nothing after a reboot.
func (s Store) write(key string, data []byte) error {
	next, path, spare := s.path(nextLeaseFile), s.leasePath(key), s.copyPath(key)
	if err := inDir(next, func() error { return os.WriteFile(next, data, 0o600) }); err != nil {
		return err
	}
	// There may be no copy, but never an outdated one.
	if err := unlessMissing(os.Remove(spare)); err != nil {
		return err
	}
	if err := inDir(path, func() error { return os.Rename(next, path) }); err != nil {
		return err
	}
	_ = inDir(spare, func() error { return os.WriteFile(spare, data, 0o600) })
	return nil
}

// Release removes the lease.
func (s Store) Release(lease *Lease) error {
	return s.change(func() error {
		// On a full disk, it is better that the lease goes without a cooldown than that it stays.
		if err := s.cool(lease.Addresses); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return err
		}
		for _, path := range []string{s.leasePath(lease.Veth), s.copyPath(lease.Veth)} {
			if err := unlessMissing(os.Remove(path)); err != nil {
				return err
			}
		}
		if lease.Lost {
			return s.tidy()
		}
		return s.unindex(lease, nil)
	})
}

// Clear removes all that the store has written.
func (s Store) Clear() error {
	var errs []error
	for _, dir := range []string{"leases", copiesDir, nextLeaseFile, changingFile, "addresses", "ports", "cursors", coolingDir, waitingDir, queueFile, allocatorFile} {
		errs = append(errs, os.RemoveAll(s.path(dir)))
	}
	return ondisk.Explain(errors.Join(errs...))
}

// entries lists the paths of the lease's index entries, in order.
func (s Store) entries(lease *Lease) []string {
	var paths []string
	for _, a := range lease.Addresses {
		paths = append(paths, s.path("addresses", a.String()))
	}
	for _, p := range lease.Ports {
		paths = append(paths, filepath.Join(s.portDir(p), lease.Veth))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (s Store) unindex(lease *Lease, keep []string) error {
	for _, entry := range s.entries(lease) {
		if _, kept := slices.BinarySearch(keep, entry); kept {
			continue
		}
		if err := unlessMissing(os.Remove(entry)); err != nil {
			return err
		}
	}
	for _, p := range lease.Ports {
		_ = os.Remove(s.portDir(p)) // fails while it has another holder
	}
	return nil
}

// relink points a symbolic link at the target.
func relink(path, target string) error {
	if have, err := os.Readlink(path); err == nil {
		if have == target {
			return nil
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return inDir(path, func() error { return os.Symlink(target, path) })
}

// inDir runs create, making path's directory if that is what it lacks.
func inDir(path string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return create()
}

func list(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, unlessMissing(err)
	}
	names, err := f.Readdirnames(0)
	return names, errors.Join(err, f.Close())
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
