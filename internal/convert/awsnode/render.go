package awsnode

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

var variableName = regexp.MustCompile(`^[-._a-zA-Z][-._a-zA-Z0-9]*$`)

// Variables returns the environment with which the VPC CNI does as the pool says, options last. Problems name the target.
func Variables(target string, c *cluster.Cluster, pool *cluster.Pool) (convert.Settings, cluster.Problems) {
	p, l := &pool.Pods, convert.Limits{Target: target}
	if limits(&l, c, pool); len(l.Problems) > 0 {
		return nil, l.Problems
	}
	e, problems := convert.Exempt(target, c, pool)
	l.Problems = append(l.Problems, problems...)
	m, ipv6 := &p.Masquerade, p.Has(cluster.IPv6)
	l.Refuse(e.On[cluster.IPv6], m.IPv6.Pos, "turn masquerade.ipv6 off, and list no IPv6 range under always", "IPv6 masquerade")
	// The CNI finds the VPC's ranges itself.
	vpc, excluded := m.Spared.Values(), e.Ranges
	if !e.LinkLocal && e.On[cluster.IPv4] {
		excluded = prefixes.Union(excluded, convert.LinkLocalRanges())
	}
	excluded = slices.DeleteFunc(cluster.IPv4.Ranges(excluded), func(r netip.Prefix) bool { return len(prefixes.Subtract([]netip.Prefix{r}, vpc)) == 0 })
	always := !ipv6 && cluster.IPv4.Range(m.Always.Values()).IsValid()
	for key, overruled := range map[string]bool{externalSNAT: always && !m.IPv4.V, excludedRanges: always || e.On[cluster.IPv4] && !e.LinkLocal} {
		l.Refuse(overruled && p.Options[key].IsSet(), p.Options[key].Pos, "use pods.masquerade in place of the option",
			"masquerade.always or linkLocal while the option %s overrules them", key)
	}

	var env convert.Settings
	env.Switch(enableIPv4, !ipv6, p.Families.Pos)
	env.Switch(enableIPv6, ipv6, p.Families.Pos)
	env.Switch(externalSNAT, !e.On[cluster.IPv4] && (!ipv6 || !m.IPv4.V), m.IPv4.Pos)
	env.Add(excludedRanges, strings.ReplaceAll(prefixes.Join(excluded), " ", ""), m.Except.Pos)
	if ipv6 {
		env.Switch(ipv4Egress, p.IPv4Egress.V, p.IPv4Egress.Pos)
	}
	env.Switch(prefixDelegation, pool.PrefixDelegation.V, pool.PrefixDelegation.Pos)
	env.Switch(customNetworking, len(pool.PodSubnets.Items) > 0, pool.PodSubnets.Pos)
	link := c.Subnet(pool.Subnets.Items[0].V).MTU
	for _, subnet := range pool.Subnets.Values() {
		if mtu := c.Subnet(subnet).MTU; mtu.V < link.V {
			link = mtu
		}
	}
	env.Add(linkMTU, strconv.Itoa(link.V), link.Pos)
	if p.MTU.V != 0 && p.MTU.Origin == cluster.Written {
		env.Add(podMTU, strconv.Itoa(p.MTU.V), p.MTU.Pos)
	}
	env.AddOptions(p, func(key string) bool { return slices.Contains(switches(), key) })
	l.Refuse(env.Get(enableIPv4) == env.Get(enableIPv6), p.Options[enableIPv4].Pos, "remove the option", "%s and %s that are both %s", enableIPv4, enableIPv6, env.Get(enableIPv6))
	return env, l.Problems
}

func limits(l *convert.Limits, c *cluster.Cluster, pool *cluster.Pool) {
	p := &pool.Pods
	// With ENIs, ours forwards as the VPC CNI does.
	alike := p.Dataplane.V == cluster.Plumbline && len(p.Options) == 0
	l.Refuse(p.Dataplane.V != cluster.AmazonVPC && !alike, p.Dataplane.Pos, "set pods.dataplane to amazon-vpc, so that what is checked is what is rendered",
		"dataplane %s, whose flows are not the VPC CNI's", p.Dataplane.V)
	l.Refuse(c.Orchestrator.V != cluster.Kubernetes, c.Orchestrator.Pos, "render nomad or cni", "orchestrator %s", c.Orchestrator.V)
	l.Refuse(p.Addresses.V != cluster.AWSENI, p.Addresses.Pos, "use aws-eni", "addresses: %s", convert.Shown(p.Addresses))
	l.Refuse(len(p.Families.Items) > 1, p.Families.Pos, "set pods.families to one", "pods with both families")
	l.Refuse(p.Has(cluster.IPv6) && !pool.PrefixDelegation.V, pool.PrefixDelegation.Pos, "turn prefixDelegation on", "IPv6 pods without prefixes")
	l.Refuse(p.Has(cluster.IPv6) && len(pool.PodSubnets.Items) > 0, pool.PodSubnets.Pos, "remove podSubnets", "IPv6 pods in subnets of their own")
	l.Refuse(!p.Hairpin.V, p.Hairpin.Pos, "set hairpin to true", "pods without hairpin")
	l.Refuse(len(p.Chain.Items) > 0 || p.Template.IsSet(), p.Chain.Pos.Or(p.Template.Pos), "remove it", "a chain or template of CNI plugins")
	for key, option := range p.Options {
		l.Refuse(!variableName.MatchString(key), option.Pos, "use letters, digits and underscores", "the option %s, which cannot name a variable", document.Quote(key))
	}
}

type variable struct {
	Name  string `yaml:"name"`
	Value string `yaml:"value"`
}

type containerPatch struct {
	Name string     `yaml:"name"`
	Args []string   `yaml:"args,omitempty"`
	Env  []variable `yaml:"env,omitempty"`
}

func render(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	env, problems := Variables(name, c, pool)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	head := "# kubectl -n kube-system patch daemonset aws-node --patch-file THIS_FILE\n"
	containers := []containerPatch{{Name: name}}
	for _, s := range env {
		containers[0].Env = append(containers[0].Env, variable{s.Key, escape(s.Value)})
	}
	if env.Get(customNetworking) == "true" {
		head += "# Each zone needs an ENIConfig that names its pod subnet.\n"
	}
	if policy := pool.Pods.NetworkPolicy.V; policy || pool.Pods.Has(cluster.IPv6) {
		// A patch replaces the whole list, so it holds the ports that the manifest gives too.
		containers = append(containers, containerPatch{Name: policyAgent, Args: []string{
			"--enable-ipv6=" + env.Get(enableIPv6), "--enable-network-policy=" + strconv.FormatBool(policy),
			"--metrics-bind-addr=:8162", "--health-probe-bind-addr=:8163",
		}})
		if policy {
			head += "# NetworkPolicy also needs enable-network-policy-controller: \"true\" in the ConfigMap amazon-vpc-cni.\n"
		}
	}
	var set convert.Map
	set.Set("apiVersion", "apps/v1").Set("kind", "DaemonSet").At("metadata").Set("name", name).Set("namespace", "kube-system")
	set.At("spec", "template", "spec").Set("containers", containers).
		Set("initContainers", []containerPatch{{Name: "aws-vpc-cni-init", Env: []variable{{enableIPv6, env.Get(enableIPv6)}}}})
	text, err := convert.YAML(&set)
	return slices.Concat([]byte(head), text), err
}
