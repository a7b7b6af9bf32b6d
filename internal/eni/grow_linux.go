package eni

import (
	"context"
	"crypto/rand"
	"net/netip"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	// burstWindow is how long a pod's arrival counts as a sign of more to come.
	burstWindow = 10 * time.Second
	// linkLimit is how long an attached ENI's link may take to appear.
	linkLimit = 30 * time.Second
	// noDevice is the device number of an ENI that has not been given one.
	noDevice = 1 << 16
	// prefixSize is the addresses in a /28.
	prefixSize = 16
)

// A demand is how fast pods have been coming.
type demand struct {
	// known is nil before the first census, whose pods did not just arrive.
	known    map[netip.Addr]bool
	arrivals []arrival
}

type arrival struct {
	family cluster.Family
	at     time.Time
}

func (d *demand) notice(leased []netip.Addr, now time.Time) {
	d.arrivals = slices.DeleteFunc(d.arrivals, func(a arrival) bool { return now.Sub(a.at) > burstWindow })
	known := make(map[netip.Addr]bool, len(leased))
	for _, a := range leased {
		if known[a] = true; d.known != nil && !d.known[a] {
			d.arrivals = append(d.arrivals, arrival{cluster.FamilyOf(a), now})
		}
	}
	d.known = known
}

func (d *demand) recent(f cluster.Family) (count int) {
	for _, a := range d.arrivals {
		if a.family == f {
			count++
		}
	}
	return count
}

// A stock counts the open addresses of one family.
type stock struct{ used, cooling, free int }

func (s stock) total() int { return s.used + s.cooling + s.free }

func (a *Allocator) stock(f cluster.Family) (s stock) {
	for _, n := range a.ledger.ENIs {
		for _, b := range n.Blocks {
			if b.family() == f && a.isOpen(n, b) {
				used, cooling := b.count(a.census.Leased)+b.count(a.guests.taken), b.count(a.census.Cooling)
				s = stock{s.used + used, s.cooling + cooling, s.free + size(b.Prefix) - used - cooling}
			}
		}
	}
	return s
}

func (b *block) count(addresses []netip.Addr) (n int) {
	for _, a := range addresses {
		if b.Prefix.Contains(a) {
			n++
		}
	}
	return n
}

// deficit is how many addresses the family lacks. Below zero, it has so many to spare.
func (a *Allocator) deficit(f cluster.Family) int {
	s, want := a.stock(f), &a.Pool.Allocation
	return max(want.Warm.V+a.census.Waiting-s.free, want.Minimum.V-s.total())
}

func (a *Allocator) lacking() []cluster.Family {
	return slices.DeleteFunc(a.families(), func(f cluster.Family) bool { return a.deficit(f) <= 0 })
}

// slots is how many more addresses or prefixes EC2 would let the ENI have.
func (a *Allocator) slots(n *nic, f cluster.Family) int {
	slots := a.limits().addresses - 1
	for _, b := range n.Blocks {
		if b.family() == f && b.State != gone {
			slots--
		}
	}
	return slots
}

// takes reports whether the ENI is one to which addresses of the family go, once it is ready.
func (a *Allocator) takes(n *nic, f cluster.Family) bool {
	s, err := a.podSubnet()
	ours := n.Role == created && !n.Retiring || n.Role == primary && a.hostsPods(n)
	return err == nil && ours && n.Subnet == s.id && f.Range(n.Ranges).IsValid() && a.slots(n, f) > 0
}

// isReady keeps pods off an ENI that would outlive the instance.
func (a *Allocator) isReady(n *nic) bool { return a.hostsPods(n) && (n.Marked || n.Role == primary) }

// grow asks for addresses on the first ENI with room. In a burst it asks for more than is lacking, to save calls.
func (a *Allocator) grow(ctx context.Context) (bool, error) {
	for _, f := range a.lacking() {
		n := a.ledger.first(func(n *nic) bool { return a.takes(n, f) && a.isReady(n) })
		if n == nil {
			continue
		}
		whole := a.Pool.PrefixDelegation.V && !a.limits().xen
		count := a.deficit(f) + min(a.recent(f), 2*a.Pool.Allocation.Warm.V)
		if whole {
			count = cluster.Pick(f, (count+prefixSize-1)/prefixSize, 1)
		}
		return true, a.assign(ctx, n, f, whole, min(count, a.slots(n, f)))
	}
	return false, nil
}

