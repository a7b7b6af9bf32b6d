package fleet

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// placeNode gives a node its interfaces, blocks and pods. The variant picks the part of each range.
func (b *builder) placeNode(n *Node, variant int, spans map[cluster.Family][]part) *shortage {
	pool := n.Pool
	primary, short := b.addNIC(n, cluster.PrimaryInterface, n.Subnet, n.Subnet.CIDRs, variant)
	if short != nil {
		return short
	}
	primary.DefaultRoute = true
	for _, further := range pool.Interfaces {
		subnet, ranges := b.Cluster.Subnet(further.Subnet.V), cluster.ListOf(further.CIDR.Source, further.CIDR.V)
		if further.Subnet.IsSet() {
			ranges = subnet.CIDRs
		}
		nic, short := b.addNIC(n, further.Name.V, subnet, ranges, 0)
		if short != nil {
			return short
		}
		nic.Where = further.Pos
		if further.DefaultRoute.V {
			primary.DefaultRoute, nic.DefaultRoute = false, true
		}
	}
	if pool.HasPublicIP(n.Subnet).V && primary.Addr(cluster.IPv4).IsValid() {
		n.PublicIP = b.standIn(publicIPs, cluster.IPv4, len(b.Nodes)+1)
		if own := primary.Addr(cluster.IPv4); !b.Cluster.Network.Provider.V.IsCloud() && IsPublic(own) {
			n.PublicIP = netip.Addr{} // its own address serves, untranslated
		}
	}
	if !pool.Pods.Addresses.Known() {
		return nil
	}

	for i := range b.podsPerNode {
		b.pods++
		n.Pods = append(n.Pods, &Pod{
			Name: fmt.Sprintf("%s/pod-%d", n.Name, i+1), Node: n,
			HostPort: uint16(firstHostPort + i), ServicePort: uint16(firstServicePort + b.pods),
		})
	}
	switch pool.Pods.Addresses.V {
	case cluster.AWSENI:
		short = b.placeOnENIs(n, variant)
	case cluster.NodeLocal:
		short = b.placeInLocalRange(n)
	case cluster.NodeBlocks, cluster.GCPAlias:
		short = b.placeInBlocks(n, variant, spans)
	}
	if short == nil && pool.Pods.HasIPv4Egress() {
		short = b.fill(n, plan.EgressRange(), nil, 0, pool.Pods.IPv4Egress.Pos)
	}
	return short
}

func (b *builder) addNIC(n *Node, name string, subnet *cluster.Subnet, ranges cluster.List[netip.Prefix], variant int) (*NIC, *shortage) {
	nic := &NIC{Link: plan.Link{Name: name, MTU: b.Cluster.Network.MTU.V}, Node: n, Subnet: subnet, Where: n.Pool.Pos}
	if subnet != nil {
		nic.MTU = subnet.MTU.V
	}
	for _, r := range ranges.Items {
		bits := r.V.Addr().BitLen()
		if len(n.NICs) == 0 && b.Cluster.UsesInterfaceRange(n.Pool, cluster.FamilyOf(r.V.Addr())) {
			bits = cluster.InterfaceRangeBits
		}
		own, short := b.takeFrom(r, variant, bits, n)
		if short != nil {
			return nil, short
		}
		nic.Addresses = append(nic.Addresses, netip.PrefixFrom(own.Addr(), r.V.Bits()))
		nic.Assigned = append(nic.Assigned, own)
	}
	n.NICs = append(n.NICs, nic)
	return nic, nil
}

func (b *builder) takeFrom(r cluster.Value[netip.Prefix], variant, bits int, n *Node) (netip.Prefix, *shortage) {
	l := b.link(r.V)
	p, ok := l.take(l.parts, variant, bits, l.usable)
	if !ok {
		return p, &shortage{cluster.Problem{Pos: r.Pos, Remedy: "use a wider range",
			Message: fmt.Sprintf("%s has no free /%d left for a node of pool %q", r.V, bits, n.Pool.Name.V)}}
	}
	return p, nil
}

func (b *builder) placeInBlocks(n *Node, variant int, spans map[cluster.Family][]part) *shortage {
	pods := &n.Pool.Pods
	for _, f := range pods.Families.Values() {
		if b.Cluster.UsesInterfaceRange(n.Pool, f) {
			block := netip.PrefixFrom(n.NICs[0].Addr(f), cluster.InterfaceBlockBits)
			n.Blocks = append(n.Blocks, block)
			next, _ := plan.BlockOf(block).Usable()
			for _, pod := range n.Pods {
				pod.Addresses, next = append(pod.Addresses, next), next.Next()
			}
			continue
		}
		size, available := pods.BlockSize.Of(f).V, b.available(n.Pool, f)
		block, ok := b.blocks.take(spans[f], variant, size, available)
		if !ok { // the first blocks went to other stand-ins
			block, ok = b.blocks.take([]part{available}, 0, size, available)
		}
		if !ok {
			return &shortage{cluster.Problem{Pos: pods.CIDRs.Pos, Remedy: "widen pods.cidrs, or make the blocks smaller with pods.blockSize",
				Message: fmt.Sprintf("the pod ranges have no /%d block left for a node of pool %q", size, n.Pool.Name.V)}}
		}
		n.Blocks = append(n.Blocks, block)
		if pods.Addresses.V == cluster.GCPAlias {
			n.NICs[0].Assigned = append(n.NICs[0].Assigned, block)
		}
		var preferred part
		if parts := spans[f]; len(parts) > 0 {
			preferred = parts[variant%len(parts)]
		}
		if short := b.fill(n, block, preferred, 0, pods.BlockSize.Of(f).Pos); short != nil {
			return short
		}
	}
	return nil
}

