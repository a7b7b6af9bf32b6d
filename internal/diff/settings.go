package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Replacement is what must be replaced for a change to take effect.
type Replacement string

// The replacements.
const (
	Nothing Replacement = "nothing"
	Pods    Replacement = "pods"
	Nodes   Replacement = "nodes" // and so their pods
)

// A Setting is a change to what nodes or pods are set up with.
type Setting struct {
	Name  string   `json:"name"`
	Pools []string `json:"pools"`
	// Before and After are empty for free text, which may hold secrets.
	Before   string      `json:"before"`
	After    string      `json:"after"`
	Replace  Replacement `json:"replace"`
	Reason   string      `json:"reason"`
	Position cluster.Pos `json:"position"`

	was cluster.Pos
}

// wholePool is the setting that changes when a pool goes.
const wholePool = "pool"

func (s Setting) sentence() string {
	switch {
	case s.Name == wholePool:
		return "the pool is removed or emptied"
	case s.Before == "":
		return s.Name + " changes"
	default:
		return fmt.Sprintf("%s changes from %s to %s", s.Name, s.Before, s.After)
	}
}

// A side is a pool in one version.
type side struct {
	world *reach.World
	*cluster.Pool
	mtus map[class]int
}

// changedSettings compares the pools by name. Pools that share a change share its entry.
func changedSettings(old, next *reach.World) []Setting {
	settings := []Setting{}
	oldMTUs, newMTUs := mtus(old), mtus(next)
	for i := range old.Cluster.Nodes {
		was := &old.Cluster.Nodes[i]
		changes := []Setting{{
			Name: wholePool, Before: "present", After: "absent", Replace: Nodes,
			Reason: "their pods move to the other pools", Position: next.Cluster.Nodes[0].Pos,
		}}
		if is, err := next.Cluster.Pool(was.Name.V); err == nil && is.Count.V == 0 && was.Count.V > 0 {
			changes[0].Position = is.Count.Pos
		} else if err == nil {
			changes = comparePools(side{old, was, oldMTUs}, side{next, is, newMTUs})
		}
		for _, s := range changes {
			j := slices.IndexFunc(settings, func(have Setting) bool {
				return have.Position == s.Position && have.sentence() == s.sentence() && have.Replace == s.Replace
			})
			if j < 0 {
				j, settings = len(settings), append(settings, s)
			}
			settings[j].Pools = append(settings[j].Pools, was.Name.V)
		}
	}
	return settings
}

// A reading is a setting's value in words. It is empty where the setting plays no part, or only stands in.
type reading struct {
	text string
	pos  cluster.Pos
}

func value[T any](v cluster.Value[T]) reading {
	switch {
	case v.Unknown:
		return reading{"unknown", v.Pos}
	case !v.IsSet():
		return reading{"unset", v.Pos}
	default:
		return reading{fmt.Sprint(v.V), v.Pos}
	}
}

func sequence[T any](l cluster.List[T]) reading { return words(l, func([]string) {}) }

func set[T any](l cluster.List[T]) reading { return words(l, slices.Sort) }

func words[T any](l cluster.List[T], arrange func([]string)) reading {
	if l.Origin == cluster.Assumed || l.Unknown {
		return reading{}
	}
	texts := make([]string, len(l.Items))
	for i, item := range l.Items {
		texts[i] = fmt.Sprint(item.V)
	}
	arrange(texts)
	return reading{cmp.Or(strings.Join(texts, ", "), "none"), l.Pos}
}

func (r reading) onlyIf(matters bool) reading {
	if !matters {
		return reading{}
	}
	return r
}

// A changeList gathers the settings in which two versions of a pool differ.
type changeList struct {
	old, next side
	settings  []Setting
}

// compare notes a setting if it has changed. A value that becomes known, or unknown, has not.
func (l *changeList) compare(name string, replace Replacement, reason string, read func(side) reading) {
	was, is := read(l.old), read(l.next)
	if was.text != is.text && !slices.ContainsFunc([]string{was.text, is.text}, func(s string) bool { return s == "" || s == "unknown" }) {
		l.settings = append(l.settings, Setting{
			Name: name, Before: was.text, After: is.text, Replace: replace, Reason: reason,
			Position: is.pos.Or(l.next.Pos).Or(l.next.world.Cluster.Pos), was: was.pos,
		})
	}
}

// conceal is compare for free text.
func (l *changeList) conceal(name string, replace Replacement, reason string, read func(side) reading) {
	n := len(l.settings)
	if l.compare(name, replace, reason, read); len(l.settings) > n {
		l.settings[n].Before, l.settings[n].After = "", ""
	}
}

const (
	atLaunch   = "it is fixed when a node is launched"
	atPodStart = "it is fixed when a pod starts"
	inPlace    = "running nodes take it when their dataplane is given the new settings"
)

