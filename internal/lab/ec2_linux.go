package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/eni"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// An ec2 is the fabric's side of the nodes' ENIs.
type ec2 struct {
	*ec2sim.Cloud
	// cables has the two ends of each ENI that was attached to a running node, by its ID. It is nil until the nodes have booted.
	cables map[string][2]port
}

func (l *lab) instanceID(n *fleet.Node) string {
	return fmt.Sprintf("i-a%016x", slices.Index(l.Nodes, n))
}

// startEC2 makes each node an instance, with the ENIs that it has when it boots.
func (l *lab) startEC2() {
	config := ec2sim.Config{CIDRs: l.Cluster.Network.CIDRs.Values(), Wire: l.hotplug}
	// The spec's zones need not be complete, so there is one: the agent goes by the spec in choosing a pod subnet.
	for _, s := range l.Cluster.Network.Subnets {
		config.Subnets = append(config.Subnets, ec2sim.Subnet{ID: s.Name.V, CIDRs: s.CIDRs.Values()})
	}
	l.ec2.Cloud = ec2sim.New(config)
	l.ec2.Occupy(l.inUseOutsideNodes()...)
	for _, n := range l.Nodes {
		l.fabric.try("launch "+n.Name, func() error { return l.launch(n) })
	}
	l.ec2.cables = map[string][2]port{}
}

// inUseOutsideNodes lists what the control plane, the endpoints and the like have of the subnets.
func (l *lab) inUseOutsideNodes() []netip.Prefix {
	used := prefixes.Singles(slices.DeleteFunc(l.outsideAddresses(), func(a netip.Addr) bool { return l.instance(a) != nil }))
	for _, e := range l.Cluster.Network.Endpoints {
		for _, f := range cluster.Families() {
			used = append(used, prefixes.Single(l.CloudAddr(e.Name.V, f)))
		}
	}
	return used
}

func (l *lab) launch(n *fleet.Node) error {
	const unlimited = 1 << 10
	instance := ec2sim.Instance{ID: l.instanceID(n), Type: "lab.large", ENIs: unlimited, Addresses: unlimited}
	var enis []ec2sim.ENI
	for device, nic := range n.NICs {
		e := ec2sim.ENI{Instance: instance.ID, Device: device, Assigned: nic.Assigned}
		switch {
		case nic.Subnet == nil:
			continue
		case nic.ENI == nil && device > 0:
			e.Tags = map[string]string{eni.UnmanagedTag: "true"}
		case l.allocates(n):
			// EC2 hands these out first, so that the pods come to lie in the ranges that the prediction picked.
			instance.Reserved = append(instance.Reserved, nic.Assigned...)
			if e.Assigned = nic.Assigned[:len(nic.Addresses)]; device > 0 {
				continue
			}
		}
		e.Subnet, e.MAC = nic.Subnet.Name.V, l.nics[nic].Attrs().HardwareAddr
		enis = append(enis, e)
	}
	if pool := n.Pool; l.allocates(n) {
		instance.Type, instance.ENIs, instance.Addresses = cmp.Or(pool.InstanceType.V, instance.Type), pool.ENIs.Count.V, pool.ENIs.Addresses.V
	}
	_, err := l.ec2.Launch(instance, enis[0])
	for _, e := range enis[1:] {
		if err == nil {
			_, err = l.ec2.Add(e)
		}
	}
	return err
}

// hotplug gives a node the link of an ENI that is attached, down and bare, and takes away that of one that is detached.
func (l *lab) hotplug(before, after *ec2sim.ENI) error {
	switch {
	case l.ec2.cables == nil:
	case after == nil:
		far := l.ec2.cables[before.ID][1]
		l.fabric.try("unplug "+before.ID, func() error { return l.fabric.netlink.LinkDel(far.Link) })
	case before == nil:
		n := l.Nodes[slices.IndexFunc(l.Nodes, func(n *fleet.Node) bool { return l.instanceID(n) == after.Instance })]
		node, subnet := l.nodes[n], l.Cluster.Subnet(after.Subnet)
		near, far := node.cable("", l.fabric, subnet.MTU.V)
		node.sysctl("ipv6/conf/"+near.name()+"/accept_dad", "0")
		far.join(l.bridges[subnet])
		near.Attrs().HardwareAddr = after.MAC
		node.try("set the MAC of "+after.ID, func() error { return node.netlink.LinkSetHardwareAddr(near.Link, after.MAC) })
		l.ec2.cables[after.ID] = [2]port{near, far}
	}
	return l.err
}

// adopt gives the node the ENIs that its agent stocked, in place of the predicted ones, and counts those with pods.
func (l *lab) adopt(n *fleet.Node) (holders int) {
	n.NICs = slices.DeleteFunc(n.NICs, isSecondaryENI)
	for _, e := range l.ec2.ENIs() {
		holds := slices.ContainsFunc(n.Pods, func(pod *fleet.Pod) bool {
			return slices.ContainsFunc(pod.Addresses, func(a netip.Addr) bool { return prefixes.Contain(e.Assigned, a) })
		})
		// One that only stands warm is set up too, and an IPv6 hairpin may take its address for the source.
		stocked := slices.ContainsFunc(cluster.Families(), func(f cluster.Family) bool { return len(e.Addresses(f)) > 1 || len(e.Prefixes(f)) > 0 })
		if e.Instance != l.instanceID(n) || !stocked && e.Device > 0 {
			continue
		}
		if holds {
			holders++
		}
		nic, subnet := n.NICs[0], l.Cluster.Subnet(e.Subnet)
		if e.Device > 0 {
			cable := l.ec2.cables[e.ID]
			nic = &fleet.NIC{Link: plan.Link{Name: cable[0].name(), MTU: subnet.MTU.V}, Node: n, Subnet: subnet, Where: n.Pool.Pos}
			l.nics[nic], l.plugs[nic], n.NICs = cable[0], cable[1], append(n.NICs, nic)
		}
		nic.Addresses, nic.Assigned, nic.ENI = nil, e.Assigned, &plan.ENI{Device: e.Device, Subnets: subnet.CIDRs.Values()}
		for _, r := range nic.ENI.Subnets {
			f := cluster.FamilyOf(r.Addr())
			if singles := e.Addresses(f); len(singles) > 0 {
				nic.Addresses = append(nic.Addresses, netip.PrefixFrom(singles[0].Addr(), r.Bits()))
				nic.ENI.PodAddresses = slices.Concat(nic.ENI.PodAddresses, singles[1:], e.Prefixes(f))
			}
		}
	}
	return holders
}
