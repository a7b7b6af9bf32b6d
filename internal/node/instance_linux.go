package node

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/ipam"
)

// errBare means that the node has nothing to give a pod until the agent has run.
var errBare = errors.New("no ENI of this node has an address for pods\n\trun `plumbline agent`, or assign secondary addresses or prefixes to one")

// instance returns the node's ENIs, as a copy that the caller may change.
func (s *survey) instance(ctx context.Context) (*discover.Instance, error) {
	if s.Instance != nil {
		return new(*s.Instance), nil
	}
	instance, err := discover.ReadInstance(ctx)
	if err != nil {
		return nil, err
	}
	// The metadata service knows no tags, and goes on listing addresses that the agent has given back.
	pool, err := ipam.ReadPool(cmp.Or(s.Dirs.State, DefaultStateDir))
	for i := range instance.ENIs {
		eni := &instance.ENIs[i]
		eni.PodAddresses = slices.DeleteFunc(eni.PodAddresses, func(p netip.Prefix) bool { return pool.Closes(p.Addr()) })
	}
	return instance, err
}
