package fix

import (
	"math"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// hostNetworkPods is how many of a node's pods are taken to need no address.
const hostNetworkPods = 2

// fitsInBlock is the most pods on a node with one IPv4 block, which keeps its base, gateway and broadcast addresses.
func fitsInBlock(size int) int { return 1<<(32-size) - 3 + hostNetworkPods }

// crowded returns the pools whose maxPods the findings are about, and what their nodes do fit.
func (s *scope) crowded() ([]*cluster.Pool, map[*cluster.Pool]int) {
	fits := map[*cluster.Pool]int{}
	return where(s.Nodes, func(pool *cluster.Pool) bool {
		if held, known := pool.ENICapacity(); known && pool.Pods.Addresses.V == cluster.AWSENI {
			fits[pool] = held + hostNetworkPods
		} else if pool.Pods.Addresses.V.HasBlocks() {
			fits[pool] = fitsInBlock(pool.Pods.BlockSize.IPv4.V)
		}
		return s.places[pool.MaxPods.Pos] && fits[pool] > 0 && fits[pool] < pool.MaxPods.V
	}), fits
}

func lowerMaxPods(s *scope) []*proposal {
	p := s.propose()
	pools, fits := s.crowded()
	var limits []int
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		settings.set("maxPods", fits[pool])
		limits = append(limits, fits[pool])
	})
	p.say("lower maxPods to %s%s", abridge(slices.Compact(limits)), s.inPools(pools))
	p.inKops("set spec.kubelet.maxPods in the InstanceGroup")
	return p.alone()
}

func delegatePrefixes(s *scope) []*proposal {
	pools := where(s.Nodes, func(pool *cluster.Pool) bool {
		blamed := s.places[pool.MaxPods.Pos] || s.places[pool.PrefixDelegation.Pos]
		return blamed && pool.Pods.Addresses.V == cluster.AWSENI && !pool.PrefixDelegation.V
	})
	p := s.propose()
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		settings.set("prefixDelegation", true)
		overrule(pool, settings, prefixVariable, true)
		overrule(pool, settings, prefixKey, true)
		p.kopsPrefixes(&pool.Pods)
	})
	p.say("turn prefix delegation on%s", s.inPools(pools))
	return p.alone()
}

const (
	prefixVariable = "ENABLE_PREFIX_DELEGATION"
	prefixKey      = "aws-enable-prefix-delegation"
)

// drawing returns the pools whose pod ranges the findings are about.
func (s *scope) drawing() []*cluster.Pool {
	return where(s.Nodes, func(pool *cluster.Pool) bool { return anyAt(s, pool.Pods.CIDRs) })
}

// shrinkBlocks makes IPv4 blocks as small as they can be without costing a node any pods.
func shrinkBlocks(s *scope) []*proposal {
	pools := only(s.drawing(), func(pool *cluster.Pool) bool { return pool.Pods.Has(cluster.IPv4) })
	size := 30
	for _, pool := range pools {
		for size > 8 && fitsInBlock(size) < pool.MaxPods.V {
			size--
		}
	}
	pools = only(pools, func(pool *cluster.Pool) bool { return pool.Pods.BlockSize.IPv4.V < size })
	p := s.propose()
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) { settings.at("pods").at("blockSize").set("ipv4", size) })
	p.say("give each node%s a /%d, which still holds its maxPods", s.inPools(pools), size)
	p.inKops("set spec.kubeControllerManager.nodeCIDRMaskSize: %d", size)
	return p.alone()
}

