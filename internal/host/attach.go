//go:build linux

package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// ErrNotReady means that the node has no plan, or that it cannot be applied just now.
var ErrNotReady = errors.New("the node's network is not ready")

// A Request asks for a pod to be attached.
type Request struct {
	ipam.Attachment
	Network Network
	// Name is the workload's, for messages.
	Name string
	// Workload is the pod whose NetworkPolicies apply.
	Workload ipam.Workload
	Netns    *rtnl.Namespace
	// Addresses, at most one per family, are to be the pod's. Others are chosen.
	Addresses []netip.Addr
	// MAC, if not nil, is to be the interface's.
	MAC net.HardwareAddr
	// DefaultRoute is the network's choice, if it made one.
	DefaultRoute *bool
	// Ports with no host address are mapped in each of the pod's families.
	Ports []datapath.Port
	// Hairpin is the pod's own choice, if it made one.
	Hairpin *bool
	// Repair checks the whole node, and keeps an attachment's network, addresses and ports as they are.
	Repair bool
}

// attachNow is one attempt of [Attach].
func attachNow(dirs Dirs, req Request) (*datapath.Wiring, error) {
	n, err := open(dirs)
	if err != nil {
		return nil, err
	}
	defer n.close()
	a := attacher{node: n, req: req, before: n.checkpoint()}
	if err := a.prepare(); err != nil {
		return nil, err
	}
	wiring, err := a.commit()
	if err != nil {
		return nil, errors.Join(err, a.rollBack())
	}
	n.sweepSome(req.Key())
	n.unlock()
	// Only now that the rules are in: a steady sender would have made its stale entry again.
	if err := n.kernel.ForgetFlowsTo(a.portsBeforeAndAfter()); err != nil {
		return nil, errors.Join(err, a.rollBackLate())
	}
	// Policy lets open connections by, and those of an address's last pod are not this one's.
	if a.network.Policy {
		if err := n.kernel.ForgetAllFlowsOf(a.newAddresses()); err != nil {
			return nil, errors.Join(err, a.rollBackLate())
		}
	}
	// A runtime may destroy a pod whose CHECK fails, and one that runs has its policy or is closed.
	if !req.Repair || a.old == nil {
		if err := n.awaitPolicy(a.network, req.Key()); err != nil {
			return nil, errors.Join(err, a.rollBackLate())
		}
	}
	return wiring, nil
}

// An attacher is one run of [Attach].
type attacher struct {
	*node
	req    Request
	before checkpoint

	network    *plan.Network
	old, lease *ipam.Lease
	// applied and leased tell how far commit came.
	applied, leased bool
}

func (a *attacher) newLease() *ipam.Lease {
	return &ipam.Lease{
		Attachment: a.req.Attachment, Name: a.req.Name, Workload: a.req.Workload, Boot: a.here.boot,
		Netns: a.req.Netns.Path, NetnsInode: a.req.Netns.Inode, MountInode: a.here.mountInode,
	}
}

func (a *attacher) portsBeforeAndAfter() []datapath.Port {
	if a.old == nil {
		return a.lease.Ports
	}
	return slices.Concat(a.lease.Ports, a.old.Ports)
}

func (a *attacher) newAddresses() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(a.lease.Addresses), func(addr netip.Addr) bool {
		return a.old != nil && slices.Contains(a.old.Addresses, addr)
	})
}

// prepare settles the new lease. It changes nothing, except to reclaim dead leases in the way.
func (a *attacher) prepare() (err error) {
	key := a.req.Key()
	if err := a.kernel.CanWire(key, a.req.Netns, a.req.Interface); err != nil {
		return err
	}
	if a.old, err = a.leases.Get(key); err != nil {
		return err
	}
	a.lease = a.newLease()
	if a.old != nil {
		a.lease.Name, a.lease.Workload = cmp.Or(a.lease.Name, a.old.Name), cmp.Or(a.lease.Workload, a.old.Workload)
		if p := a.planOf(a.old.Network); a.req.Repair && p != nil {
			a.network, a.lease.Pod = &p.Network, a.old.Pod
			if !a.network.JobHairpin {
				a.lease.Hairpin = nil
			}
			return nil
		}
	}
	if a.network, err = a.resolve(a.req.Network); err != nil {
		return err
	}
	a.lease.Pod = datapath.Pod{Veth: key, Network: a.network.Name, Link: a.network.Link}
	if a.lease.Hairpin, err = ownHairpin(a.req.Hairpin, a.network.Hairpin, a.network.JobHairpin); err != nil && !a.req.Repair {
		return err
	}
	if a.lease.Ports, err = a.claimPorts(); err != nil {
		return err
	}
	if a.lease.Role, err = a.role(); err != nil {
		return err
	}
	if a.lease.MAC, err = a.claimMAC(); err != nil {
		return err
	}
	a.lease.Addresses, err = a.claimAddresses()
	return err
}

