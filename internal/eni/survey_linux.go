package eni

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	// readEvery is the least time between two reads that nothing asked for.
	readEvery = time.Minute
	// sweepEvery is how many of those reads pass between two that look for strays.
	sweepEvery = 10
)

// A survey is what has been read of the instance in this run, besides its ENIs.
type survey struct {
	self      *discover.Self
	vpc, zone string
	subnets   []subnet
	// typeLimits is zero if the pool gives its own, and the type is not listed.
	typeLimits limits
	// subnetsFor is the spec for which the subnets were last listed.
	subnetsFor *cluster.Cluster

	// fresh is false at the start, and after a call whose effect is unknown, until the ENIs have been read.
	fresh, swept bool
	nextRead     time.Time
	reads        int
}

func (a *Allocator) read(ctx context.Context) (bool, error) {
	_, errSubnet := a.podSubnet()
	stale := a.subnetsFor != a.Cluster && errSubnet != nil || a.limits().enis == 0 || a.limits().addresses == 0
	if a.fresh && !stale && a.reading.fault == nil {
		if time.Now().Before(a.nextRead) {
			return false, nil
		}
		// The first of them is for a stray that the read at the start was too early to show.
		if a.reads++; a.reads%sweepEvery == 1 && a.Applied && !lately(a.ledger.Unanswered, time.Now()) {
			a.swept = false
			a.putOffReading()
			return false, nil
		}
	}
	// The VPC may have got another range. If the metadata service fails, the last answer will do.
	if a.self == nil || a.fresh {
		if self, err := discover.ReadSelf(ctx); err == nil {
			a.self = self
		} else if a.self == nil {
			return true, err
		}
	}
	if err := a.open(ctx); err != nil {
		return true, err
	}
	if err := a.readENIs(ctx, errSubnet != nil); err != nil {
		return true, err
	}
	if err := a.readLimits(ctx); err != nil {
		return true, err
	}
	a.fresh = true
	a.putOffReading()
	_, err := host.Census(a.leases, a.cooldown()) // for its pruning
	return true, err
}

// putOffReading spreads a fleet's reads out. After a lost answer they come sooner, at doubling intervals.
func (a *Allocator) putOffReading() {
	now := time.Now()
	pause := readEvery + rand.N(readEvery/4)
	if lately(a.ledger.Unanswered, now) {
		pause = min(pause, max(time.Second, now.Sub(a.ledger.Unanswered)))
	}
	a.nextRead = now.Add(pause)
}

func (a *Allocator) open(ctx context.Context) (err error) {
	if a.ledger == nil {
		a.ledger, err = readLedger(filepath.Join(a.Dirs.State, ipam.LedgerFile), a.self.ID)
		if errors.Is(err, ondisk.ErrDamaged) {
			a.Log.Warn("starting the record of ENIs afresh", "error", err)
		} else if err != nil {
			return err
		}
	}
	if a.cloud == nil {
		a.cloud, err = connect(ctx, a.self.ID, a.self.Region, a.Metrics.count)
		return err
	}
	return nil
}

func (a *Allocator) readENIs(ctx context.Context, listSubnets bool) error {
	described, err := a.cloud.enis(ctx, "attachment.instance-id")
	if err != nil {
		return err
	}
	var seen []*nic
	for i, e := range described {
		n := a.cloud.nicOf(&described[i])
		if strings.EqualFold(n.MAC, a.self.Primary.MAC) {
			a.vpc, a.zone, n.Role, n.Own = aws.ToString(e.VpcId), aws.ToString(e.AvailabilityZone), primary, nil
			for _, p := range a.self.Primary.Addresses {
				n.Own = append(n.Own, p.Addr())
			}
		}
		seen = append(seen, n)
	}
	if !slices.ContainsFunc(seen, func(n *nic) bool { return n.Role == primary }) {
		return faultf(unavailable, "EC2 does not list the primary ENI of %s: check that the credentials are for its account", a.self.ID)
	}
	// Another's ENI may be in another VPC.
	listSubnets = listSubnets && a.subnetsFor != a.Cluster || slices.ContainsFunc(seen, func(n *nic) bool {
		return a.subnet(n.Subnet).ranges == nil && (a.subnetsFor == nil || a.ledger.nic(n.ID) == nil)
	})
	if listSubnets {
		if err := a.readSubnets(ctx); err != nil {
			return err
		}
	}
	for _, n := range seen {
		if n.Ranges = a.subnet(n.Subnet).ranges; n.Role == primary {
			n.Ranges = a.self.Primary.Subnets
		} else if n.Ranges == nil {
			n.Role = foreign
		}
	}
	before := a.lost()
	a.ledger.reconcile(seen, a.census.Leased, time.Now())
	if lost := a.lost(); len(lost) > len(before) {
		a.Log.Warn("EC2 no longer lists addresses that pods have; replace those pods", "addresses", lost)
	}
	return nil
}

