// Package nomad reads and renders the bridge network of a Nomad client's configuration.
package nomad

import (
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

const target = "nomad"

// The keys of the client block that decide flows.
const (
	hairpinKey = "bridge_network_hairpin_mode"
	// poolMeta is the key of the client's meta by which our agent, too, finds its pool.
	poolMeta = "plumbline.pool"
)

func subnetKey(f cluster.Family) string {
	return cluster.Pick(f, "bridge_network_subnet", "bridge_network_subnet_ipv6")
}

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{Name: "a Nomad client's configuration (HCL or JSON)", IsFile: recognize, Together: true, Read: read}}
}

// Targets lists what the package renders.
func Targets() []convert.Target {
	const summary = `a client block for Nomad's mode = "bridge"`
	return []convert.Target{{Name: target, Summary: summary, Render: func(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
		named := len(pools) < len(c.Nodes)
		return convert.PerPool(target, summary, func(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) { return render(c, pool, named) }).Render(c, pools)
	}}}
}