// role keeps that of an earlier ADD, since interfaces that came afterwards do not make this one a further one.
func (a *attacher) role() (datapath.Role, error) {
	if a.old != nil && a.old.NetnsInode == a.lease.NetnsInode && a.req.DefaultRoute == nil {
		return a.old.Role, nil
	}
	return datapath.RoleOf(a.network, a.req.Netns, a.req.Interface, a.req.DefaultRoute)
}

// ownHairpin returns the pod's choice, if it may make one. It may always ask for what it would get anyway.
func ownHairpin(asked *bool, usual, allowed bool) (*bool, error) {
	switch {
	case allowed:
		return asked, nil
	case asked == nil || *asked == usual:
		return nil, nil
	}
	return nil, fmt.Errorf("%w: the job asks for hairpin %t, and this node lets no job choose: set pods.jobHairpin in its spec, or remove the argument",
		ErrUnfit, *asked)
}

func (a *attacher) commit() (*datapath.Wiring, error) {
	inStep, err := a.inStep()
	if err != nil {
		return nil, err
	}
	if !inStep || a.req.Repair || a.old != nil && a.old.Lost {
		if err := a.restore(); err != nil {
			return nil, err
		}
	}
	a.leased = true
	if a.old != nil {
		err = a.vacate(a.old, a.lease)
	} else if !a.req.Repair {
		err = a.kernel.Unwire(a.lease.Veth) // a DEL that was killed leaves it, with addresses that may be another's by now
	}
	if err != nil {
		return nil, err
	}
	// The lease comes before the kernel, so that whatever a crash leaves has an owner.
	if err := a.leases.Put(a.lease); err != nil {
		return nil, fmt.Errorf("store the lease: %w", err)
	}
	wiring, err := a.connect(a.network, a.lease, a.req.Netns)
	if err != nil && !a.applied {
		// The cheap check sees only rules: a bridge may be gone, or a set hold a stray element.
		if err = a.restore(); err == nil {
			wiring, err = a.connect(a.network, a.lease, a.req.Netns)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, address := range wiring.Addresses {
		addr := address.Prefix.Addr()
		if !slices.Contains(a.req.Addresses, addr) && (a.old == nil || !slices.Contains(a.old.Addresses, addr)) {
			if err := a.leases.Advance(a.network.Name, address.Stack, addr); err != nil {
				return nil, fmt.Errorf("store the lease: %w", err)
			}
		}
	}
	return wiring, nil
}

func (a *attacher) restore() error {
	a.applied = true
	if _, err := a.apply(a.req.Key()); err != nil {
		return fmt.Errorf("%w: %w", ErrNotReady, err)
	}
	return nil
}

// vacate removes from the kernel what one lease of an attachment has and the next has not.
func (n *node) vacate(from, to *ipam.Lease) error {
	rewire := from.Link != to.Link || from.MAC != to.MAC || from.Role != to.Role || !slices.Equal(from.Addresses, to.Addresses)
	if from.Lost || to.Lost {
		rewire = slices.ContainsFunc(from.Addresses, func(a netip.Addr) bool { return !slices.Contains(to.Addresses, a) })
	}
	if rewire {
		if err := n.kernel.Unwire(from.Veth); err != nil {
			return err
		}
	}
	return n.kernel.Expel(&from.Pod, &to.Pod)
}

func (n *node) connect(network *plan.Network, lease *ipam.Lease, ns *rtnl.Namespace) (*datapath.Wiring, error) {
	wiring, err := n.kernel.Wire(network, &lease.Pod, ns, lease.Interface)
	if err != nil {
		return nil, err
	}
	return wiring, n.kernel.Admit(&lease.Pod)
}

func (a *attacher) rollBack() error {
	var errs []error
	if a.leased && a.old == nil {
		errs = append(errs, a.reclaim(a.lease))
	} else if a.leased {
		errs = append(errs, a.vacate(a.lease, a.old), a.leases.Put(a.old))
	}
	if a.applied && !slices.Equal(a.plans(), a.before.plans) {
		errs = append(errs, a.revert(a.before, a.req.Key()))
	}
	if a.leased && a.old != nil {
		errs = append(errs, a.reconnectOld())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("undo the attachment: %w", err)
	}
	return nil
}

// rollBackLate is for a failure after the lock was given up, when others may have changed the plans.
func (a *attacher) rollBackLate() (err error) {
	if a.old != nil {
		return nil // the attachment works, and its old ports may have a new holder by now
	}
	if a.lock, err = acquire(a.dirs.Run); err != nil {
		return err
	}
	if lease, err := a.leases.Get(a.req.Key()); lease == nil {
		return err
	}
	return a.reclaim(a.lease)
}

// reconnectOld puts back the attachment that a repeated ADD was to replace, if its namespace is still there.
func (a *attacher) reconnectOld() error {
	p := a.planOf(a.old.Network)
	ns, _ := rtnl.OpenNamespace(a.old.Netns)
	if ns == nil {
		return nil
	}
	defer ns.Close()
	if p == nil || ns.Inode != a.old.NetnsInode {
		return nil
	}
	_, err := a.connect(&p.Network, a.old, ns)
	return err
}
