package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// assumptions says what a green check takes for granted.
func assumptions(w *reach.World) []string {
	c := w.Cluster
	var list []string
	assume := func(holds bool, format string, args ...any) {
		if text := fmt.Sprintf(format, args...); holds && !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	assume(true, "Security groups, network ACLs and firewalls are not modelled. They must allow %s.", strings.Join(openings(c), "; "))
	for _, text := range c.Assumptions {
		assume(true, "%s", text)
	}
	for i := range c.Nodes {
		pool := &c.Nodes[i]
		pods := &pool.Pods
		assume(!pods.Dataplane.V.Profile().Ours, "The dataplane %q is modelled from a profile of its behaviour, not run.", pods.Dataplane.V)
		assume(pool.Count.Origin != cluster.Written, "Pools without a count have two nodes in each subnet, and their capacity is not judged.")
		assume(pods.NetworkPolicy.V && len(c.Manifests.Policies) == 0, "No NetworkPolicy selects the pods.")
		assume(len(pool.Interfaces) > 0, "A node with several interfaces has a route to each one's subnet, one default route, and no source routing.")
		_, known := pool.ENICapacity()
		assume(pods.Addresses.V == cluster.AWSENI && !known, "The ENI limits of pool %q are unknown; its nodes are taken to hold pods on two ENIs.", pool.Name.V)
		assume(c.Orchestrator.V == cluster.Kubernetes && len(pool.ClusterDNS.Items) == 0 && !pool.ClusterDNS.Unknown, "The kubelet is told the address that the cluster's DNS really has.")
	}
	assume(len(c.Manifests.Networks) > 0, "Flows go by the cluster's network. Of the further ones, only ranges and routes are judged.")
	for _, p := range c.Network.Peers {
		assume(p.RoutesBack.Origin == cluster.Default && !p.RoutesBack.Unknown, "Peer %q routes the nodes' subnets.", p.Name.V)
	}
	for i := range c.Network.Subnets {
		for _, f := range cluster.Families() {
			egress := c.Network.Subnets[i].WayOut(f).V
			assume(egress.Kind == cluster.ViaPeer, "Peer %q lets what it can answer out to the internet, under its own address.", egress.Peer)
		}
	}
	return append(list, policyAssumptions(w)...)
}

// openings lists the traffic that the setup needs a firewall to pass.
func openings(c *cluster.Cluster) []string {
	var list []string
	for i := range c.Nodes {
		pods := &c.Nodes[i].Pods
		if pods.Tunnels() {
			carrier := map[cluster.Tunnel]string{
				cluster.VXLAN:  fmt.Sprintf("UDP %d (VXLAN)", pods.Dataplane.V.Profile().VXLANPort),
				cluster.Geneve: "UDP 6081 (Geneve)", cluster.IPIP: "IP protocol 4 (IP in IP)", cluster.WireGuard: "WireGuard's UDP port",
			}
			list = append(list, carrier[pods.Tunnel.V]+" between nodes")
		}
		untunnelled := slices.ContainsFunc(pods.Families.Values(), func(f cluster.Family) bool { return pods.Routing.Of(f).V != cluster.Tunnelled })
		switch {
		case pods.Addresses.V == cluster.NodeLocal:
			list = append(list, "the mapped ports between nodes")
		case pods.Addresses.V != cluster.NodeBlocks || untunnelled:
			list = append(list, "all traffic between pods' addresses")
		}
	}
	slices.Sort(list)
	if c.Orchestrator.V == cluster.Kubernetes {
		return append(slices.Compact(list), "TCP 443 or 6443 to the control plane, and TCP 10250 from it to the nodes")
	}
	return append(slices.Compact(list), "TCP 4647 from the clients to the servers")
}
