//go:build linux

package datapath

import (
	"net"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// An Observation is what the kernel does for one network. Its zero value claims nothing.
type Observation struct {
	// Damaged names the chains, sets, links and sysctls that are not as planned.
	Damaged []string
	// Families are those of the pods' addresses that the node forwards, the primary first.
	Families []cluster.Family
	// Masquerade lists those of Families in which the node lends pods its address.
	Masquerade []cluster.Family
	Hairpin    bool
	// MTU is what a new pod gets, or less if the bridge or the tunnel carries less.
	MTU int
}

func (o *Observation) intact(names ...string) bool {
	return !slices.ContainsFunc(names, func(n string) bool { return slices.Contains(o.Damaged, n) })
}

// Observe reads back what the kernel does for the network of p, which is one of the state's plans. It changes nothing.
func (k *Kernel) Observe(state State, p *plan.Node) (Observation, error) {
	network := &p.Network
	o := Observation{MTU: network.MTU}
	for _, t := range state.tables() {
		damaged, err := k.nft.Damaged(t)
		if err != nil {
			return Observation{}, err
		}
		o.Damaged = append(o.Damaged, damaged...)
	}
	if err := k.observeLinks(p, &o); err != nil {
		return Observation{}, err
	}
	if open, err := k.FirewallInStep(state.Plans); err != nil {
		return Observation{}, err
	} else if !open {
		o.Damaged = append(o.Damaged, forwardChain)
	}
	if network.DropIn != nil {
		err := k.observeDropIn(network, state.Pods, &o)
		return o, err
	}
	ports, err := k.portsHairpin(network, state.Pods)
	if err != nil {
		return Observation{}, err
	}
	o.Hairpin = network.Hairpin && ports && o.intact("arriving", "port_maps", forwardChain, BridgeName(network.Name))
	for i := range network.Stacks {
		stack := &network.Stacks[i]
		f, forwarding := stack.Family, forwardingOn(stack.Family)
		have, _ := forwarding.key.Get() // a family that the kernel lacks is not forwarded
		forwards := have == forwarding.value
		if !forwards {
			o.Damaged = append(o.Damaged, string(forwarding.key))
		}
		if stack.EgressOnly {
			continue
		}
		decides := forwards && o.intact("leaving", sourceChain.in(network, f), podsSet.in(network, f))
		o.Hairpin = o.Hairpin && decides && o.intact(selfSet.of(f), portsMap.of(f), boundPortsMap.of(f))
		if forwards {
			o.Families = append(o.Families, f)
		}
		if decides && stack.NAT[len(stack.NAT)-1].Action == plan.Masquerade && o.intact(masqueradeSet.in(network, f)) {
			o.Masquerade = append(o.Masquerade, f)
		}
	}
	return o, nil
}

func (k *Kernel) observeLinks(p *plan.Node, o *Observation) error {
	var names []string
	if hasOwnBridge(p) {
		names = append(names, BridgeName(p.Network.Name))
	}
	if p.Tunnel != nil {
		names = append(names, plan.TunnelLink)
	}
	for _, name := range names {
		link, err := k.route.Find(name)
		switch {
		case err != nil:
			return err
		case link == nil || link.Attrs().Flags&net.FlagUp == 0:
			o.Damaged = append(o.Damaged, name)
		case name != plan.TunnelLink || len(p.Tunnel.Remotes) > 0:
			o.MTU = min(o.MTU, link.Attrs().MTU)
		}
	}
	return nil
}

// portsHairpin reports whether the bridge ports of the network's pods have the hairpin flag, but for those that declined it.
func (k *Kernel) portsHairpin(network *plan.Network, pods []*Pod) (bool, error) {
	if network.Link != cluster.Bridge || !network.Hairpin {
		return true, nil
	}
	flags, err := rtnl.HairpinPorts()
	if err != nil {
		return false, err
	}
	for _, pod := range pods {
		if pod.Network != network.Name || !pod.HasHairpin(network) {
			continue
		}
		if veth, err := k.route.Find(pod.Veth); err != nil || veth != nil && !flags[veth.Attrs().Index] {
			return false, err
		}
	}
	return true, nil
}

// Unmapped lists those of the pod's ports that the kernel's maps lack.
func (k *Kernel) Unmapped(pod *Pod) (missing []Port, _ error) {
	for _, port := range pod.Ports {
		one := Pod{Veth: pod.Veth, Addresses: pod.Addresses, Ports: []Port{port}}
		for _, m := range one.members() {
			if len(m.Data) == 0 {
				continue // of a set, not a map
			}
			if has, err := k.nft.Has(m); err != nil {
				return nil, err
			} else if !has {
				missing = append(missing, port)
			}
		}
	}
	return missing, nil
}

// MTU returns that of the named link.
func (k *Kernel) MTU(name string) (int, error) {
	link, err := k.route.Need(name)
	if err != nil {
		return 0, err
	}
	return link.Attrs().MTU, nil
}
