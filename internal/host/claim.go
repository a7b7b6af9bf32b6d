//go:build linux

package host

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

var (
	// ErrTaken means that a port or address that was asked for has another holder.
	ErrTaken = errors.New("in use")
	// ErrUnfit means that the network could never give what was asked for.
	ErrUnfit = errors.New("the request does not fit the network")
)

// claimPorts returns the request's ports, one per family, once nothing else holds them.
func (a *attacher) claimPorts() ([]datapath.Port, error) {
	ports, err := portsOn(a.network, a.req.Ports)
	if err != nil {
		return nil, err
	}
	if ports, err = a.withoutSiblings(ports); err != nil {
		return nil, err
	}
	var added []datapath.Port
	for _, port := range ports {
		if a.old != nil && slices.Contains(a.old.Ports, port) {
			continue
		}
		added = append(added, port)
		holders, err := a.leases.PortHolders(port)
		if err != nil {
			return nil, err
		}
		for _, holder := range holders {
			if free, err := a.yields(holder); err != nil {
				return nil, err
			} else if !free {
				return nil, fmt.Errorf("host port %d/%s is %w by %s: stop that, or map another port",
					port.Host.Port(), port.Protocol, ErrTaken, holder.Holder())
			}
		}
	}
	if a.network.DropIn != nil {
		return ports, nil // some runtimes listen on a port to reserve it, which portmap lets them
	}
	if socket, ok := a.kernel.Listening(added); ok {
		return nil, fmt.Errorf("host port %d/%s is %w by a process on the node, which listens on %s: stop that, or map another port",
			socket.Host.Port(), socket.Protocol, ErrTaken, socket.Host)
	}
	return ports, nil
}

// withoutSiblings leaves a port to the pod's interface that maps it already. Multus passes a pod's ports to all its networks.
func (a *attacher) withoutSiblings(ports []datapath.Port) (own []datapath.Port, _ error) {
	for _, port := range ports {
		holders, err := a.leases.PortHolders(port)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(holders, func(h *ipam.Lease) bool {
			return h.Container == a.req.Container && h.NetnsInode == a.lease.NetnsInode && h.Interface != a.req.Interface && slices.Contains(h.Ports, port)
		}) {
			own = append(own, port)
		}
	}
	return own, nil
}

// claimMAC returns the address that is asked for, unless a neighbor on the bridge has it.
func (a *attacher) claimMAC() (string, error) {
	if a.req.MAC == nil || a.network.Link != cluster.Bridge {
		return a.req.MAC.String(), nil
	}
	neighbors, err := a.livePods(a.network.Name)
	for _, other := range neighbors {
		if other.Veth != a.req.Key() && slices.Equal(other.HardwareAddr(), a.req.MAC) {
			return "", fmt.Errorf("MAC address %s is %w by %s: stop that, or ask for another", a.req.MAC, ErrTaken, other.Holder())
		}
	}
	return a.req.MAC.String(), err
}

// yields reports whether the lease is out of the way: our own, or dead and now reclaimed.
func (a *attacher) yields(holder *ipam.Lease) (bool, error) {
	if holder == nil || holder.Veth == a.req.Key() {
		return true, nil
	}
	return a.reclaimIfDead(holder)
}

// portsOn spreads the ports over the network's families, and drops repeats.
func portsOn(network *plan.Network, asked []datapath.Port) ([]datapath.Port, error) {
	var out []datapath.Port
	byNumber := map[uint16][]datapath.Port{}
	for _, want := range asked {
		host, number, served := want.Host.Addr(), want.Host.Port(), false
		for _, stack := range network.Stacks {
			if stack.EgressOnly || host.IsValid() && cluster.FamilyOf(host) != stack.Family {
				continue
			}
			port := want
			if served = true; !host.IsValid() {
				port.Host = netip.AddrPortFrom(stack.Family.Everything().Addr(), number)
			}
			if slices.Contains(byNumber[number], port) {
				continue
			}
			if slices.ContainsFunc(byNumber[number], func(p datapath.Port) bool { return p.Collides(port) && p.To != port.To }) {
				return nil, fmt.Errorf("%w: host port %d/%s is mapped to two container ports: keep one", ErrUnfit, number, port.Protocol)
			}
			out, byNumber[number] = append(out, port), append(byNumber[number], port)
		}
		// Runtimes send the wildcards of both families without asking which the pod has.
		if !served && !host.IsUnspecified() {
			return nil, fmt.Errorf("%w: hostIP %s needs an %s address in the pod, and network %q gives none: use a hostIP of the other family",
				ErrUnfit, host, cluster.FamilyOf(host).Title(), network.Name)
		}
	}
	return out, nil
}

// claimAddresses picks one per stack: the one asked for, else the one held, else the next free one.
func (a *attacher) claimAddresses() ([]netip.Addr, error) {
	pool, err := a.poolOf(a.network)
	if err != nil {
		return nil, err
	}
	for _, addr := range a.req.Addresses {
		held := a.old != nil && slices.Contains(a.old.Addresses, addr)
		if _, _, ok := datapath.Locate(a.network, addr); !ok || pool.Closes(addr) && !held {
			return nil, fmt.Errorf("%w: %s is not an address that network %q gives to pods on this node: ask for one in its range, past the gateway",
				ErrUnfit, addr, a.network.Name)
		}
		if pool.IsTaken(addr) && !held {
			return nil, fmt.Errorf("address %s is %w by a pod that another plugin started: stop that, or ask for another", addr, ErrTaken)
		}
		holder, err := a.leases.AddressHolder(addr)
		if err != nil {
			return nil, err
		}
		if free, err := a.yields(holder); err != nil {
			return nil, err
		} else if !free {
			return nil, fmt.Errorf("address %s is %w by %s: stop that, or ask for another", addr, ErrTaken, holder.Holder())
		}
	}
	var out []netip.Addr
	for i := range a.network.Stacks {
		stack := &a.network.Stacks[i]
		addr := stack.Family.Addr(a.req.Addresses)
		if !addr.IsValid() && a.old != nil {
			addr = stack.Family.Addr(a.old.Addresses)
		}
		if _, _, ok := datapath.Locate(a.network, addr); !ok {
			if addr, err = a.freeAddress(a.network, pool, stack, a.req.Key()); err != nil {
				return nil, err
			}
		}
		out = append(out, addr)
	}
	return out, nil
}

func (n *node) freeAddress(network *plan.Network, pool *ipam.Pool, stack *plan.Stack, spare string) (netip.Addr, error) {
	if pool != nil && !stack.EgressOnly {
		return n.freeInPool(pool, stack, spare)
	}
	addr, err := n.leases.Free(network.Name, stack)
	if !errors.Is(err, ipam.ErrExhausted) {
		return addr, err
	}
	if _, err := n.sweepAll(spare); err != nil {
		return addr, err
	}
	if addr, err = n.leases.Free(network.Name, stack); errors.Is(err, ipam.ErrExhausted) {
		err = fmt.Errorf("%w: run fewer pods on this node, or give it more addresses", err)
	}
	return addr, err
}
