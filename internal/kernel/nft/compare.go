//go:build linux

package nft

import (
	"bytes"
	"maps"
	"slices"
)

// Damaged names the table's chains and sets that the kernel lacks or holds otherwise. It changes nothing.
func (c Conn) Damaged(t Table) ([]string, error) {
	have, err := c.read(&t)
	if err != nil {
		return nil, err
	}
	if have.dormant {
		have = snapshot{}
	}
	var names []string
	for _, s := range t.Sets {
		entries, exists := have.sets[s.Name]
		if _, want := s.wanted(entries); !exists || !maps.Equal(entries, want) {
			names = append(names, s.Name)
		}
	}
	for _, chain := range t.Chains {
		hook, exists := have.hooks[chain.Name]
		same := slices.EqualFunc(chain.Rules, have.digests[chain.Name], func(r Rule, digest string) bool { return r.digest(t.Family) == digest })
		if !exists || !same || slices.Contains(have.dropping, chain.Name) || !bytes.Equal(hook, chain.Hook.encode()) {
			names = append(names, chain.Name)
		}
	}
	return names, nil
}
