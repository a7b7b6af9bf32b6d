package nomad

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A directory follows what the other nodes' agents have published of themselves.
type directory struct {
	api   *API
	index uint64
	// known is by node ID.
	known map[string]entry
}

type entry struct {
	modified uint64
	member   plan.Member
}

// next returns the other nodes, the oldest first. After the first call it waits for a change, and reads only the nodes that have one.
func (d *directory) next(ctx context.Context) ([]plan.Member, error) {
	after := d.index
	d.index = 0 // after a failure, don't wait: the servers may have started afresh
	stubs, index, err := d.api.stubs(ctx, after)
	if err != nil {
		return nil, err
	}
	known := make(map[string]entry, len(stubs))
	var stale []*api.NodeListStub
	for _, stub := range stubs {
		if e, ok := d.known[stub.ID]; ok && e.modified == stub.ModifyIndex {
			known[stub.ID] = e
		} else {
			stale = append(stale, stub)
		}
	}
	fresh, err := digest(ctx, d.api, stale, memberOf)
	if err != nil {
		return nil, err
	}
	for i, stub := range stale {
		known[stub.ID] = entry{stub.ModifyIndex, fresh[i]}
	}
	d.index, d.known = index, known

	slices.SortFunc(stubs, func(a, b *api.NodeListStub) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	var up, down []plan.Member
	var taken []netip.Prefix
	own := ownAddresses()
	for _, stub := range stubs {
		switch m := known[stub.ID].member; {
		case len(m.Addresses) == 0 || len(m.PodCIDRs) == 0 || slices.ContainsFunc(m.Addresses, func(a netip.Addr) bool { return slices.Contains(own, a) }):
		case stub.Status == api.NodeStatusDown:
			down = append(down, m)
		default:
			up, taken = append(up, m), append(taken, m.PodCIDRs...)
		}
	}
	// A client that is down may still run its pods, so it keeps its routes until another takes its block.
	down = slices.DeleteFunc(down, func(m plan.Member) bool {
		return slices.ContainsFunc(m.PodCIDRs, func(b netip.Prefix) bool { return prefixes.Overlap(taken, b) })
	})
	return append(up, down...), nil
}

// memberOf is zero for a node that has published nothing that can be read. Names need not be unique in Nomad.
func memberOf(node *api.Node) plan.Member {
	addresses, errAddresses := parseList(node.Meta[memberAddressesKey], netip.ParseAddr)
	blocks, errBlocks := parseList(node.Meta[memberBlocksKey], netip.ParsePrefix)
	if errAddresses != nil || errBlocks != nil {
		return plan.Member{}
	}
	return plan.Member{Name: node.Name + "/" + shortID(node.ID), Addresses: addresses, PodCIDRs: blocks}
}