func (a *Allocator) assign(ctx context.Context, n *nic, f cluster.Family, whole bool, count int) error {
	var got []netip.Prefix
	err := a.ask(func() (err error) {
		if got, err = a.cloud.assign(ctx, n, f, whole, count); err == nil && len(got) == 0 {
			return faultf(unavailable, "EC2 did not say which addresses it assigned to %s", n.ID)
		}
		return err
	})
	if err == nil {
		// The answer may list what the ENI had already, which is as true.
		for _, p := range got {
			if old := n.block(p); !p.Contains(f.Addr(n.Own)) && (old == nil || old.State != held) {
				n.add(&block{Prefix: p, State: held, Changed: time.Now()})
			}
		}
		a.Log.Info("assigned addresses", "eni", n.ID, "addresses", prefixes.Join(got))
		return nil
	}
	switch why := faultOf(err).cause; {
	case why != subnetExhausted && why != subnetFragmented:
		return a.doubt(err)
	case count > 1: // EC2 grants all or none
		return a.assign(ctx, n, f, whole, count/2)
	case why == subnetFragmented && f == cluster.IPv4:
		// With fewer free addresses than a prefix has, their order is not the trouble.
		if a.readSubnets(ctx) == nil && a.subnet(n.Subnet).free < prefixSize {
			return exhausted(a.subnet(n.Subnet).String())
		}
	}
	return err
}

// ask makes a call that has no token, and leaves a note in the ledger unless it is answered.
func (a *Allocator) ask(call func() error) error {
	before := a.ledger.Unanswered
	a.ledger.Unanswered = time.Now()
	err := a.save()
	if err == nil {
		err = call()
	}
	if err == nil || faultOf(err).cause != unavailable {
		a.ledger.Unanswered = before
	}
	return err
}

// doubt has the ENIs read before the next change, if the failed call may have had an effect or shows the ledger wrong.
func (a *Allocator) doubt(err error) error {
	if why := faultOf(err).cause; why == unavailable || why == otherError || why == instanceFull {
		a.fresh = false
	}
	return err
}

// groups are the security groups for the ENIs that the allocator creates, in order.
func (a *Allocator) groups() []string {
	if given := a.Pool.Allocation.SecurityGroups.Values(); len(given) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(given)))
	}
	return a.ledger.primary().Groups
}

// build takes the next step towards a ready ENI: it finishes one that was begun, or begins one if addresses have no room.
func (a *Allocator) build(ctx context.Context) (bool, error) {
	if a.ledger.Order != nil {
		return true, a.create(ctx)
	}
	ours := slices.DeleteFunc(slices.Clone(a.ledger.ENIs), func(n *nic) bool { return n.Role != created || n.Retiring })
	for _, n := range ours {
		switch {
		case n.Attachment == "":
			return true, a.attach(ctx, n)
		case !n.Marked:
			if err := a.cloud.mark(ctx, n); err != nil {
				return true, a.doubt(err)
			}
			n.Marked, n.Changed = true, time.Now()
			return true, nil
		case a.link(n) == nil && time.Since(n.Changed) < linkLimit:
			a.busy = true
		}
	}
	if begun, err := a.begin(ctx); begun || err != nil {
		return true, err
	}
	for _, n := range ours {
		if groups := a.groups(); len(groups) > 0 && !slices.Equal(n.Groups, groups) {
			if err := a.cloud.setGroups(ctx, n, groups); err != nil {
				return true, a.doubt(err)
			}
			n.Groups, n.Changed = groups, time.Now()
			a.Log.Info("changed an ENI's security groups", "eni", n.ID, "groups", groups)
			return true, nil
		}
	}
	return false, nil
}

// cramped returns a family that lacks addresses and has no ENI to put them on, if there is one.
func (a *Allocator) cramped() (cluster.Family, bool) {
	for _, f := range a.lacking() {
		if a.ledger.first(func(n *nic) bool { return a.takes(n, f) }) == nil {
			return f, true
		}
	}
	return "", false
}

// isFull counts others' ENIs too, and those on their way in or out.
func (a *Allocator) isFull() bool {
	count := 0
	for _, n := range a.ledger.ENIs {
		if n.Card == 0 && !n.Deleted && (n.Attachment != "" || n.Role == created) {
			count++
		}
	}
	return count >= a.limits().enis || a.limits().addresses < 2
}

