//go:build linux

package host

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
)

// A PlugRequest asks for a pod to be put on a bridge, as the reference plugin would.
type PlugRequest struct {
	Call
	datapath.Plug
	Masquerade bool
	// JobHairpin is the pod's own choice, if it made one.
	JobHairpin *bool
	// Store, if it has a directory, gives the Plug its addresses, as Reserve asks.
	Store   hostlocal.Store
	Reserve hostlocal.Request
	// Route returns the pod's routes, given its addresses.
	Route func([]datapath.Address) []datapath.PodRoute
}

func ownerOf(a ipam.Attachment) hostlocal.Owner {
	return hostlocal.Owner{Container: a.Container, Interface: a.Interface}
}

// Plug gives the pod its interface and addresses. Asked again, it converges on the same ones.
func Plug(dirs Dirs, req PlugRequest) (wiring *datapath.Wiring, err error) {
	a, err := begin(dirs, req.Call, false)
	if err != nil {
		return nil, err
	}
	defer a.close()
	if err := a.preparePlug(&req); err != nil {
		return nil, err
	}
	if req.Store.Dir != "" {
		if req.Addresses, err = a.reserve(req.Store, req.Reserve); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil && a.old == nil && !req.Repair {
				err = errors.Join(err, req.Store.Release(ownerOf(req.Attachment)))
			}
		}()
	}
	var addresses []netip.Prefix
	for _, address := range req.Addresses {
		addresses = append(addresses, address.Prefix)
	}
	if err := a.setAddresses(addresses); err != nil {
		return nil, err
	}
	req.Routes, a.lease.Reserved = req.Route(req.Addresses), req.Store.Dir
	req.Node = a.here.boot
	port := a.lease.DropIn.Port
	err = a.commit(req.Repair, func() (err error) {
		if old := a.old; old != nil && (old.HostLink() != port || len(old.Addresses) > 0 && !slices.Equal(old.Addresses, a.lease.Addresses)) {
			if err := a.kernel.Unwire(old.HostLink()); err != nil {
				return err
			}
		}
		wiring, err = a.kernel.Plug(&req.Plug, port, a.req.Netns, req.Interface)
		return err
	})
	if err != nil {
		return nil, err
	}
	a.sweepSome(req.Key())
	return wiring, nil
}

// preparePlug settles all but the addresses.
func (a *amender) preparePlug(req *PlugRequest) error {
	if a.lease.DropIn == nil {
		return fmt.Errorf("%s in %s: %w", req.Interface, a.req.Netns.Path, datapath.ErrInterfaceTaken)
	}
	port := datapath.PortName(req.Key())
	if theirs := a.kernel.ReferencePort(req.Bridge, a.req.Netns, req.Interface); theirs != "" && (req.Repair || theirs == a.lease.DropIn.Port) {
		port = theirs
	}
	if err := a.kernel.CanWire(port, a.req.Netns, req.Interface); err != nil {
		return err
	}
	if was := a.dropIn.Bridge; was != "" && was != req.Bridge {
		pods, err := a.livePods(a.lease.Network)
		if err := errors.Join(err, inUse(fmt.Sprintf("change bridge from %s to %s", was, req.Bridge), pods)); err != nil {
			return err
		}
	}
	own, err := ownHairpin(req.JobHairpin, req.Hairpin, a.stored.Plan != nil && a.stored.Plan.Network.JobHairpin)
	if err != nil && !req.Repair {
		return err
	}
	if own != nil {
		req.Hairpin = *own
	}
	a.dropIn.Bridge, a.lease.DropIn.Port, a.lease.DropIn.Masquerade = req.Bridge, port, req.Masquerade
	return nil
}

// reserve works under the node's lock, since reclaiming a dead lease frees its reservations too.
func (a *amender) reserve(store hostlocal.Store, req hostlocal.Request) ([]datapath.Address, error) {
	req.Owner = ownerOf(a.req.Attachment)
	req.InUse = func(addr netip.Addr) bool {
		holder, _ := a.leases.AddressHolder(addr) // claiming the address will report the error
		return holder != nil && holder.Config != a.req.Config
	}
	grants, err := store.Reserve(req)
	if errors.Is(err, ipam.ErrExhausted) || errors.Is(err, hostlocal.ErrReserved) {
		if _, err := a.sweepAll(a.req.Key()); err != nil {
			return nil, err
		}
		grants, err = store.Reserve(req)
	}
	var addresses []datapath.Address
	for _, g := range grants {
		addresses = append(addresses, datapath.Address{Prefix: g.Address, Gateway: g.Gateway})
	}
	return addresses, err
}

