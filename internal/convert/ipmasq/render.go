package ipmasq

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A File is a configuration as it is written.
type File struct {
	NonMasqueradeCIDRs []netip.Prefix `yaml:"nonMasqueradeCIDRs"`
	CIDRLimit          int            `yaml:"cidrLimit,omitempty"`
	MasqLinkLocal      bool           `yaml:"masqLinkLocal"`
	MasqLinkLocalIPv6  bool           `yaml:"masqLinkLocalIPv6"`
}

// For returns the file with which the agent masquerades as the pool says. Its CIDRLimit is
// [DefaultLimit], or more where the list needs it. Problems name the target.
func For(target string, c *cluster.Cluster, pool *cluster.Pool) (File, cluster.Problems) {
	e, problems := convert.Exempt(target, c, pool)
	ranges := e.Ranges
	// The agent has no switch for IPv4, and that for IPv6 is a flag.
	if !e.On[cluster.IPv4] {
		ranges = append(ranges, cluster.IPv4.Everything())
	}
	switch ipv6 := pool.Pods.Masquerade.IPv6; {
	case !pool.Pods.Has(cluster.IPv6):
	case !e.On[cluster.IPv6] && ipv6.Origin == cluster.Written:
		ranges = append(ranges, cluster.IPv6.Everything())
	case e.On[cluster.IPv6] && !cluster.IPv6.Range(ranges).IsValid():
		// With an IPv6 range, an agent that lacks the flag says so. Multicast is never masqueraded.
		ranges = append(ranges, netip.MustParsePrefix("ff00::/8"))
	}
	ranges = prefixes.Union(ranges)
	return File{ranges, max(DefaultLimit, len(ranges)), e.LinkLocal, e.LinkLocal}, problems
}

func render(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	file, problems := For(target, c, pool)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	head := "# kubectl -n kube-system create configmap ip-masq-agent --from-file=config=THIS_FILE\n"
	if cluster.IPv6.Range(file.NonMasqueradeCIDRs).IsValid() {
		head += "# The agent needs --enable-ipv6.\n"
	}
	if file.CIDRLimit > DefaultLimit {
		head += "# cidrLimit is raised, which needs ip-masq-agent 2.9 or later, or plumbline masq-agent. Azure's v2 ignores it.\n"
	}
	text, err := convert.YAML(file)
	return slices.Concat([]byte(head), text), err
}
