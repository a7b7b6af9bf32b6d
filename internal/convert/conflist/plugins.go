package conflist

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// ours reads the entry of plumbline-cni, whose keys have the spec's meanings.
func (r *reader) ours(n *network) {
	p, pods := n.main, &r.Description.Pods
	at := pods.Pos
	pods.Dataplane = cluster.At(cluster.Plumbline, at)
	if managed := p.AnyCase("managed").Bool(); managed.V {
		r.assume("%s only points at the plan that node up made (%s); the settings are in the spec that it was given.", n.file, managed.Pos)
		r.guessed.Addresses = field.Unknown[cluster.AddressSource](managed.Pos)
		return
	}
	r.refusedKeys(p, "cidrs", "link", "mtu", "hairpin", "masquerade", "ipv4Egress", "jobHairpin", "openFirewall", "managed", "stateDir", "runDir",
		"dns", "defaultRoute", "cniVersion", "cniVersions", "name", "type", "capabilities", "runtimeConfig", "args", "prevResult")
	before := len(r.Problems)
	if r.local(p.AnyCase("cidrs").Prefixes()); !pods.CIDRs.IsSet() && len(r.Problems) == before {
		r.Problems.Addf(at, `set "cidrs", for example to ["172.26.64.0/20"]`, "the network has no addresses for pods")
	}
	link := p.AnyCase("link").Choice(string(cluster.Routed), string(cluster.Bridge))
	pods.Link = field.OrDefault(field.Following(link.Source, cluster.Link(link.V)), cluster.Routed, at)
	pods.MTU = mtu(p)
	pods.Hairpin = field.OrDefault(p.AnyCase("hairpin").Bool(), true, at)
	pods.IPv4Egress, pods.JobHairpin, pods.OpenFirewall = p.AnyCase("ipv4Egress").Bool(), p.AnyCase("jobHairpin").Bool(), p.AnyCase("openFirewall").Bool()

	// The short form comes first, as it sets aside what earlier files said.
	m := p.AnyCase("masquerade")
	pods.Masquerade = cluster.Masquerade{Pos: m.Pos, All: cluster.DefaultAt(true, m.Pos)}
	if m.Given() && m.Node.Kind != document.Mapping {
		pods.Masquerade.All = m.Bool()
	} else if m.Given() {
		r.refusedKeys(m, "ipv4", "ipv6", "except", "always", "linkLocal")
		pods.Masquerade.IPv4, pods.Masquerade.IPv6, pods.Masquerade.LinkLocal = m.AnyCase("ipv4").Bool(), m.AnyCase("ipv6").Bool(), m.AnyCase("linkLocal").Bool()
		pods.Masquerade.Except, pods.Masquerade.Always = m.AnyCase("except").Prefixes(), m.AnyCase("always").Prefixes()
	}
	if !p.AnyCase("capabilities").AnyCase("portMappings").Bool().V {
		r.noPorts(n)
	}
}

func (r *reader) refusedKeys(in field.Field, known ...string) {
	for _, e := range in.Entries() {
		empty := e.Key == "ipam" && e.Value.Kind == document.Mapping && len(e.Value.Fields) == 0
		if !empty && !strings.HasPrefix(e.Key, "cni.dev/") && !slices.ContainsFunc(known, func(key string) bool { return strings.EqualFold(key, e.Key) }) {
			r.Problems.Addf(e.Pos, spelling.Hint(e.Key, known), "%s refuses the key %s", netconf.PluginName, document.Quote(e.Key))
		}
	}
}

func (r *reader) noPorts(n *network) {
	r.assume("No plugin in %s maps ports; the flows to hostport and self are those that one would give.", n.file)
}