// HasLease reports whether the attachment is one of ours.
func HasLease(dirs Dirs, attachment ipam.Attachment) bool {
	var n node
	n.findLeases(dirs)
	return n.leases.Has(attachment.Key())
}

func leftoversOf(a ipam.Attachment) datapath.Leftovers {
	return datapath.Leftovers{Network: a.Config, Container: a.Container, Interface: a.Interface}
}

// Unplug removes the pod from the bridge, and all its rules, whoever made them. It
// needs no lease and no namespace. It reports what is out of its reach.
func Unplug(dirs Dirs, attachment ipam.Attachment, bridge, netns string, addresses []netip.Addr) (reports []string, err error) {
	left := leftoversOf(attachment)
	left.Masquerade, left.Ports, left.Accepted = true, true, addresses
	return withdraw(left, addresses, func(n *node) error {
		if had, err := n.detach(dirs, attachment.Key()); had || err != nil {
			return err
		}
		port := datapath.PortName(attachment.Key())
		if ns, err := rtnl.OpenNamespace(netns); err == nil {
			defer ns.Close()
			if theirs := n.kernel.ReferencePort(bridge, ns, attachment.Interface); theirs != "" {
				port = theirs
			}
		}
		return n.kernel.Unwire(port)
	})
}

// UnmapPorts undoes [MapPorts], or what the reference plugin did in its place.
func UnmapPorts(dirs Dirs, attachment ipam.Attachment, addresses []netip.Addr) (reports []string, err error) {
	left := leftoversOf(attachment)
	left.Ports = true
	return withdraw(left, addresses, func(n *node) error {
		lease, err := n.leaveGuest(dirs, attachment.Key())
		if lease == nil || len(lease.Ports) == 0 {
			return err
		}
		next := *lease
		next.Ports = nil
		if err := n.kernel.Expel(&lease.Pod, &next.Pod); err != nil {
			return err
		}
		if err := n.leases.Put(&next); err != nil {
			return fmt.Errorf("store the lease: %w", err)
		}
		n.unlock()
		return n.kernel.ForgetFlowsTo(lease.Ports)
	})
}

// CloseFirewall removes the accepts that the reference plugin made for the pod. Ours are for its whole network, and stay.
func CloseFirewall(dirs Dirs, attachment ipam.Attachment, addresses []netip.Addr) (reports []string, err error) {
	left := leftoversOf(attachment)
	left.Accepted = addresses
	return withdraw(left, nil, func(n *node) error {
		_, err := n.leaveGuest(dirs, attachment.Key())
		return err
	})
}

// leaveGuest ends a lease whose interface is another plugin's. It returns any other, with the lock held.
func (n *node) leaveGuest(dirs Dirs, key string) (*ipam.Lease, error) {
	lease, err := n.lockLease(dirs, key)
	if errors.Is(err, ErrBusy) {
		return nil, err
	}
	if lease == nil || lease.HostLink() != "" {
		return lease, nil // as in detach, state that cannot be read is no reason to fail
	}
	return nil, n.reclaim(lease)
}

// withdraw runs our own part of a DEL, and then clears the leftovers and the flows that they translated.
func withdraw(left datapath.Leftovers, addresses []netip.Addr, own func(*node) error) ([]string, error) {
	kernel, err := datapath.Open()
	if err != nil {
		return nil, err
	}
	n := &node{kernel: kernel}
	defer n.close()
	errOwn := own(n)
	n.unlock()
	found, err := kernel.Clear(left)
	if found && err == nil {
		err = kernel.ForgetFlowsOf(addresses)
	}
	return left.Unreachable(), errors.Join(errOwn, err)
}

// releaseForeign frees what a dead lease of the drop-in holds in the reference plugins' own state.
func (n *node) releaseForeign(lease *ipam.Lease) error {
	if port := lease.HostLink(); lease.DropIn != nil && port != "" && port != datapath.PortName(lease.Veth) {
		left := leftoversOf(lease.Attachment)
		left.Masquerade, left.Ports, left.Accepted = true, true, lease.Addresses
		if _, err := n.kernel.Clear(left); err != nil {
			return err
		}
	}
	if lease.Reserved == "" {
		return nil
	}
	return hostlocal.Store{Dir: lease.Reserved}.Release(ownerOf(lease.Attachment), lease.Addresses...)
}
