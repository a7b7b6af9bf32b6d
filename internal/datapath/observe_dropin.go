//go:build linux

package datapath

import (
	"net"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// observeDropIn completes the observation of a drop-in network. Its settings come
// with each pod, so it claims what holds for all the pods that it has now.
func (k *Kernel) observeDropIn(network *plan.Network, all []*Pod, o *Observation) error {
	d := network.DropIn
	pods := slices.DeleteFunc(slices.Clone(all), func(p *Pod) bool { return p.Network != network.Name || p.HostLink() == "" })
	if d.Bridge != "" {
		bridge, err := k.route.Find(d.Bridge)
		if err != nil {
			return err
		}
		if bridge == nil || bridge.Attrs().Flags&net.FlagUp == 0 {
			o.Damaged = append(o.Damaged, d.Bridge)
		} else {
			o.MTU = bridge.Attrs().MTU
		}
	}
	flags, err := rtnl.HairpinPorts()
	if err != nil {
		return err
	}
	ports, turns, masqueraded := 0, true, true
	for _, pod := range pods {
		port, err := k.route.Find(pod.HostLink())
		if err != nil {
			return err
		}
		if port != nil {
			ports, turns, masqueraded = ports+1, turns && flags[port.Attrs().Index], masqueraded && pod.DropIn.Masquerade
		}
	}
	o.Hairpin = ports > 0 && turns && d.Replies != plan.RepliesNone && o.intact("arriving", "port_maps", dropInLeaving, forwardChain, d.Bridge)
	for _, f := range cluster.FamiliesOf(d.Subnets) {
		// A bridge that is no gateway needs no forwarding, so its lack is no damage.
		on := forwardingOn(f)
		if have, _ := on.key.Get(); have != on.value {
			o.Hairpin = false
			continue
		}
		o.Families = append(o.Families, f)
		o.Hairpin = o.Hairpin && o.intact(mappedSet.of(f), portsMap.of(f), boundPortsMap.of(f))
		if ports > 0 && masqueraded && o.intact(dropInLeaving, masqueradedSet.of(f)) {
			o.Masquerade = append(o.Masquerade, f)
		}
	}
	return nil
}
