//go:build linux

package host

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Call is one to a stand-in for a reference plugin. Each of them amends the
// attachment's one lease and its network's one plan. If it fails, both are as they were.
type Call struct {
	ipam.Attachment
	// Name is the workload's, for messages.
	Name string
	// Netns opens the pod's namespace, if it is needed.
	Netns func() (*rtnl.Namespace, error)
	// Repair takes over an attachment that the reference plugins made.
	Repair bool
}

// An amender is one [Call], under the node's lock.
type amender struct {
	attacher
	dropIn plan.DropIn
	// vouched means that our bridge has just looked at the namespace and the rules, earlier in the list.
	vouched bool
}

func (a *amender) close() {
	if a.req.Netns != nil {
		a.req.Netns.Close()
	}
	a.node.close()
}

// isPlugged reports whether our bridge gave the lease its interface.
func isPlugged(lease *ipam.Lease) bool {
	return lease != nil && lease.DropIn != nil && lease.DropIn.Port != ""
}

func begin(dirs Dirs, call Call, chained bool) (*amender, error) {
	n, err := open(dirs)
	if err != nil {
		return nil, err
	}
	req := Request{Attachment: call.Attachment, Name: call.Name, Repair: call.Repair}
	a := &amender{attacher: attacher{node: n, req: req, before: n.checkpoint()}}
	if a.old, err = n.leases.Get(call.Key()); a.old != nil && a.old.Lost {
		a.old = nil // the call tells all that it held
	}
	if a.vouched = chained && !call.Repair && isPlugged(a.old); err == nil && !a.vouched {
		a.req.Netns, err = call.Netns()
	}
	if err != nil {
		n.close()
		return nil, err
	}
	network := plan.DropInName(call.Config)
	if p := n.planOf(network); p != nil {
		a.dropIn = *p.Network.DropIn
	}
	if a.vouched {
		a.lease = new(*a.old)
		return a, nil
	}
	a.lease = a.newLease()
	a.lease.Pod = datapath.Pod{Veth: call.Key(), Network: network, Link: cluster.Bridge, DropIn: &datapath.DropInPod{}}
	if a.old != nil {
		a.lease.Name, a.lease.Pod, a.lease.Reserved = cmp.Or(call.Name, a.old.Name), a.old.Pod, a.old.Reserved
		if a.old.DropIn != nil {
			a.lease.DropIn = new(*a.old.DropIn)
		}
	}
	return a, nil
}