// lost lists the pods' addresses that somebody else has unassigned.
func (a *Allocator) lost() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(a.census.Leased), func(addr netip.Addr) bool {
		return a.isOpenElsewhere(prefixes.Single(addr)) || !slices.ContainsFunc(a.ledger.ENIs, func(n *nic) bool {
			return slices.ContainsFunc(n.Blocks, func(b *block) bool { return b.State == gone && b.Prefix.Contains(addr) })
		})
	})
}

func (a *Allocator) readSubnets(ctx context.Context) error {
	all, err := a.cloud.subnets(ctx, a.vpc, a.zone)
	if err == nil {
		a.subnets, a.subnetsFor = all, a.Cluster
	}
	return err
}

func (a *Allocator) subnet(id string) subnet {
	if i := slices.IndexFunc(a.subnets, func(s subnet) bool { return s.id == id }); i >= 0 {
		return a.subnets[i]
	}
	return subnet{id: id}
}

func (a *Allocator) readLimits(ctx context.Context) (err error) {
	if enis, addresses, listed := cluster.ENILimitsOf(a.self.Type); listed {
		as := cluster.Pool{InstanceType: cluster.At(a.self.Type, cluster.Pos{}), PrefixDelegation: cluster.At(true, cluster.Pos{})}
		a.typeLimits = limits{enis, addresses, !as.HasPrefixes()}
	} else if l := a.limits(); l.enis == 0 || l.addresses == 0 {
		a.typeLimits, err = a.cloud.limits(ctx, a.self.Type)
		// The policy for a pool of a listed type lacks this call, and a group may yet launch other types.
		if given := a.Pool.ENIs; codeOf(err) == "UnauthorizedOperation" && given.Count.Known() && given.Addresses.Known() {
			a.Log.Warn("going by the pool's ENI limits, as this instance's type is not listed and ec2:DescribeInstanceTypes is denied", "type", a.self.Type)
			a.typeLimits, err = limits{enis: given.Count.V, addresses: given.Addresses.V}, nil
		}
	}
	return err
}

// limits are those of the type that the instance really is, or less if the pool says so.
func (a *Allocator) limits() limits {
	l := a.typeLimits
	for limit, given := range map[*int]cluster.Value[int]{&l.enis: a.Pool.ENIs.Count, &l.addresses: a.Pool.ENIs.Addresses} {
		if given.Origin == cluster.Written && given.Known() && (*limit == 0 || given.V < *limit) {
			*limit = given.V
		}
	}
	return l
}

// sweep finds the ENIs that an agent of this instance created and that the ledger lacks, and has them deleted.
func (a *Allocator) sweep(ctx context.Context) (bool, error) {
	if a.swept || a.ledger.Order != nil {
		return false, nil
	}
	described, err := a.cloud.enis(ctx, "tag:"+InstanceTag)
	if err != nil {
		return true, err
	}
	for i, e := range described {
		if n := a.cloud.nicOf(&described[i]); n.Role == created && e.Status == types.NetworkInterfaceStatusAvailable && a.ledger.nic(n.ID) == nil {
			n.Attachment, n.Device = "", noDevice
			n.retire(time.Now())
			a.ledger.ENIs = append(a.ledger.ENIs, n)
		}
	}
	a.swept = true
	return true, nil
}