func comparePools(old, next side) []Setting {
	l := changeList{old: old, next: next}
	l.addresses()
	l.wiring()
	l.masquerade()
	l.machines()
	options := slices.Concat(slices.Collect(maps.Keys(old.Pods.Options)), slices.Collect(maps.Keys(next.Pods.Options)))
	slices.Sort(options)
	for _, key := range slices.Compact(options) {
		l.conceal("pods.options."+key, Nothing, "the dataplane reads it when it restarts", func(s side) reading {
			option := s.Pods.Options[key]
			return reading{fmt.Sprint(option.IsSet(), option.V), option.Pos}
		})
	}
	return l.settings
}

func (l *changeList) addresses() {
	l.compare("pods.dataplane", Nodes, "the old one leaves its links, routes and rules behind", func(s side) reading { return value(s.Pods.Dataplane) })
	l.compare("pods.addresses", Nodes, "a node gets its pods' addresses when it joins", func(s side) reading { return value(s.Pods.Addresses) })
	was, is := &l.old.Pods, &l.next.Pods
	replace, reason := Pods, "a pod keeps its addresses for life"
	if is.Addresses.V.HasBlocks() {
		replace, reason = Nodes, "a node keeps its block for life"
	}
	l.compare("pods.families", replace, reason, func(s side) reading { return sequence(s.Pods.Families) })
	kept := len(prefixes.Subtract(was.CIDRs.Values(), is.CIDRs.Values())) == 0 && slices.Equal(was.Families.Values(), is.Families.Values())
	switch {
	case kept && (is.Addresses.V == cluster.GCPAlias || is.Addresses.V == cluster.NodeBlocks && is.Dataplane.V.Profile().LearnsRanges):
		replace, reason = Nothing, "the old blocks stay valid"
	case kept:
		replace, reason = Pods, "a node takes new ranges only once it is drained"
	}
	l.compare("pods.cidrs", replace, reason, func(s side) reading { return set(s.Pods.CIDRs).onlyIf(s.Pods.Addresses.V != cluster.AWSENI) })
	for _, f := range cluster.Families() {
		l.compare("pods.blockSize."+string(f), Nodes, "a node keeps its block for life", func(s side) reading {
			return value(*s.Pods.BlockSize.Of(f)).onlyIf(s.Pods.Addresses.V.HasBlocks() && s.Pods.Has(f))
		})
	}
	const resolver = "a pod keeps the resolver that it started with"
	stated := func(r reading) reading { return r.onlyIf(r.text != "none") } // or else it is discovered
	l.compare("services.cidrs", Pods, "a pod keeps the addresses of the API server and the resolver that it started with", func(s side) reading {
		return stated(sequence(s.world.Cluster.Services.CIDRs))
	})
	l.compare("services.dns", Pods, resolver, func(s side) reading { return stated(sequence(s.world.Cluster.Services.DNS)) })
	l.compare("clusterDNS", Pods, resolver, func(s side) reading { return sequence(s.ClusterDNS) })
}

func (l *changeList) wiring() {
	l.compare("pods.routing", Nothing, inPlace, func(s side) reading {
		var routings cluster.List[string]
		for _, f := range s.Pods.Families.Values() {
			routing := value(*s.Pods.Routing.Of(f))
			widen(&routings, cluster.ListOf(cluster.Source{}, routing.text))
			routings.Pos = routings.Pos.Or(routing.pos)
		}
		return sequence(routings).onlyIf(s.Pods.Addresses.V == cluster.NodeBlocks)
	})
	l.compare("pods.tunnel", Nothing, inPlace, func(s side) reading { return value(s.Pods.Tunnel).onlyIf(s.Pods.Tunnels()) })
	l.compare("pods.link", Pods, atPodStart, func(s side) reading { return value(s.Pods.Link) })
	l.compare("pods.mtu", Pods, atPodStart, func(s side) reading { return s.mtu(l.old) })
	l.compare("pods.ipv4Egress", Pods, atPodStart, func(s side) reading { return value(s.Pods.IPv4Egress).onlyIf(!s.Pods.Has(cluster.IPv4)) })
	profile := l.next.Pods.Dataplane.V.Profile()
	replace, reason := Pods, atPodStart
	if profile.Ours {
		replace, reason = Nothing, inPlace
	}
	l.compare("pods.hairpin", replace, reason, func(s side) reading { return value(s.Pods.Hairpin) })
	if replace, reason = Nothing, inPlace; profile.FixedAtBoot {
		replace, reason = Nodes, atLaunch
	}
	l.compare("pods.networkPolicy", replace, reason, func(s side) reading { return value(s.Pods.NetworkPolicy) })
	l.compare("pods.jobHairpin", Pods, atPodStart, func(s side) reading { return value(s.Pods.JobHairpin) })
	l.compare("pods.openFirewall", Nothing, inPlace, func(s side) reading { return value(s.Pods.OpenFirewall) })
	l.compare("pods.alongside", Pods, atPodStart, func(s side) reading { return set(s.Pods.Alongside) })
	l.conceal("pods.chain", Pods, atPodStart, func(s side) reading { return sequence(s.Pods.Chain) })
	l.conceal("pods.template", Pods, atPodStart, func(s side) reading { return value(s.Pods.Template) })
}

