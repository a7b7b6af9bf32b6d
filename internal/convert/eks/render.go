package eks

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{{Name: "nodeadm", Summary: "a NodeConfig for EKS nodes, with the service range, DNS and max pods", Render: render}}
}

const renderedHeader = "# nodeadm also needs spec.cluster.apiServerEndpoint and certificateAuthority. Add them,\n" +
	"# or put this in a MIME part after the NodeConfig that has them.\n"

func render(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
	var problems cluster.Problems
	if c.Orchestrator.V != cluster.Kubernetes {
		problems.Addf(c.Orchestrator.Pos, "", "nodeadm cannot express a node of %s: it starts a kubelet", c.Orchestrator.V)
	}
	if provider := c.Network.Provider; provider.V != cluster.AWS {
		problems.Addf(provider.Pos, "set network.provider to aws", "nodeadm cannot express a node on provider %s: it runs on EC2", provider.V)
	}
	config := NodeConfig{Name: c.Name.V}
	switch ranges := c.Services.CIDRs; {
	case len(ranges.Items) == 0:
		problems.Addf(c.Services.Pos, "set services.cidrs, or start the node with plumbline eks bootstrap, which asks the cluster",
			"nodeadm cannot express a service range that is discovered")
	case len(cluster.FamiliesOf(ranges.Values())) > 1:
		problems.Addf(ranges.Pos, "keep the range of one family", "nodeadm cannot express a dual-stack cluster")
	default:
		config.CIDR = ranges.Items[0].V
	}

	first := pools[0]
	dns := func(p *cluster.Pool) []netip.Addr {
		if len(p.ClusterDNS.Items) > 0 {
			return p.ClusterDNS.Values()
		}
		return c.Services.DNS.Values()
	}
	config.ClusterDNS = dns(first)
	// A limit that nodeadm works out itself is left to it, so that the document fits any instance type.
	stated := slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return !leftToNodeadm(p) })
	if stated {
		config.MaxPods = first.MaxPods.V
	}
	for _, p := range pools {
		checkPool(p, config, &problems)
		if !slices.Equal(dns(p), config.ClusterDNS) || stated && p.MaxPods.V != config.MaxPods {
			problems.Addf(p.Pos, "render each pool with --pool", "one NodeConfig cannot express pools %q and %q, which differ in clusterDNS or maxPods", first.Name.V, p.Name.V)
		}
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	text, err := config.YAML()
	return append([]byte(renderedHeader), text...), err
}

func leftToNodeadm(p *cluster.Pool) bool {
	if p.MaxPods.Origin == cluster.Written {
		return false
	}
	if enis, addresses, listed := cluster.ENILimitsOf(p.InstanceType.V); listed {
		return p.MaxPods.V == formula{}.maxPods(enis, addresses)
	}
	// Of an unknown type, the formula fits only pods that take single addresses on every ENI.
	return p.Pods.Addresses.V == cluster.AWSENI && !p.ENIs.Count.Known() && !p.PrefixDelegation.V && len(p.PodSubnets.Items) == 0
}

func checkPool(p *cluster.Pool, config NodeConfig, problems *cluster.Problems) {
	if p.ClusterDNS.Unknown {
		problems.Addf(p.ClusterDNS.Pos, "give the addresses, or leave clusterDNS out", "nodeadm cannot express a DNS address that is unknown")
	}
	if ip := p.NodeIP; ip.V != (cluster.NodeIP{}) && ip.V.Interface != cluster.PrimaryInterface && (!ip.V.Unpinned || len(p.Interfaces) > 0) {
		problems.Addf(ip.Pos, "use nodeIP: primary", "nodeadm cannot express nodeIP %q: it always takes the primary interface's address", ip.V)
	}
	if families := p.Pods.Families; config.CIDR.IsValid() && !slices.Equal(families.Values(), []cluster.Family{cluster.FamilyOf(config.CIDR.Addr())}) {
		problems.Addf(families.Pos, "give pods only the family of services.cidrs", "nodeadm cannot express pods of the families %v: a node has only that of the service range", families.Values())
	}
}