// privateRanges is where a pod range may be put without anyone's leave.
func privateRanges() []netip.Prefix {
	return prefixes.Must("10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "192.168.0.0/16", "fd00::/8")
}

// enlargeRange widens each range to hold its pools' blocks or, where that runs into something, moves it.
func enlargeRange(s *scope) []*proposal {
	// A block of /n is the share 2^-n of all addresses.
	shares := map[netip.Prefix]float64{}
	for _, pool := range s.drawing() {
		for _, r := range pool.Pods.CIDRs.Values() {
			shares[r] += math.Ldexp(float64(pool.Count.V), -pool.Pods.BlockSize.Of(cluster.FamilyOf(r.Addr())).V)
		}
	}
	bits := func(r netip.Prefix) int { return min(r.Bits()-1, int(math.Floor(-math.Log2(shares[r])))) }
	widened := s.renumber("widen", func(r netip.Prefix) (netip.Prefix, bool) {
		wide := netip.PrefixFrom(r.Addr(), bits(r)).Masked()
		return wide, slices.ContainsFunc(privateRanges(), func(private netip.Prefix) bool { return prefixes.Covers(private, wide) })
	})
	return append(widened, s.relocate(bits)...)
}

// moveRange keeps a range's size or, where no such range is free, settles for a usual one.
func moveRange(s *scope) []*proposal {
	usual := func(r netip.Prefix) int { return max(r.Bits(), cluster.Pick(cluster.FamilyOf(r.Addr()), 16, 48)) }
	return append(s.relocate(netip.Prefix.Bits), s.relocate(usual)...)
}

func (s *scope) relocate(bits func(netip.Prefix) int) []*proposal {
	taken := s.OwnRanges()
	return s.renumber("move", func(r netip.Prefix) (netip.Prefix, bool) {
		free, ok := prefixes.Free(cluster.FamilyOf(r.Addr()).Ranges(privateRanges()), taken, bits(r))
		taken = append(taken, free)
		return free, ok
	})
}

// renumber replaces the pod ranges that the findings are about. Pools that shared one still do.
func (s *scope) renumber(verb string, replace func(netip.Prefix) (netip.Prefix, bool)) []*proposal {
	pools, replaced := s.drawing(), map[netip.Prefix]netip.Prefix{}
	var changes []string
	for _, pool := range pools {
		for _, r := range pool.Pods.CIDRs.Items {
			if _, done := replaced[r.V]; done || !s.places[r.Pos] {
				continue
			}
			to, ok := replace(r.V)
			if !ok {
				return nil
			}
			replaced[r.V], changes = to, append(changes, r.V.String()+" to "+to.String())
		}
	}
	p := s.propose()
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		ranges := pool.Pods.CIDRs.Values()
		for i, r := range ranges {
			if to, ok := replaced[r]; ok {
				ranges[i] = to
			}
		}
		settings.at("pods").set("cidrs", ranges)
	})
	p.say("%s the pod range %s", verb, abridge(changes))
	p.inKops("set %s, inside nonMasqueradeCIDR", s.kopsName("spec.podCIDR", "spec.networking.podCIDR"))
	return p.alone()
}

// lowerMTU tries a tunnel over IPv4, and then the longer header of one over IPv6.
func lowerMTU(s *scope) []*proposal {
	var proposals []*proposal
	for _, over := range cluster.Families() {
		pools := where(s.Nodes, func(pool *cluster.Pool) bool {
			return s.places[pool.Pods.MTU.Pos] && pool.Pods.MTU.V > s.room(pool, over)
		})
		p := s.propose()
		var sizes []int
		p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
			room := s.room(pool, over)
			sizes = append(sizes, room)
			byOption := false
			for _, key := range []string{"mtu", "AWS_VPC_ENI_MTU", "POD_MTU"} {
				if option := pool.Pods.Options[key]; option.IsSet() {
					setOption(settings, key, room)
					byOption = byOption || option.Pos == pool.Pods.MTU.Pos
					p.kopsOption(key, room)
				}
			}
			if !byOption {
				settings.at("pods").set("mtu", room)
				p.kopsMTU(&pool.Pods, room)
			}
		})
		p.say("lower the MTU to %s%s", abridge(slices.Compact(sizes)), s.inPools(pools))
		proposals = append(proposals, p.alone()...)
	}
	return proposals
}

// room is the highest MTU setting that fits on every link of the pool.
func (s *site) room(pool *cluster.Pool, over cluster.Family) int {
	room := math.MaxInt
	for _, name := range pool.Subnets.Values() {
		room = min(room, s.Subnet(name).MTU.V)
	}
	for _, nic := range pool.Interfaces {
		if subnet := s.Subnet(nic.Subnet.V); subnet != nil && pool.NodeIP.V != (cluster.NodeIP{}) {
			room = min(room, subnet.MTU.V)
		}
	}
	if pool.Pods.Tunnels() && !pool.Pods.MTUIsOfLink() {
		room -= pool.Pods.Tunnel.V.Overhead(over)
	}
	return room
}