// local gives the pods ranges that are the node's own.
func (r *reader) local(ranges cluster.List[netip.Prefix]) {
	pods := &r.Description.Pods
	pods.Addresses, pods.CIDRs = cluster.DefaultAt(cluster.NodeLocal, ranges.Pos.Or(pods.Pos)), ranges
	if ranges.IsSet() {
		pods.Families = cluster.ListOf(cluster.Source{Pos: ranges.Pos, Origin: cluster.Default}, cluster.FamiliesOf(ranges.Values())...)
	}
}

// mtu reads a plugin's MTU, where zero leaves it open.
func mtu(plugin field.Field) cluster.Value[int] {
	if n := plugin.AnyCase("mtu").Int(); n.V != 0 {
		return n
	}
	return cluster.Value[int]{}
}

// reference reads the bridge and ptp plugins. With host-local they forward as Nomad's bridge does, which is built from them.
func (r *reader) reference(n *network) {
	p, pods := n.main, &r.Description.Pods
	at, bridge := pods.Pos, typeOf(p) == "bridge"
	r.misspelt(p, "isGateway", "isDefaultGateway", "ipMasq", "hairpinMode", "promiscMode")
	pods.MTU = mtu(p)
	ipam := p.AnyCase("ipam")
	ranges := hostLocalRanges(ipam)
	defaultGateway := p.AnyCase("isDefaultGateway").Bool().V
	var routed []netip.Prefix
	for _, route := range ipam.AnyCase("routes").Items() {
		if to, err := netip.ParsePrefix(route.AnyCase("dst").Text()); err == nil {
			routed = append(routed, to.Masked())
		}
	}
	unrouted := slices.ContainsFunc(cluster.FamiliesOf(ranges.Values()), func(f cluster.Family) bool { return !slices.Contains(routed, f.Everything()) })
	switch {
	case typeOf(ipam) != "host-local" || !ranges.IsSet():
		r.opaque("The CNI file does not give the pods' addresses (%s), so their flows are unknown.", ipam.Pos)
		return
	case bridge && !defaultGateway && !p.AnyCase("isGateway").Bool().V:
		r.opaque("The node is not the bridge's gateway (%s), so what lies beyond the bridge is unknown.", p.AnyCase("isGateway").Pos)
		return
	case unrouted && (!bridge || !defaultGateway):
		r.opaque("The network gives pods no default route in some family (%s), so their flows may go by another, and are unknown.", ipam.Pos)
		return
	}
	r.local(ranges)
	pods.Dataplane = cluster.At(cluster.NomadBridge, at)
	pods.Masquerade.All = field.OrDefault(p.AnyCase("ipMasq").Bool(), false, at)
	pods.Masquerade.Pos = pods.Masquerade.All.Pos

	pods.Link, pods.Hairpin = cluster.At(cluster.Routed, at), cluster.DefaultAt(true, at)
	if bridge {
		hairpin := field.OrDefault(p.AnyCase("hairpinMode").Bool(), false, at)
		pods.Link.V, pods.Hairpin = cluster.Bridge, hairpin
		if promiscuous := p.AnyCase("promiscMode").Bool(); promiscuous.V && hairpin.V {
			r.Problems.Addf(promiscuous.Pos, "keep hairpinMode", "the bridge plugin refuses promiscMode together with hairpinMode")
		}
		if isolated := p.AnyCase("portIsolation").Bool(); isolated.V {
			r.assume("The bridge's ports are isolated (%s); the flow to neighbor is judged without that.", isolated.Pos)
		}
	}
	if portmap, found := n.find("portmap"); !found {
		r.noPorts(n)
	} else if snat := portmap.AnyCase("snat").Bool(); snat.IsSet() && !snat.V {
		pods.Hairpin = snat // the pod would get a packet from its own address
	}
}

