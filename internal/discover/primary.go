// Package discover reads a node's facts from its links, its cloud's metadata
// service, the Kubernetes API and EKS. It changes nothing.
package discover

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Link is one of the node's interfaces, as the kernel has it.
type Link struct {
	plan.Link
	MAC string
	// Software is set for a bridge, a tunnel and the like.
	Software bool
	// Deprecated are among the link's addresses, and Secondary are not.
	Deprecated, Secondary []netip.Addr
	// Guests are the single addresses that are routed into a veth with none of its own: another plugin's pods.
	Guests []netip.Addr
}

// Hints tell the primary link from the others.
type Hints struct {
	// Subnets are the ranges of the pool's subnets.
	Subnets []netip.Prefix
	// Further names the links that the pool has besides its primary one.
	Further []string
}

// PrimaryFirst returns the links that have an address, with the primary one
// first. That is the one in the pool's subnets; where that leaves a choice, the
// first ENI; and then the one with the default route.
func PrimaryFirst(links []Link, hints Hints) ([]plan.Link, error) {
	inSubnet := func(p netip.Prefix) bool { return prefixes.Contain(hints.Subnets, p.Addr()) }
	var all []plan.Link
	for _, link := range links {
		if len(link.Addresses) > 0 || link.ENI != nil {
			link.Addresses = toFront(link.Addresses, inSubnet)
			all = append(all, link.Link)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("no link of this node is up with an address\n\tset the node's own network up first")
	}
	candidates := all
	for _, sign := range []func(plan.Link) bool{
		// With pod subnets, a secondary ENI may be the only link in a subnet of the spec.
		func(l plan.Link) bool { return l.ENI == nil || l.ENI.Device == 0 },
		func(l plan.Link) bool { return !slices.Contains(hints.Further, l.Name) },
		func(l plan.Link) bool { return slices.ContainsFunc(l.Addresses, inSubnet) },
		func(l plan.Link) bool { return l.ENI != nil },
		func(l plan.Link) bool { return l.DefaultRoute },
	} {
		if fewer := keep(candidates, sign); len(fewer) > 0 {
			candidates = fewer
		}
	}
	if len(candidates) > 1 {
		return nil, fmt.Errorf("cannot tell this node's primary link: it could be %s\n\t"+
			"give the pool's subnet under network.subnets, or name the other links under the pool's interfaces",
			describe(candidates))
	}
	return toFront(all, func(l plan.Link) bool { return l.Name == candidates[0].Name }), nil
}

func describe(links []plan.Link) string {
	texts := make([]string, len(links))
	for i, link := range links {
		texts[i] = fmt.Sprintf("%s (%s)", link.Name, prefixes.Join(link.Addresses))
	}
	return strings.Join(texts, " or ")
}

func keep[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}

// toFront moves the wanted items ahead of the rest, and otherwise keeps their order.
func toFront[T any](items []T, wanted func(T) bool) []T {
	return append(keep(items, wanted), slices.DeleteFunc(slices.Clone(items), wanted)...)
}
