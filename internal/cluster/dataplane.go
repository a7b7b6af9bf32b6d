package cluster

import "slices"

// OpenToDataplane reports whether some pool runs ours only because nothing names another.
func (c *Cluster) OpenToDataplane() bool { return slices.ContainsFunc(c.Nodes, namesNoDataplane) }

func namesNoDataplane(p Pool) bool {
	return p.Pods.Dataplane.V == Plumbline && p.Pods.Dataplane.Origin == Default
}

// WithDataplane resolves the cluster again, with the dataplane in each pool that names none.
// Those pools keep the spec's defaults, where the dataplane's own differ.
func (c *Cluster) WithDataplane(dataplane Dataplane) (*Cluster, error) {
	d := Merge(c.Given)
	if len(d.Nodes) == 0 {
		d.Nodes = []Pool{{Pos: d.Pos}}
	}
	for i, pool := range c.Nodes {
		if !namesNoDataplane(pool) {
			continue
		}
		had, own := pool.Pods, &d.Nodes[i].Pods
		own.Dataplane = DefaultAt(dataplane, had.Dataplane.Pos)
		own.Addresses, own.IPv4Egress, own.Masquerade.IPv6 = had.Addresses, had.IPv4Egress, had.Masquerade.IPv6
		if had.Addresses.V == NodeBlocks {
			own.Routing, own.Tunnel = had.Routing, had.Tunnel
		}
	}
	return Resolve(d)
}
