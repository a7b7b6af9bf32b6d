package eni

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/discover"
)

// guests are the pods that another plugin, such as aws-node, started before the node changed over.
// They have addresses of the same ENIs, and no leases: only their routes tell of them.
type guests struct {
	lastSeen map[netip.Addr]time.Time
	// taken lists their addresses in order, each until it has cooled down.
	taken []netip.Addr
}

func (g *guests) notice(links []discover.Link, leased []netip.Addr, cooldown time.Duration, now time.Time) {
	if g.lastSeen == nil {
		g.lastSeen = map[netip.Addr]time.Time{}
	}
	for _, l := range links {
		for _, a := range l.Guests {
			g.lastSeen[a] = now
		}
	}
	maps.DeleteFunc(g.lastSeen, func(a netip.Addr, at time.Time) bool { return now.Sub(at) > cooldown || slices.Contains(leased, a) })
	g.taken = slices.SortedFunc(maps.Keys(g.lastSeen), netip.Addr.Compare)
}