// misspelt warns of a near miss, since the reference plugins pass over the keys that they don't know.
func (r *reader) misspelt(plugin field.Field, keys ...string) {
	slips := map[string]string{"hairpin": "hairpinMode", "masquerade": "ipMasq", "ipmasquerade": "ipMasq"}
	for _, e := range plugin.Entries() {
		near, ok := spelling.Closest(e.Key, keys)
		if meant := slips[strings.ToLower(e.Key)]; meant != "" {
			near, ok = meant, true
		}
		if ok && !strings.EqualFold(near, e.Key) && e.Value.Kind == document.Scalar && e.Key != "ipMasqBackend" {
			r.remark(cluster.KeyIgnored, e.Pos, "the %s plugin ignores the key %s: write %q", typeOf(plugin), document.Quote(e.Key), near)
		}
	}
}

func hostLocalRanges(ipam field.Field) cluster.List[netip.Prefix] {
	var ranges []cluster.Value[netip.Prefix]
	if typeOf(ipam) != "host-local" {
		return field.ListOf(ranges...)
	}
	pools := []field.Field{ipam}
	for _, set := range ipam.AnyCase("ranges").Items() {
		pools = append(pools, set.Items()...)
	}
	for _, pool := range pools {
		subnet := pool.AnyCase("subnet")
		if text := subnet.Text(); text != "" && text == strings.ToUpper(text) && !strings.ContainsAny(text, ".:/") {
			subnet.Fail(placeholder(text))
			continue
		}
		// Several pools may be parts of one subnet.
		if r := subnet.Prefix(); !slices.ContainsFunc(ranges, func(have cluster.Value[netip.Prefix]) bool { return have.V == r.V }) {
			ranges = append(ranges, r)
		}
	}
	return field.ListOf(ranges...)
}

type placeholder string

func (p placeholder) Error() string {
	return document.Quote(string(p)) + " is not a CIDR, and looks like the gap of an unrendered template: put the node's range in its place"
}

// opaque is for a network that the model has no terms for.
func (r *reader) opaque(format string, args ...any) {
	pods := &r.Description.Pods
	pods.Dataplane, pods.Addresses = cluster.At(cluster.OtherDataplane, pods.Pos), field.Unknown[cluster.AddressSource](pods.Pos)
	r.assume(format, args...)
}

// foreign reads the file of a dataplane that keeps most of its settings elsewhere.
func (r *reader) foreign(n *network) {
	p, pods := n.main, &r.Description.Pods
	dataplane, known := map[string]cluster.Dataplane{
		"cilium-cni": cluster.Cilium, "calico": cluster.Calico, "flannel": cluster.Flannel, "aws-cni": cluster.AmazonVPC,
	}[typeOf(p)]
	if !known {
		if near, ok := spelling.Closest(typeOf(p), []string{"bridge", netconf.PluginName}); ok {
			r.remark(cluster.ConfigUnread, pods.Pos, "a type is the name of a plugin's file, and %s is not %q", document.Quote(typeOf(p)), near)
		}
		r.guessed.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, pods.Pos)
		r.assume("Nothing is known here of how the plugin %s (%s) forwards.", document.Quote(typeOf(p)), pods.Pos)
		return
	}
	pods.Dataplane = cluster.At(dataplane, pods.Pos)
	r.guessed.Addresses = field.Unknown[cluster.AddressSource](pods.Pos)
	r.assume("The CNI file names %s (%s), whose ranges, routing and masquerade are set elsewhere.", dataplane, pods.Pos)
	switch dataplane {
	case cluster.Calico:
		pods.MTU = mtu(p)
		if policy := p.AnyCase("policy"); policy.Given() {
			pods.NetworkPolicy = cluster.At(typeOf(policy) == "k8s", policy.Pos)
		}
	case cluster.Flannel:
		delegate := p.AnyCase("delegate")
		pods.MTU, pods.Hairpin = mtu(delegate), field.OrDefault(delegate.AnyCase("hairpinMode").Bool(), false, delegate.Pos)
	case cluster.AmazonVPC:
		pods.MTU, r.guessed.Addresses = mtu(p), cluster.DefaultAt(cluster.AWSENI, pods.Pos)
		r.Fallback.Pods.Masquerade.IPv4 = field.Unknown[bool](pods.Pos)
	}
}