// setAddresses gives the lease the addresses, once no other holds them, and the network their subnets.
func (a *amender) setAddresses(addresses []netip.Prefix) error {
	a.lease.Addresses, a.lease.DropIn.Prefixes = nil, addresses
	var subnets []netip.Prefix
	for _, p := range addresses {
		if err := a.claimAddress(p.Addr()); err != nil {
			return err
		}
		a.lease.Addresses, subnets = append(a.lease.Addresses, p.Addr()), append(subnets, p.Masked())
	}
	if !slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return !slices.Contains(a.dropIn.Subnets, p) }) {
		return nil
	}
	for _, other := range a.plans() {
		// Two links cannot both lead to one subnet. Routed pods each have a route of their own.
		shared, overlaps := overlap(&plan.Network{Stacks: []plan.Stack{{Ranges: subnets}}}, &other.Network)
		if overlaps && other.Network.Link == cluster.Bridge {
			return &OverlapError{Network: a.req.Config, Other: other.Network.Name, Range: shared}
		}
	}
	pods, err := a.livePods(a.lease.Network)
	for _, pod := range pods {
		for _, p := range pod.DropIn.Prefixes {
			subnets = append(subnets, p.Masked())
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	a.dropIn.Subnets = slices.Compact(subnets)
	return err
}

func (a *amender) claimAddress(addr netip.Addr) error {
	holder, err := a.leases.AddressHolder(addr)
	if err != nil {
		return err
	}
	if free, err := a.yields(holder); free || err != nil {
		return err
	}
	if holder.HostLink() == "" && holder.Config == a.req.Config {
		return a.reclaim(holder) // we cannot see its interface, and its own IPAM has given the address away
	}
	return fmt.Errorf("address %s is %w by %s: stop that, or give the networks different ranges", addr, ErrTaken, holder.Holder())
}

// commit stores the lease and the plan, and makes the kernel match, with wire for the plugin's own part.
func (a *amender) commit(restore bool, wire func() error) error {
	if a.lease.DropIn != nil {
		want := plan.ForDropIn(a.req.Config, a.dropIn)
		all := slices.Clone(a.record.Standalone)
		if i := slices.Index(all, a.planOf(want.Network.Name)); i < 0 {
			all = append(all, want)
			a.record.Standalone = all
		} else if same, _ := samePlan(all[i], want); !same {
			all[i], a.record.Standalone = want, all
		}
	}
	if err := a.carryOut(restore, wire); err != nil {
		return errors.Join(err, a.undo())
	}
	return nil
}

func (a *amender) carryOut(restore bool, wire func() error) error {
	inStep := a.vouched && slices.Equal(a.plans(), a.before.plans)
	var err error
	if !inStep {
		inStep, err = a.inStep()
	}
	if err == nil && (!inStep || restore) {
		err = a.restore()
	}
	if err != nil {
		return err
	}
	a.leased = true
	if a.old != nil {
		if err := a.kernel.Expel(&a.old.Pod, &a.lease.Pod); err != nil {
			return err
		}
	}
	if err := a.leases.Put(a.lease); err != nil {
		return fmt.Errorf("store the lease: %w", err)
	}
	if err := wire(); err != nil {
		return err
	}
	if err = a.kernel.Admit(&a.lease.Pod); err != nil {
		err = a.restore() // a set may hold a stray element
	}
	return err
}

func (a *amender) undo() error {
	var errs []error
	switch {
	case !a.leased:
	case a.old != nil:
		errs = append(errs, a.kernel.Expel(&a.lease.Pod, &a.old.Pod), a.leases.Put(a.old), a.kernel.Admit(&a.old.Pod))
	case a.req.Repair: // the interface and its addresses were there before us
		errs = append(errs, a.release(a.lease))
	default:
		errs = append(errs, a.reclaim(a.lease))
	}
	if a.applied && !slices.Equal(a.plans(), a.before.plans) {
		errs = append(errs, a.revert(a.before, a.req.Key()))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("undo the attachment: %w", err)
	}
	return nil
}

// adopt gives the lease the addresses that an earlier plugin reported, unless our own bridge gave it some.
func (a *amender) adopt(addresses []netip.Prefix) error {
	if a.lease.HostLink() != "" {
		return nil
	}
	return a.setAddresses(addresses)
}

// MapPorts makes these the pod's ports, whichever plugin made its interface.
func MapPorts(dirs Dirs, call Call, addresses []netip.Prefix, ports []datapath.Port, replies plan.Replies) error {
	if len(ports) == 0 && !HasLease(dirs, call.Attachment) {
		return nil
	}
	a, err := begin(dirs, call, true)
	if err != nil {
		return err
	}
	defer a.close()
	if err := a.adopt(addresses); err != nil {
		return err
	}
	if a.lease.DropIn == nil && len(ports) == 0 {
		return nil // any that it has are those of plumbline-cni, earlier in the list
	}
	a.network = &plan.Network{Name: call.Config, DropIn: &a.dropIn}
	for _, f := range cluster.Families() {
		if f.Addr(a.lease.Addresses).IsValid() && (a.lease.DropIn != nil || len(f.Ranges(addresses)) > 0) {
			a.network.Stacks = append(a.network.Stacks, plan.Stack{Family: f})
		}
	}
	// The reference plugin passes over a port whose family the pod lacks.
	a.req.Ports = slices.DeleteFunc(slices.Clone(ports), func(p datapath.Port) bool {
		return p.Host.Addr().IsValid() && a.network.Stack(cluster.FamilyOf(p.Host.Addr())) == nil
	})
	if a.lease.Ports, err = a.claimPorts(); err != nil {
		return err
	}
	if len(ports) > 0 {
		a.dropIn.Replies = replies
	}
	err = a.commit(false, func() error {
		if pod := cluster.IPv4.Addr(a.lease.Addresses); pod.IsValid() && len(ports) > 0 && replies != plan.RepliesNone {
			return a.kernel.OpenLoopback(pod)
		}
		return nil
	})
	if err != nil {
		return err
	}
	a.unlock()
	return a.kernel.ForgetFlowsTo(a.portsBeforeAndAfter())
}

// OpenFirewall lets the pod's traffic through the host's firewall. It reports what is out of its reach.
func OpenFirewall(dirs Dirs, call Call, addresses []netip.Prefix, firewall plan.Firewall, bridge string) (reports []string, err error) {
	if p := alreadyOpen(dirs, call, firewall); p != nil {
		return datapath.Unreachable(p), nil
	}
	a, err := begin(dirs, call, true)
	if err != nil {
		return nil, err
	}
	defer a.close()
	if err := a.adopt(addresses); err != nil {
		return nil, err
	}
	a.dropIn.Firewall = &firewall
	if firewall.Ingress != plan.IngressOpen {
		a.dropIn.Bridge = cmp.Or(a.dropIn.Bridge, bridge)
	}
	if err := a.commit(false, func() error { return nil }); err != nil {
		return nil, err
	}
	a.unlock()
	return datapath.Unreachable(plan.ForDropIn(call.Config, a.dropIn)), nil
}

// alreadyOpen returns the network's plan if our bridge has just applied it with this firewall, as
// for all pods but the first. Both files are replaced at one stroke, so it needs no lock.
func alreadyOpen(dirs Dirs, call Call, firewall plan.Firewall) *plan.Node {
	var n node
	n.findLeases(dirs)
	// What cannot be read here is reported on the longer way.
	lease, _ := n.leases.Get(call.Key())
	if call.Repair || !isPlugged(lease) || n.record.read(n.leases.Dir, lease.Boot) != nil || n.record.Applied == "" {
		return nil
	}
	if p := n.planOf(lease.Network); p != nil && p.Network.DropIn.Firewall != nil && *p.Network.DropIn.Firewall == firewall {
		return p
	}
	return nil
}

// IsDropInBridge reports whether the drop-in has put pods on the link in this boot. It takes no lock.
func IsDropInBridge(dirs Dirs, link string) bool {
	var n node
	n.findLeases(dirs)
	here, err := currentEpoch()
	if err != nil || n.record.read(n.leases.Dir, here.boot) != nil {
		return false
	}
	return slices.ContainsFunc(n.record.Standalone, func(p *plan.Node) bool { return p.Network.DropIn != nil && p.Network.DropIn.Bridge == link })
}

// HasFirewalld reports whether firewalld keeps rules on this node.
func HasFirewalld() (bool, error) {
	kernel, err := datapath.Open()
	if err != nil {
		return false, err
	}
	defer kernel.Close()
	return kernel.HasFirewalld()
}
