package diff

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A rollout is the new network with the nodes of both versions in it.
type rollout struct {
	*reach.World
	old, next *reach.World
	outgoing  *fleet.Generation
	// oldPools leads from an outgoing pool's name here to the pool in the old version.
	oldPools map[string]*cluster.Pool
	// oldSubnets leads from a subnet's name here to its name in the old version.
	oldSubnets map[string]string
	// oldMTUs and newMTUs have the pods' MTU for each class of their version.
	oldMTUs, newMTUs map[class]int
	// compared keeps how an old pool differs from a new one, which each broken connection asks.
	compared map[[2]*cluster.Pool][]Setting
}

// newRollout returns nil if no running node changes, and an error if the versions cannot stand side by side.
func newRollout(old, next *reach.World, settings []Setting) (*rollout, error) {
	pools := outgoingPools(old.Cluster, next.Cluster, settings)
	switch was, is := old.Cluster, next.Cluster; {
	case len(pools) == 0:
		return nil, nil
	case was.Orchestrator.V != is.Orchestrator.V:
		return nil, fmt.Errorf("%s and %s share no nodes", was.Orchestrator.V, is.Orchestrator.V)
	case was.Network.Provider.V != is.Network.Provider.V:
		return nil, fmt.Errorf("the provider changes from %s to %s, so the nodes share no network", was.Network.Provider.V, is.Network.Provider.V)
	}
	r := &rollout{
		old: old, next: next, oldPools: map[string]*cluster.Pool{}, oldSubnets: map[string]string{},
		oldMTUs: mtus(old), newMTUs: mtus(next), compared: map[[2]*cluster.Pool][]Setting{},
	}
	d := next.Cluster.Description
	d.Nodes = slices.Clone(d.Nodes)
	moved := r.keepSubnets(&d.Network, pools)
	for _, pool := range pools {
		d.Nodes = append(d.Nodes, r.outgoingCopy(pool, &d, moved))
	}

	mixed := cluster.Assemble(d)
	for i := range mixed.Nodes {
		pool := &mixed.Nodes[i]
		if slices.ContainsFunc(pool.Subnets.Values(), func(name string) bool { return mixed.PodSubnet(pool, mixed.Subnet(name)) == nil }) {
			return nil, fmt.Errorf("the new network has no subnet for the pods of pool %q", pool.Name.V)
		}
	}
	generations := r.generations(mixed)
	f, err := fleet.Mix(mixed, generations)
	if err == nil && len(f.Shortages) > 0 { // there is no room for both at full size, so take the moment at which half are replaced
		for i := range mixed.Nodes {
			count := &mixed.Nodes[i].Count.V
			*count = (min(*count, 2*len(mixed.Nodes[i].Subnets.Items)) + 1) / 2
		}
		f, err = fleet.Mix(mixed, generations)
	}
	if err != nil {
		return nil, err
	}
	if len(f.Shortages) > 0 && !slices.ContainsFunc(f.Nodes, r.isOld) {
		return nil, fmt.Errorf("with the new nodes in place, %s", f.Shortages[0].Message)
	}
	if r.World, err = reach.New(f); err != nil {
		return nil, err
	}
	return r, nil
}

// outgoingPools lists the old pools whose nodes differ from all that will stand in their place.
func outgoingPools(old, next *cluster.Cluster, settings []Setting) []*cluster.Pool {
	changed := map[string]bool{}
	for _, s := range settings {
		for _, name := range s.Pools {
			changed[name] = true
		}
	}
	// A node's routes and masquerade follow every pool's ranges.
	rangesGrow := len(prefixes.Subtract(podRanges(next.Nodes), podRanges(old.Nodes))) > 0 && !assumesRanges(old) && !assumesRanges(next)
	var pools []*cluster.Pool
	for i := range old.Nodes {
		if pool := &old.Nodes[i]; pool.Count.V > 0 && (rangesGrow || changed[pool.Name.V]) {
			pools = append(pools, pool)
		}
	}
	return pools
}

func podRanges(pools []cluster.Pool) []netip.Prefix {
	var out []netip.Prefix
	for i := range pools {
		if pods := &pools[i].Pods; pods.Addresses.V.HasBlocks() {
			out = append(out, pods.CIDRs.Values()...)
		}
	}
	return prefixes.Union(out)
}

func assumesRanges(c *cluster.Cluster) bool {
	return slices.ContainsFunc(c.Nodes, func(p cluster.Pool) bool { return p.Pods.CIDRs.Origin == cluster.Assumed })
}

