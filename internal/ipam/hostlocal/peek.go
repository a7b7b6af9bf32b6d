//go:build linux

package hostlocal

import (
	"net/netip"
	"os"
)

// Peek returns the reservations. It takes no lock, and makes no file.
func (s Store) Peek() (map[netip.Addr]Owner, error) {
	entries, err := os.ReadDir(s.Dir)
	owners := make(map[netip.Addr]Owner, len(entries))
	for _, entry := range entries {
		if a, err := netip.ParseAddr(entry.Name()); err == nil {
			owners[a] = readOwner(s.path(entry.Name()))
		}
	}
	return owners, err
}
