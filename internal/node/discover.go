package node

import (
	"context"
	"net/netip"
	"os"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
)

// Discover finds what a node of the pool would tell its kubelet; d is nil if there are no files.
// With a [*discover.MissingError] it still returns all that it found.
func Discover(ctx context.Context, d *cluster.Description, pool string, q discover.Question) (*discover.Answer, error) {
	needed := []discover.Setting{discover.NodeIP, discover.IPFamily, discover.ClusterDNS}
	onNomad := d != nil && d.Orchestrator.V == cluster.Nomad
	if onNomad {
		needed = needed[:1]
	} else if !q.Any() {
		q.Kubeconfig = ownKubeconfig()
	}
	if d != nil {
		// Nothing here needs the pods' ranges.
		open := cluster.Description{Pods: cluster.Pods{CIDRs: cluster.List[netip.Prefix]{Source: cluster.UnknownAt(d.Pos)}}}
		c, err := cluster.Resolve(cluster.Merge(open, *d))
		if err != nil {
			return nil, err
		}
		p, err := c.Pool(pool)
		if err != nil {
			return nil, err
		}
		q.Describe(*d, c, p)
	}
	found, err := discover.Find(ctx, q)
	if err != nil {
		return nil, err
	}
	if onNomad {
		found.MaxPods = discover.Found[int]{}
	}
	return found, found.Require(discover.NodeWays(needed...))
}

// ownKubeconfig returns the kubelet's, if that is in one of the usual places.
func ownKubeconfig() string {
	for _, path := range []string{"/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig"} {
		if exists(path) {
			return path
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