// podSubnet is where new ENIs go. The spec knows a subnet by its range, or has its ID for a name.
func (a *Allocator) podSubnet() (subnet, error) {
	if a.ledger == nil || a.ledger.primary() == nil {
		return subnet{}, faultf(unavailable, "EC2 has not yet described this instance")
	}
	home := a.ledger.primary()
	if len(a.Pool.PodSubnets.Items) == 0 {
		return subnet{id: home.Subnet, ranges: home.Ranges}, nil
	}
	is := func(written *cluster.Subnet, actual subnet) bool {
		return written.Name.V == actual.id || slices.ContainsFunc(written.CIDRs.Items, func(p cluster.Value[netip.Prefix]) bool {
			return p.Origin != cluster.Assumed && slices.Contains(actual.ranges, p.V)
		})
	}
	// The one that the checker takes for this node comes first.
	var candidates []*cluster.Subnet
	for _, name := range a.Pool.Subnets.Values() {
		if s := a.Cluster.Subnet(name); is(s, subnet{id: home.Subnet, ranges: home.Ranges}) {
			candidates = append(candidates, a.Cluster.PodSubnet(a.Pool, s))
		}
	}
	for _, name := range a.Pool.PodSubnets.Values() {
		candidates = append(candidates, a.Cluster.Subnet(name))
	}
	for _, written := range candidates {
		if i := slices.IndexFunc(a.subnets, func(s subnet) bool { return written != nil && is(written, s) }); i >= 0 {
			return a.subnets[i], nil
		}
	}
	return subnet{}, faultf(misconfigured, "no subnet of %s in %s has the cidrs of one of podSubnets %v: add this zone's to the spec",
		a.vpc, a.zone, a.Pool.PodSubnets.Values())
}

// families are the pods'. Where the spec leaves them open they are those that
// pods or the ENIs have already, or else the subnet's first.
func (a *Allocator) families() []cluster.Family {
	if given := a.Pool.Pods.Families; given.Origin != cluster.Default || len(a.Cluster.Services.CIDRs.Items) > 0 {
		return given.Values()
	}
	found := slices.DeleteFunc(cluster.Families(), func(f cluster.Family) bool { return a.stock(f).total() == 0 })
	if len(found) > 0 {
		return found
	}
	s, err := a.podSubnet()
	if err != nil {
		s.ranges = a.self.Primary.Subnets
	}
	if cluster.IPv4.Range(s.ranges).IsValid() {
		return []cluster.Family{cluster.IPv4}
	}
	return []cluster.Family{cluster.IPv6}
}

// link finds the ENI's by its MAC, since names and their order are the system's to choose.
func (a *Allocator) link(n *nic) *discover.Link {
	if i := slices.IndexFunc(a.links, func(l discover.Link) bool { return strings.EqualFold(l.MAC, n.MAC) }); i >= 0 {
		return &a.links[i]
	}
	return nil
}

// roleOf adds what the node knows: an ENI is another's if the pool names its link, or its link is not here.
func (a *Allocator) roleOf(n *nic) role {
	if n.Role != borrowed {
		return n.Role
	}
	link := a.link(n)
	if link == nil || slices.ContainsFunc(a.Pool.Interfaces, func(i cluster.Interface) bool { return i.Name.V == link.Name }) {
		return foreign
	}
	return borrowed
}

// hostsPods reports whether the ENI's addresses are for pods.
func (a *Allocator) hostsPods(n *nic) bool {
	if n.Role == primary {
		return len(a.Pool.PodSubnets.Items) == 0
	}
	return a.roleOf(n) != foreign && n.Attachment != "" && !n.Retiring && a.link(n) != nil
}

// isOpen reports whether a new pod may get an address of the block.
func (a *Allocator) isOpen(n *nic, b *block) bool { return b.State == held && a.hostsPods(n) }

// instance is the node as it is to be planned. A closed block stays for as long as a pod has an address in it.
func (a *Allocator) instance() *discover.Instance {
	in := &discover.Instance{VPC: a.self.VPC, ENIs: []discover.ENI{a.self.Primary}, PodFamilies: a.families()}
	// Until EC2 has said more, the primary ENI is the only one known not to be another's.
	if a.ledger.primary() == nil {
		return in
	}
	for _, n := range a.ledger.ENIs {
		var forPods []netip.Prefix
		for _, b := range n.Blocks {
			if a.isOpen(n, b) || b.holdsAny(a.census.Leased) && !a.isOpenElsewhere(b.Prefix) {
				forPods = append(forPods, b.Prefix)
			}
		}
		if n.Role == primary {
			in.ENIs[0].PodAddresses = forPods
		} else if len(forPods) > 0 && a.link(n) != nil {
			e := discover.ENI{ENI: plan.ENI{Device: n.Device, Subnets: n.Ranges, PodAddresses: forPods}, MAC: n.MAC}
			for _, r := range n.Ranges {
				if own := cluster.FamilyOf(r.Addr()).Addr(n.Own); own.IsValid() {
					e.Addresses = append(e.Addresses, netip.PrefixFrom(own, r.Bits()))
				}
			}
			in.ENIs = append(in.ENIs, e)
		}
	}
	return in
}
