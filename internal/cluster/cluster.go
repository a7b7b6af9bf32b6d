package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A Cluster is a description with every default filled in and every reference
// checked. Each pool's Pods is complete; the top-level Pods stays as it was written.
type Cluster struct {
	Description
	// Given is the description before any default was filled in.
	Given   Description
	subnets map[string]*Subnet
}

// Subnet returns the subnet of that name, or nil.
func (c *Cluster) Subnet(name string) *Subnet { return c.subnets[name] }

// Pool returns the pool of that name. The empty name stands for the only pool.
func (c *Cluster) Pool(name string) (*Pool, error) {
	for i := range c.Nodes {
		if c.Nodes[i].Name.V == name || name == "" && len(c.Nodes) == 1 {
			return &c.Nodes[i], nil
		}
	}
	hint := spelling.Hint(name, c.poolNames())
	if name == "" {
		return nil, fmt.Errorf("there are several pools, so name this node's with --pool; %s", hint)
	}
	return nil, fmt.Errorf("there is no pool %q: %s", name, hint)
}

// Peer returns the peer of that name, or nil.
func (c *Cluster) Peer(name string) *Peer {
	return find(c.Network.Peers, func(p Peer) bool { return p.Name.V == name })
}

// Endpoint returns the endpoint for that cloud service, or nil.
func (c *Cluster) Endpoint(service string) *Endpoint {
	return find(c.Network.Endpoints, func(e Endpoint) bool { return e.Name.V == service })
}

// PodSubnet returns the subnet whose addresses the pool's pods get, with ENIs,
// on a node in the given subnet. It is nil if none is in the node's zone.
func (c *Cluster) PodSubnet(pool *Pool, of *Subnet) *Subnet {
	if len(pool.PodSubnets.Items) == 0 {
		return of
	}
	var inZone []*Subnet
	for _, name := range pool.PodSubnets.Items {
		if s := c.Subnet(name.V); s != nil && (s.Zone.V == of.Zone.V || s.Zone.V == "" || of.Zone.V == "") {
			inZone = append(inZone, s)
		}
	}
	if len(inZone) == 0 {
		return nil
	}
	// Without zones, the subnets pair up in the order written.
	return inZone[max(0, slices.Index(pool.Subnets.Values(), of.Name.V))%len(inZone)]
}

// PodFamilies lists the families that any pool's pods have, the primary first.
func (c *Cluster) PodFamilies() []Family {
	var out []Family
	for i := range c.Nodes {
		for _, f := range c.Nodes[i].Pods.Families.Items {
			if !slices.Contains(out, f.V) {
				out = append(out, f.V)
			}
		}
	}
	return out
}

// OwnRanges lists every range that the description puts to some use.
func (c *Cluster) OwnRanges() []netip.Prefix {
	n := &c.Network
	out := slices.Concat(n.CIDRs.Values(), n.ControlPlane.CIDRs.Values(), c.Services.CIDRs.Values())
	for i := range n.Subnets {
		out = append(out, n.Subnets[i].CIDRs.Values()...)
	}
	for i := range n.Peers {
		out = append(out, n.Peers[i].CIDRs.Values()...)
	}
	for i := range c.Nodes {
		pool := &c.Nodes[i]
		out = append(append(out, pool.Pods.CIDRs.Values()...), pool.LocalRanges.Values()...)
		for _, nic := range pool.Interfaces {
			if nic.CIDR.IsSet() {
				out = append(out, nic.CIDR.V)
			}
		}
	}
	return out
}

// StandIns lists the ranges that were made up, as no file gives the real ones.
func (c *Cluster) StandIns() []Value[netip.Prefix] {
	all := slices.Concat(c.Network.CIDRs.Items, c.Services.CIDRs.Items)
	for i := range c.Network.Subnets {
		all = append(all, c.Network.Subnets[i].CIDRs.Items...)
	}
	for i := range c.Nodes {
		all = append(all, c.Nodes[i].Pods.CIDRs.Items...)
	}
	return slices.DeleteFunc(all, func(p Value[netip.Prefix]) bool { return p.Origin != Assumed })
}

// CheckFlow returns an error if no such flow can exist in this cluster, naming what can.
func (c *Cluster) CheckFlow(from, to Party) error {
	if err := c.checkSender(from); err != nil {
		return err
	}
	if err := c.checkReceiver(from, to); err != nil {
		return err
	}
	return cmp.Or(c.Manifests.check(from), c.Manifests.check(to))
}

func (c *Cluster) checkSender(from Party) error {
	senders := []PartyKind{PodParty, NodeParty, InternetParty, ControlPlaneParty, PeerParty, WorkloadParty}
	if !slices.Contains(senders, from.Kind) {
		return fmt.Errorf("%q cannot send: a flow starts at pod, pod:NAMESPACE/NAME, node, internet, control-plane or peer:NAME", from)
	}
	return c.checkName(from)
}

func (c *Cluster) checkReceiver(from, to Party) error {
	outside := from.Kind == InternetParty || from.Kind == PeerParty ||
		from.Kind == ControlPlaneParty && c.Network.ControlPlane.Managed()
	inside := []PartyKind{PodParty, NodeParty, HostPortParty, ControlPlaneParty, AddressParty, WorkloadParty}
	if outside && (!slices.Contains(inside, to.Kind) || from.Kind == to.Kind) {
		return fmt.Errorf("there is no flow from %s to %s: from outside the nodes, ask for pod, node, hostport or an address", from, to)
	}
	return c.checkName(to)
}

func (c *Cluster) checkName(p Party) error {
	switch {
	case p.Pool != "":
		_, err := c.Pool(p.Pool)
		return err
	case p.Kind == PeerParty && c.Peer(p.Name) == nil:
		return fmt.Errorf("there is no peer %q: %s", p.Name, spelling.Hint(p.Name, c.peerNames()))
	}
	return nil
}

func (c *Cluster) poolNames() []string {
	return names(c.Nodes, func(p Pool) string { return p.Name.V })
}

func (c *Cluster) peerNames() []string {
	return names(c.Network.Peers, func(p Peer) string { return p.Name.V })
}

func (c *Cluster) subnetNames() []string {
	return names(c.Network.Subnets, func(s Subnet) string { return s.Name.V })
}

func names[T any](items []T, name func(T) string) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = name(item)
	}
	return out
}

func find[T any](items []T, match func(T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return &items[i]
	}
	return nil
}