// mtu reads the MTUs that the pods get, at the line that makes them differ from the old side's.
func (s side) mtu(old side) reading {
	var sizes []string
	for _, name := range s.Subnets.Values() {
		if size, placed := s.mtus[class{s.Name.V, name}]; placed {
			sizes = append(sizes, strconv.Itoa(size))
		}
	}
	slices.Sort(sizes)
	link := func(s side) cluster.Value[int] { return s.world.Cluster.Subnet(s.Subnets.Items[0].V).MTU }
	pos := s.Pods.MTU.Pos
	switch {
	case len(sizes) == 0 || s.Pods.MTU.V != old.Pods.MTU.V:
	case len(old.Subnets.Items) > 0 && link(s).V != link(old).V:
		pos = link(s).Pos
	case s.Pods.Tunnel.V != old.Pods.Tunnel.V:
		pos = s.Pods.Tunnel.Pos
	case s.Pods.Tunnels() != old.Pods.Tunnels():
		pos = s.Pods.Routing.IPv4.Pos
	}
	return reading{strings.Join(slices.Compact(sizes), ", "), pos}
}

func (l *changeList) masquerade() {
	profile := l.next.Pods.Dataplane.V.Profile()
	replace, reason := Nothing, inPlace
	if profile.MasqueradesPerPod {
		replace, reason = Pods, atPodStart
	}
	l.compare("pods.masquerade.except", replace, reason, func(s side) reading { return set(s.Pods.Masquerade.Except) })
	l.compare("pods.masquerade.always", replace, reason, func(s side) reading { return set(s.Pods.Masquerade.Always) })
	l.compare("pods.masquerade.linkLocal", replace, reason, func(s side) reading { return value(s.Pods.Masquerade.LinkLocal) })
	if profile.FixedAtBoot {
		replace, reason = Nodes, atLaunch
	}
	for _, f := range cluster.Families() {
		l.compare("pods.masquerade."+string(f), replace, reason, func(s side) reading { return value(*s.Pods.Masquerade.Of(f)).onlyIf(s.Pods.Has(f)) })
	}
}

func (l *changeList) machines() {
	// Nodes can stay where their subnets do, be those renamed, widened or joined by others.
	places := func(name string, list func(side) cluster.List[string]) {
		stay := len(list(l.old).Items) > 0 || len(list(l.next).Items) == 0
		for _, was := range list(l.old).Values() {
			is := successor(l.old.world.Cluster.Subnet(was), l.next.world.Cluster.Network.Subnets)
			stay = stay && is != nil && slices.Contains(list(l.next).Values(), is.Name.V)
		}
		l.compare(name, Nodes, atLaunch, func(s side) reading {
			named := cluster.List[string]{Source: list(s).Source}
			for _, item := range list(s).Items {
				item.V += " (" + prefixes.Join(s.world.Cluster.Subnet(item.V).CIDRs.Values()) + ")"
				named.Items = append(named.Items, item)
			}
			return set(named).onlyIf(!stay)
		})
	}
	places("subnets", func(s side) cluster.List[string] { return s.Subnets })
	places("podSubnets", func(s side) cluster.List[string] { return s.PodSubnets })
	l.compare("instanceType", Nodes, atLaunch, func(s side) reading { return value(s.InstanceType).onlyIf(s.InstanceType.IsSet()) })
	l.compare("publicIP", Nodes, atLaunch, func(s side) reading {
		public := slices.ContainsFunc(s.Subnets.Values(), func(name string) bool { return s.HasPublicIP(s.world.Cluster.Subnet(name)).V })
		return reading{strconv.FormatBool(public), s.PublicIP.Pos}.onlyIf(l.old.PublicIP.IsSet() || l.next.PublicIP.IsSet())
	})
	l.compare("interfaces", Nodes, atLaunch, func(s side) reading {
		var nics cluster.List[string]
		for _, nic := range s.Interfaces {
			text := nic.Name.V + " in " + cmp.Or(nic.Subnet.V, nic.CIDR.V.String())
			if nic.DefaultRoute.V {
				text += " with the default route"
			}
			nics.Items, nics.Pos = append(nics.Items, cluster.At(text, nic.Pos)), nics.Pos.Or(nic.Pos)
		}
		return set(nics)
	})
	l.compare("nodeIP", Nodes, "a node's address is fixed when it joins", func(s side) reading { return value(s.NodeIP) })
	l.compare("prefixDelegation", Nodes, "ENIs keep the addresses that they have", func(s side) reading {
		return value(s.PrefixDelegation).onlyIf(s.Pods.Addresses.V == cluster.AWSENI)
	})
	l.compare("maxPods", Nothing, "the kubelet reads it when it restarts", func(s side) reading {
		return value(s.MaxPods).onlyIf(l.old.MaxPods.Origin == cluster.Written || l.next.MaxPods.Origin == cluster.Written)
	})
	const attribute = "the cloud can change it on a running instance"
	l.compare("sourceDestCheck", Nothing, attribute, func(s side) reading { return value(s.SourceDestCheck) })
	l.compare("metadataHopLimit", Nothing, attribute, func(s side) reading { return value(s.MetadataHopLimit) })
	l.compare("localRanges", Nothing, "they belong to other programs on the node", func(s side) reading { return set(s.LocalRanges) })
}
