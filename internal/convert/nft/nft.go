// Package nft renders a node's ruleset as the nft program reads it.
package nft

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const target = "nft"

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{convert.PerPool(target, "the nftables rules of a pool's first node, before its first pod", render)}
}

func render(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	p, l := &pool.Pods, convert.Limits{Target: target}
	l.Refuse(!p.Dataplane.V.Profile().Ours, p.Dataplane.Pos, "set pods.dataplane to plumbline", "the rules of dataplane %s, which writes its own", p.Dataplane.V)
	l.Refuse(p.Addresses.Unknown, p.Addresses.Pos, "set it", "addresses: unknown")
	l.Refuse(p.CIDRs.Origin == cluster.Assumed, p.CIDRs.Pos, "set pods.cidrs", "pods whose range is unknown")
	l.Refuse(p.Hairpin.Unknown, p.Hairpin.Pos, "set it", "hairpin: unknown")
	for _, f := range p.Families.Values() {
		l.Refuse(p.Masquerade.Of(f).Unknown, p.Masquerade.Of(f).Pos, "set it", "masquerade.%s: unknown", f)
	}
	if err := l.Problems.Err(); err != nil {
		return nil, err
	}
	nodes, err := fleet.New(c, fleet.PodsPerNode)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(nodes.Nodes, func(n *fleet.Node) bool { return n.Pool.Name.V == pool.Name.V })
	if l.Refuse(i < 0, pool.Pos, "render another with --pool", "the rules of pool %q, which has no node", pool.Name.V); i < 0 {
		return nil, l.Problems
	}
	node, err := plan.For(c, nodes.Nodes[i].Facts(nil))
	if err != nil {
		return nil, err
	}
	rules, err := ruleset(node)
	return []byte(head(node) + rules), err
}

func head(node *plan.Node) string {
	const first = "# The rules of a node before its first pod. Each pod adds elements to the sets.\n"
	if node.Network.Addresses == cluster.NodeLocal {
		return first
	}
	return first + "# This node's own blocks, addresses and links are examples; plumbline node up --dry-run shows a real one's.\n"
}
