package cilium

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Config is what makes Cilium do as a pool says.
type Config struct {
	// Keys are those of cilium-config, with the spec's options last.
	Keys convert.Settings
	// MasqAgent is the file of Cilium's ip-masq-agent, if one range per family cannot hold what is spared.
	MasqAgent *ipmasq.File

	notes convert.Settings
}

// Get returns the value of a key, or "".
func (c Config) Get(key string) string { return c.Keys.Get(key) }

type configurer struct {
	Config
	convert.Limits
	cluster *cluster.Cluster
	pool    *cluster.Pool
	pods    *cluster.Pods
	options convert.Settings
}

// Configure works out Cilium's keys. They hold no combination that stops the agent. Problems name the target.
func Configure(target string, c *cluster.Cluster, pool *cluster.Pool) (Config, cluster.Problems) {
	w := configurer{Limits: convert.Limits{Target: target}, cluster: c, pool: pool, pods: &pool.Pods}
	if w.limits(); len(w.Problems) > 0 {
		return Config{}, w.Problems
	}
	w.options.AddOptions(w.pods, isSwitch)
	w.addresses()
	w.routing()
	w.masquerade()
	w.Keys.Add(policyKey, map[bool]string{true: "default", false: "never"}[w.pods.NetworkPolicy.V], w.pods.NetworkPolicy.Pos)
	if len(w.pods.Alongside.Items) > 0 {
		w.Keys.Switch(exclusiveKey, false, w.pods.Alongside.Pos)
	}
	w.Keys.AddOptions(w.pods, isSwitch)
	if len(w.Problems) == 0 {
		w.refusals()
	}
	return w.Config, w.Problems
}

func isSwitch(name string) bool {
	k, _ := lookUp(name)
	return k.form == toggle || name == "kube-proxy-replacement"
}

func (w *configurer) limits() {
	p := w.pods
	// Ours differs from Cilium only in what it masquerades and tunnels.
	alike := p.Dataplane.V == cluster.Plumbline && len(p.Options) == 0 && !p.Tunnels() && len(p.Masquerade.Always.Items) == 0 &&
		!slices.ContainsFunc(p.Families.Values(), func(f cluster.Family) bool { return p.Masquerade.Of(f).V })
	w.Refuse(p.Dataplane.V != cluster.Cilium && !alike, p.Dataplane.Pos, "set pods.dataplane to cilium, so that what is checked is what is rendered",
		"dataplane %s, whose flows are not Cilium's", p.Dataplane.V)
	w.Refuse(w.cluster.Orchestrator.V != cluster.Kubernetes, w.cluster.Orchestrator.Pos, "render nomad or cni", "orchestrator %s", w.cluster.Orchestrator.V)
	w.Refuse(p.Addresses.V == cluster.NodeLocal || p.Addresses.Unknown && p.Options[ipamKey].V == "", p.Addresses.Pos,
		"use node-blocks, aws-eni or gcp-alias", "addresses: %s", convert.Shown(p.Addresses))
	w.Refuse(p.Addresses.V == cluster.AWSENI && p.Has(cluster.IPv6), p.Families.Pos, "use IPv4, or node-blocks", "IPv6 addresses from ENIs")
	w.Refuse(p.Link.V != cluster.Routed, p.Link.Pos, "use link: routed", "link: %s", p.Link.V)
	w.Refuse(!p.Hairpin.V, p.Hairpin.Pos, "set hairpin to true", "pods without hairpin")
	w.Refuse(p.HasIPv4Egress(), p.IPv4Egress.Pos, "give the subnets DNS64 and NAT64, or the pods IPv4 addresses", "ipv4Egress")
	w.Refuse(len(p.Chain.Items) > 0 || p.Template.IsSet(), p.Chain.Pos.Or(p.Template.Pos), "remove it", "a chain or template of CNI plugins")
	for key, option := range p.Options {
		w.Refuse(!configMapKey.MatchString(key) || strings.HasPrefix(key, "..") || key == ".", option.Pos, "use letters, digits, hyphens, underscores and dots",
			"the option %s, which cannot be a ConfigMap's key", document.Quote(key))
	}
	if p.Addresses.V != cluster.NodeBlocks {
		return
	}
	first := p.Routing.Of(p.Families.Items[0].V)
	for _, f := range p.Families.Values() {
		routing := p.Routing.Of(f)
		w.Refuse(routing.Unknown || routing.V == cluster.CrossSubnet, routing.Pos, "use tunnel or direct", "routing: %s", convert.Shown(*routing))
		w.Refuse(routing.V != first.V, routing.Pos, "give both the same", "a routing for each family")
	}
	w.Refuse(p.Tunnels() && p.Tunnel.V != cluster.VXLAN && p.Tunnel.V != cluster.Geneve, p.Tunnel.Pos,
		"use vxlan or geneve; for encryption, add the option "+wireGuardKey, "tunnel: %s", p.Tunnel.V)
}