func (r *rollout) generations(mixed *cluster.Cluster) map[string]*fleet.Generation {
	old, next := podRanges(r.old.Cluster.Nodes), podRanges(r.next.Cluster.Nodes)
	fixed := slices.ContainsFunc(mixed.Nodes, func(p cluster.Pool) bool { return !p.Pods.Dataplane.V.Profile().LearnsRanges })
	added := len(prefixes.Subtract(old, next)) == 0
	// Nothing shows that a range which only stands in has changed.
	if added && !fixed || assumesRanges(r.old.Cluster) || assumesRanges(r.next.Cluster) {
		old = podRanges(mixed.Nodes)
		next = old
	}
	r.outgoing = &fleet.Generation{Ranges: old}
	incoming, generations := &fleet.Generation{Ranges: next}, map[string]*fleet.Generation{}
	for i := range mixed.Nodes {
		name := mixed.Nodes[i].Name.V
		if generations[name] = incoming; r.oldPools[name] != nil {
			generations[name] = r.outgoing
		}
	}
	return generations
}

// outgoingCopy is an old pool as it stands in the mixed description.
func (r *rollout) outgoingCopy(old *cluster.Pool, d *cluster.Description, moved map[string]string) cluster.Pool {
	pool := *old
	pool.Name.V = oldName(old.Name.V, func(name string) bool {
		return slices.ContainsFunc(d.Nodes, func(p cluster.Pool) bool { return p.Name.V == name })
	})
	r.oldPools[pool.Name.V] = old
	for _, list := range []*cluster.List[string]{&pool.Subnets, &pool.PodSubnets} {
		list.Items = slices.Clone(list.Items)
		for i := range list.Items {
			list.Items[i].V = moved[list.Items[i].V]
		}
	}
	pool.Interfaces = slices.Clone(pool.Interfaces)
	for i := range pool.Interfaces {
		pool.Interfaces[i].Subnet.V = moved[pool.Interfaces[i].Subnet.V]
	}
	// An old kubelet still tells its pods the address that it discovered.
	was, is := r.old.Cluster.Services, d.Services
	if len(pool.ClusterDNS.Items) == 0 && len(is.DNS.Items) > 0 && !slices.Equal(was.DNS.Values(), is.DNS.Values()) {
		pool.ClusterDNS = was.DNS
	}
	if assumesRanges(r.old.Cluster) || assumesRanges(r.next.Cluster) {
		spared := &pool.Pods.Masquerade.Spared
		for i := range r.next.Cluster.Nodes {
			if twin := &r.next.Cluster.Nodes[i].Pods; twin.Addresses.V == pool.Pods.Addresses.V && slices.Equal(twin.Families.Values(), pool.Pods.Families.Values()) {
				pool.Pods.CIDRs, spared.Items = twin.CIDRs, slices.Concat(spared.Items, twin.Masquerade.Spared.Items)
				break
			}
		}
	}
	return pool
}

func oldName(name string, taken func(string) bool) string {
	name = "old-" + name
	for taken(name) {
		name = "old-" + name
	}
	return name
}

func mtus(w *reach.World) map[class]int {
	byClass := map[class]int{}
	for _, n := range w.Nodes {
		byClass[sameNames(n)] = w.PodMTU(n)
	}
	return byClass
}

func (r *rollout) isOld(n *fleet.Node) bool { return n != nil && n.Generation == r.outgoing }

// classOf names a node's class as its own version does.
func (r *rollout) classOf(n *fleet.Node) class {
	if !r.isOld(n) {
		return sameNames(n)
	}
	return class{r.oldPools[n.Pool.Name.V].Name.V, r.oldSubnets[n.Subnet.Name.V]}
}

// trips walks a flow through the mixed fleet. A pool's name stands for its old nodes and its new ones.
func (r *rollout) trips(flow fleet.Flow) []reach.Trip {
	flow = renamed(r.Cluster, r.old.Cluster, flow)
	if r.Cluster.CheckFlow(flow.From, flow.To) != nil {
		return nil
	}
	both := func(p cluster.Party) []cluster.Party {
		parties := []cluster.Party{p}
		for name, pool := range r.oldPools {
			if pool.Name.V == p.Pool {
				parties = append(parties, cluster.Party{Kind: p.Kind, Pool: name})
			}
		}
		return parties
	}
	var trips []reach.Trip
	for _, from := range both(flow.From) {
		for _, to := range both(flow.To) {
			for _, c := range r.Conns(fleet.Flow{From: from, To: to, Family: flow.Family, Port: flow.Port, Protocol: flow.Protocol}) {
				// While pods gain a family, those that lack it are no backends of a Service that has it.
				if c.Gap != fleet.NoAddress || flow.To.Kind != cluster.DNSParty && flow.To.Kind != cluster.ServiceParty {
					trips = append(trips, r.Walk(c))
				}
			}
		}
	}
	return trips
}
