// Package masq stands in for ip-masq-agent: it keeps a node's masquerade rules
// as that agent's configuration says, in an nftables table of its own.
package masq

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DefaultPath is where ip-masq-agent reads its configuration.
const DefaultPath = "/etc/config/ip-masq-agent"

// Options are what the command line says.
type Options struct {
	// Path is a file, or a directory whose ip-masq* files are merged.
	Path string
	// AllReserved makes the default list every reserved range, not only RFC 1918's.
	AllReserved bool
	IPv6        bool
	RandomPorts bool
	Ports       PortRanges
	// Pods are the sources whose fate is settled ahead of other programs' rules.
	Pods []netip.Prefix
	// Chain is the iptables chain that the original agent kept on this node.
	Chain string
	// Resync, if not zero, replaces the file's resyncInterval.
	Resync time.Duration
	Log    *slog.Logger
}

// A PortRange is the source ports from Lowest to Highest.
type PortRange struct{ Lowest, Highest uint16 }

func (r PortRange) size() uint32 { return uint32(r.Highest-r.Lowest) + 1 }

// PortRanges is the value of a flag such as 1024-29999,32768-65535.
type PortRanges []PortRange

// UnmarshalText reads ports and ranges of ports, which must not overlap.
func (rs *PortRanges) UnmarshalText(text []byte) error {
	*rs = nil
	for word := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' || r == ' ' }) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		lowest, err1 := strconv.ParseUint(from, 10, 16)
		highest, err2 := strconv.ParseUint(to, 10, 16)
		if err1 != nil || err2 != nil || lowest == 0 || lowest > highest {
			return fmt.Errorf("%q is not a range of ports: write one like 1024-29999", word)
		}
		r := PortRange{uint16(lowest), uint16(highest)}
		if slices.ContainsFunc(*rs, func(other PortRange) bool { return r.Lowest <= other.Highest && other.Lowest <= r.Highest }) {
			return fmt.Errorf("%q overlaps a range before it: name each port once", word)
		}
		*rs = append(*rs, r)
	}
	return nil
}

// MarshalText writes the ranges as they are read.
func (rs PortRanges) MarshalText() ([]byte, error) {
	words := make([]string, len(rs))
	for i, r := range rs {
		words[i] = fmt.Sprintf("%d-%d", r.Lowest, r.Highest)
	}
	return []byte(strings.Join(words, ",")), nil
}