func (a *Allocator) begin(ctx context.Context) (bool, error) {
	f, cramped := a.cramped()
	if !cramped {
		return false, nil
	}
	s, err := a.podSubnet()
	switch {
	case err != nil:
		return false, err
	case !f.Range(s.ranges).IsValid():
		return false, faultf(misconfigured, "pods need %s addresses, and %s has none: give it a range, or set pods.families", f.Title(), s)
	case a.isFull():
		return false, nil
	}
	wantsIPv6 := slices.Contains(a.families(), cluster.IPv6) && cluster.IPv6.Range(s.ranges).IsValid()
	a.ledger.Order = &order{Token: rand.Text(), Subnet: s.id, Groups: a.groups(), IPv6: wantsIPv6}
	return true, a.create(ctx)
}

// create sends the order, for the first time or again. Its token makes that one ENI either way.
func (a *Allocator) create(ctx context.Context) error {
	if err := a.save(); err != nil {
		return err
	}
	in := a.subnet(a.ledger.Order.Subnet)
	n, err := a.cloud.create(ctx, a.ledger.Order, in)
	if err != nil {
		// Should an earlier attempt have got through, a sweep finds its ENI.
		if why := faultOf(err).cause; why != throttled && why != unavailable && why != noCredentials {
			a.ledger.Order = nil
		}
		return err
	}
	if a.ledger.Order = nil; a.ledger.nic(n.ID) == nil {
		n.Role, n.Ranges, n.Device, n.Blocks, n.Changed = created, in.ranges, noDevice, nil, time.Now()
		a.ledger.ENIs = append(a.ledger.ENIs, n)
	}
	a.Log.Info("created an ENI", "eni", n.ID, "subnet", n.Subnet)
	return nil
}

func (a *Allocator) attach(ctx context.Context, n *nic) error {
	device := 1
	for a.ledger.first(func(o *nic) bool { return o != n && !o.Deleted && o.Card == 0 && o.Device == device }) != nil {
		device++
	}
	n.Device = device
	a.ledger.sort()
	err := a.ask(func() (err error) {
		n.Attachment, err = a.cloud.attach(ctx, n)
		return err
	})
	switch {
	case err == nil:
		n.Changed = time.Now()
		a.Log.Info("attached an ENI", "eni", n.ID, "device", device)
		return nil
	case faultOf(err).cause == permissionDenied, faultOf(err).cause == instanceFull, faultOf(err).cause == otherError && !lately(n.Changed, time.Now()):
		// An ENI that is kept unattached would outlive the instance.
		n.retire(time.Now())
	}
	return a.doubt(err)
}

// shortage says why the pool lacks addresses and is not getting them, or is nil.
func (a *Allocator) shortage() *fault {
	if a.saveFault != nil {
		return faultOf(a.saveFault)
	}
	if !a.fresh && a.reading.fault != nil {
		return a.reading.fault
	}
	if a.ledger == nil || a.ledger.primary() == nil || len(a.lacking()) == 0 {
		return nil
	}
	if a.growing.fault != nil {
		return a.growing.fault
	}
	if slices.ContainsFunc(a.lacking(), func(f cluster.Family) bool {
		return a.ledger.first(func(n *nic) bool { return a.takes(n, f) && a.isReady(n) }) != nil
	}) {
		return nil
	}
	if a.building.fault != nil {
		return a.building.fault
	}
	if n := a.ledger.first(func(n *nic) bool {
		return n.Role == created && n.Attachment != "" && !n.Retiring && a.link(n) == nil && time.Since(n.Changed) >= linkLimit
	}); n != nil {
		return faultf(linkMissing, "%s is attached, and no link has its MAC %s: see the kernel's log", n.ID, n.MAC)
	}
	if _, cramped := a.cramped(); !cramped || !a.fresh || !a.isFull() {
		return nil
	}
	// What is on its way out takes up room until it is gone.
	if a.isTidying() {
		return a.tidying.fault
	}
	l := a.limits()
	return faultf(instanceFull, "this %s takes %d ENIs of %d addresses, and has no room for more: lower maxPods, or use prefixDelegation or a larger type",
		a.self.Type, l.enis, l.addresses)
}
