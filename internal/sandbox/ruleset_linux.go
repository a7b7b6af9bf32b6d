package sandbox

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
)

// SetElements lists the elements of all the host's nftables sets, read apart from the product's own code.
func (h *Host) SetElements() (lines []string) {
	h.tb.Helper()
	h.Must(func() error {
		conn, err := nftables.New(nftables.AsLasting())
		if err != nil {
			return err
		}
		defer func() { _ = conn.CloseLasting() }()
		tables, err := conn.ListTables()
		for _, table := range tables {
			sets, errSets := conn.GetSets(table)
			err = errors.Join(err, errSets)
			// Traffic fills that one.
			for _, set := range slices.DeleteFunc(sets, func(s *nftables.Set) bool { return s.Name == "dialed_udp" }) {
				elements, errElements := conn.GetSetElements(set)
				err = errors.Join(err, errElements)
				for _, e := range elements {
					lines = append(lines, fmt.Sprintf("element %d %s %x %x", table.Family, set.Name, e.Key, e.Val))
				}
			}
		}
		return err
	})
	return lines
}

// FlushRuleset sends what `nft flush ruleset` does.
func (h *Host) FlushRuleset() {
	h.tb.Helper()
	h.Must(func() error {
		var conn nftables.Conn
		conn.FlushRuleset()
		return conn.Flush()
	})
}