// placeInLocalRange gives each node's pods addresses that no other node's have,
// where there is room, so that a packet for one is never taken for another's.
func (b *builder) placeInLocalRange(n *Node) *shortage {
	pods := &n.Pool.Pods
	for _, f := range pods.Families.Values() {
		r := f.Range(pods.CIDRs.Values())
		skip := uint64(len(b.Nodes) * b.podsPerNode)
		if skip+uint64(b.podsPerNode)+3 > prefixes.Count(r, r.Addr().BitLen()) {
			skip = 0
		}
		if short := b.fill(n, r, nil, skip, pods.CIDRs.Pos); short != nil {
			return short
		}
	}
	return nil
}

// fill gives each of the node's pods an address of the block, starting in the preferred part.
func (b *builder) fill(n *Node, block netip.Prefix, preferred part, skip uint64, at cluster.Pos) *shortage {
	first, last := plan.BlockOf(block).Usable()
	next := first
	if start, ok := prefixes.Nth(block, block.Addr().BitLen(), skip+2); ok {
		next = start.Addr()
	}
	if inside := prefixes.Intersect(preferred, []netip.Prefix{block}); len(inside) > 0 && inside[0].Addr().Compare(next) > 0 {
		next = inside[0].Addr()
	}
	for _, pod := range n.Pods {
		for next.Compare(last) < 0 && !b.claim(next) {
			next = next.Next()
		}
		if next.Compare(last) > 0 {
			next = first
		}
		if n.Pod(next) != nil {
			if len(n.Pods) == PodsPerNode { // a block for one pod: it has no neighbor
				n.Pods = n.Pods[:1]
				return nil
			}
			return &shortage{cluster.Problem{Pos: at, Remedy: "ask for fewer pods, or use a wider range",
				Message: fmt.Sprintf("%s has no room for %d pods", block, len(n.Pods))}}
		}
		pod.Addresses, next = append(pod.Addresses, next), next.Next()
	}
	return nil
}

// claim keeps a pod's address from every interface, and reports whether none has it yet.
// That matters only where a pod range overlaps a subnet.
func (b *builder) claim(a netip.Addr) bool {
	r := b.subnetCuts.narrowest(a)
	if !r.IsValid() {
		return true
	}
	l := b.link(r)
	if !prefixes.Contain(l.usable, a) {
		return a != Router(r)
	}
	_, free := l.take([]part{{prefixes.Single(a)}}, 0, a.BitLen(), l.usable)
	return free
}

// placeOnENIs spreads the pods over as few ENIs as hold them, but over two if the node has two.
func (b *builder) placeOnENIs(n *Node, variant int) *shortage {
	pool, subnet := n.Pool, b.Cluster.PodSubnet(n.Pool, n.Subnet)
	n.NICs[0].ENI = &plan.ENI{Subnets: n.Subnet.CIDRs.Values()}
	enis := 2
	if capacity, known := pool.ENICapacity(); known {
		if capacity < len(n.Pods) && (capacity == 0 || len(n.Pods) > PodsPerNode) {
			return &shortage{cluster.Problem{Pos: pool.ENIs.Count.Pos, Remedy: "use a larger instance type, or prefixDelegation",
				Message: fmt.Sprintf("a node of pool %q has addresses for %d pods, not %d", pool.Name.V, capacity, len(n.Pods))}}
		}
		n.Pods = n.Pods[:min(len(n.Pods), capacity)]
		most, _ := pool.PodENIs()
		perENI := capacity / most
		enis = min(most, max(enis, (len(n.Pods)+perENI-1)/perENI))
	}
	var holders []*NIC
	if len(pool.PodSubnets.Items) == 0 {
		holders = []*NIC{n.NICs[0]}
	}
	for len(holders) < enis {
		nic, short := b.addNIC(n, freeName(n), subnet, subnet.CIDRs, variant)
		if short != nil {
			return short
		}
		nic.ENI = &plan.ENI{Device: len(n.NICs) - 1, Subnets: subnet.CIDRs.Values()}
		holders = append(holders, nic)
	}
	for _, r := range subnet.CIDRs.Items {
		f := cluster.FamilyOf(r.V.Addr())
		if !pool.Pods.Has(f) {
			continue
		}
		bits := r.V.Addr().BitLen()
		if pool.PrefixDelegation.V {
			bits = cluster.Pick(f, 28, 80)
		}
		held, next := make([]netip.Prefix, len(holders)), make([]netip.Addr, len(holders))
		for i, pod := range n.Pods {
			j := i % len(holders)
			if !held[j].Contains(next[j]) {
				var short *shortage
				if held[j], short = b.takeFrom(r, variant, bits, n); short != nil {
					return short
				}
				next[j] = held[j].Addr()
				if f == cluster.IPv6 && !held[j].IsSingleIP() {
					next[j] = next[j].Next()
				}
				holders[j].Assigned = append(holders[j].Assigned, held[j])
				holders[j].ENI.PodAddresses = append(holders[j].ENI.PodAddresses, held[j])
			}
			pod.Addresses, next[j] = append(pod.Addresses, next[j]), next[j].Next()
		}
	}
	return nil
}

func freeName(n *Node) string {
	for i := 1; ; i++ {
		name := fmt.Sprintf("eth%d", i)
		if !slices.ContainsFunc(n.NICs, func(nic *NIC) bool { return nic.Name == name }) {
			return name
		}
	}
}