func (w *configurer) addresses() {
	p, at := w.pods, w.pods.Addresses.Pos
	for _, f := range cluster.Families() {
		w.Keys.Switch(familyKey(f), p.Has(f), p.Families.Pos)
	}
	if families := p.Families.Values(); len(families) > 1 && families[0] == cluster.IPv6 {
		w.notes.Add(familiesNote, "ipv6 ipv4", p.Families.Pos)
	}
	ipam := strings.ToLower(strings.TrimSpace(w.options.Get(ipamKey)))
	switch {
	case p.Addresses.Unknown:
	case p.Addresses.V == cluster.AWSENI:
		w.Keys.Add(ipamKey, "eni", at)
		w.Keys.Switch("auto-create-cilium-node-resource", true, at)
		w.Keys.Switch("enable-endpoint-routes", true, at)
		w.Keys.Switch(prefixesKey, w.pool.PrefixDelegation.V, w.pool.PrefixDelegation.Pos)
	case p.Addresses.V == cluster.NodeBlocks && p.CIDRs.Origin != cluster.Assumed && (ipam == "" || ipam == "cluster-pool"):
		w.Keys.Add(ipamKey, "cluster-pool", at)
		for _, f := range cluster.Families() {
			w.clusterPool(f)
		}
	default:
		w.Refuse(ipam == "cluster-pool", p.Options[ipamKey].Pos, "remove the option", "a cluster pool of ranges that are the cloud's, or unknown")
		w.Keys.Add(ipamKey, "kubernetes", at)
		w.noteBlocks()
	}
}

// clusterPool lists the ranges less the Services', which Cilium's operator would not skip.
func (w *configurer) clusterPool(f cluster.Family) {
	if !w.pods.Has(f) {
		return
	}
	size := w.pods.BlockSize.Of(f)
	var ranges []netip.Prefix
	for _, r := range f.Ranges(w.pods.CIDRs.Values()) {
		ranges = append(ranges, prefixes.Subtract([]netip.Prefix{r}, w.cluster.Services.CIDRs.Values())...)
	}
	ranges = slices.DeleteFunc(ranges, func(r netip.Prefix) bool { return r.Bits() > size.V })
	w.Refuse(len(ranges) == 0, size.Pos, "widen pods.cidrs, or make the blocks smaller", "%s ranges that hold no block of /%d", f.Title(), size.V)
	for _, r := range ranges {
		const mostBits = 16
		w.Refuse(f == cluster.IPv6 && size.V-r.Bits() > mostBits, w.pods.CIDRs.Pos, "use a /"+strconv.Itoa(size.V-mostBits)+" or narrower",
			"%s in blocks of /%d: the operator takes at most 65,536 IPv6 blocks to a range", r, size.V)
	}
	w.Keys.Add(poolKey(f), spacedRanges(ranges), w.pods.CIDRs.Pos)
	w.Keys.Add(blockKey(f), strconv.Itoa(size.V), size.Pos)
}

func spacedRanges(ranges []netip.Prefix) string {
	return strings.ReplaceAll(prefixes.Join(ranges), ",", "")
}

func (w *configurer) noteBlocks() {
	p := w.pods
	w.notes.Add(addressesNote, string(p.Addresses.V), p.Addresses.Pos)
	if p.CIDRs.Origin == cluster.Assumed {
		return
	}
	w.notes.Add(rangesNote, spacedRanges(p.CIDRs.Values()), p.CIDRs.Pos)
	for _, f := range p.Families.Values() {
		w.notes.Add(blockNote(f), strconv.Itoa(p.BlockSize.Of(f).V), p.BlockSize.Of(f).Pos)
	}
}

func (w *configurer) routing() {
	p, overhead := w.pods, 0
	routing := p.Routing.Of(p.Families.Items[0].V)
	var subnets []*cluster.Subnet
	for i := range w.cluster.Nodes {
		for _, name := range w.cluster.Nodes[i].Subnets.Values() {
			if s := w.cluster.Subnet(name); !slices.Contains(subnets, s) {
				subnets = append(subnets, s)
			}
		}
	}
	switch {
	case p.Addresses.Unknown:
	case p.Tunnels():
		w.Keys.Add(routingKey, "tunnel", routing.Pos)
		w.Keys.Add(tunnelKey, string(p.Tunnel.V), p.Tunnel.Pos)
		over := cluster.IPv4
		lacking := func(f cluster.Family) bool {
			return slices.ContainsFunc(subnets, func(s *cluster.Subnet) bool { return !s.Range(f).IsValid() })
		}
		if !lacking(cluster.IPv6) && (p.Families.Items[0].V == cluster.IPv6 || lacking(cluster.IPv4)) {
			over = cluster.IPv6
			w.Keys.Add("underlay-protocol", string(over), p.Families.Pos)
		}
		overhead = p.Tunnel.V.Overhead(over)
	default:
		w.Keys.Add(routingKey, "native", routing.Pos)
		direct := p.Addresses.V == cluster.NodeBlocks && w.cluster.Network.Provider.V.SharesLink()
		w.Keys.Switch(directKey, direct, routing.Pos)
		if direct && len(subnets) > 1 && w.options.Get(directKey) != "false" {
			w.Keys.Switch("direct-routing-skip-unreachable", true, routing.Pos)
		}
	}
	if p.MTU.V != 0 && !p.MTUIsOfLink() {
		w.Keys.Add(mtuKey, strconv.Itoa(p.MTU.V+overhead), p.MTU.Pos)
	}
}

// refusals judges the finished keys by the checker's own rules.
func (w *configurer) refusals() {
	pool := *w.pool
	p := &pool.Pods
	p.Dataplane.V, p.Options = cluster.Cilium, map[string]cluster.Value[string]{}
	for _, s := range w.Keys {
		p.Options[s.Key] = cluster.At(s.Value, s.Pos)
	}
	for _, f := range cluster.Families() {
		p.Masquerade.Of(f).V = w.Get(masqueradeKey(f)) == "true"
	}
	for _, r := range w.cluster.Refusals(&pool) {
		w.Refuse(true, r.Pos, "change or remove the option", "settings with which Cilium's agent stops: %s", r.Reason)
	}
	w.Refuse(p.Tunnels() && w.Get(directKey) == "true", p.Options[directKey].Pos, "remove the option, or use routing: direct",
		"settings with which Cilium's agent stops: %s is set beside a tunnel", directKey)
}
