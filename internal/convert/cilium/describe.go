package cilium

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// An agent is Cilium's configuration by its own keys, and what follows from it.
type agent struct {
	convert.Reading
	keys map[string]cluster.Value[string]
	// notes are the annotations of the last file that has any.
	notes field.Field
}

func newAgent(at cluster.Pos) *agent {
	a := &agent{keys: map[string]cluster.Value[string]{}}
	a.Description.Pos = at
	return a
}

// olderKeys maps the keys of earlier releases to today's.
func olderKeys() map[string]string {
	return map[string]string{"masquerade": masqueradeKey(cluster.IPv4), "native-routing-cidr": nativeKey(cluster.IPv4)}
}

// take reads a mapping of the agent's keys. Only those that bear on flows are kept, as others may hold secrets.
func (a *agent) take(data field.Field) {
	for _, entry := range data.Entries() {
		_, isKnown := lookUp(entry.Key)
		if isKnown || olderKeys()[entry.Key] != "" || slices.Contains([]string{"tunnel", wireGuardKey, ipsecKey}, entry.Key) {
			// An empty value takes back an earlier file's.
			delete(a.keys, entry.Key)
			a.set(entry.Key, field.Read(data.Key(entry.Key), spaced))
		}
	}
}

func spaced(n *document.Node) (string, error) {
	var all []string
	for _, item := range n.Elements() {
		word, err := field.Filled(item)
		if err != nil {
			return "", err
		}
		all = append(all, strings.Fields(word)...)
	}
	return strings.Join(all, " "), nil
}

func (a *agent) set(key string, v cluster.Value[string]) {
	if v.V != "" {
		a.keys[key] = v
	}
}

func (a *agent) orDefault(key, value string, at cluster.Pos) {
	if !a.keys[key].IsSet() {
		a.keys[key] = cluster.DefaultAt(value, at)
	}
}

func (a *agent) on(key string) bool {
	on, _ := convert.SwitchWord(a.keys[key].V)
	return on
}

func (a *agent) is(key, value string) bool { return strings.EqualFold(a.keys[key].V, value) }

func (a *agent) assume(format string, args ...any) {
	a.Description.Assumptions = append(a.Description.Assumptions, fmt.Sprintf(format, args...))
}

// modernize gives today's keys the values of those that they replaced.
func (a *agent) modernize() {
	for _, old := range slices.Sorted(maps.Keys(olderKeys())) {
		v, today := a.keys[old], olderKeys()[old]
		if delete(a.keys, old); v.IsSet() && !a.keys[today].IsSet() {
			a.keys[today] = v
			a.assume("Cilium is old enough to know %q (%s); later releases ignore it, and read %q.", old, v.Pos, today)
		}
	}
	if tunnel := a.keys["tunnel"]; tunnel.IsSet() && !a.keys[routingKey].IsSet() {
		a.keys[routingKey] = field.Following(tunnel.Source, "native")
		if !a.is("tunnel", "disabled") {
			a.keys[routingKey], a.keys[tunnelKey] = field.Following(tunnel.Source, "tunnel"), tunnel
		}
	}
}

// describe turns the keys into fields where a spec has them, so that a later spec can overrule them, and else into options.
func (a *agent) describe() convert.Reading {
	d, at := &a.Description, a.Description.Pos
	a.modernize()
	for _, def := range [][2]string{
		{ipamKey, "cluster-pool"}, {routingKey, "tunnel"}, {tunnelKey, "vxlan"}, {policyKey, "default"}, {bpfKey, "false"},
		{masqueradeKey(cluster.IPv4), "true"}, {masqueradeKey(cluster.IPv6), "true"},
	} {
		a.orDefault(def[0], def[1], at)
	}
	pool, problems := cluster.Cilium.Interpret(a.keys)
	a.Problems = append(a.Problems, problems...)
	if a.chained(pool.Pods.NetworkPolicy) {
		return a.Reading
	}
	pods := &d.Pods
	*pods = pool.Pods
	pods.Pos, pods.Dataplane = at, cluster.At(cluster.Cilium, at)
	pods.MTU = cluster.Value[int]{} // the key is the link's MTU, so it stays an option
	pods.Masquerade = cluster.Masquerade{Pos: pods.Masquerade.IPv4.Pos, IPv4: pods.Masquerade.IPv4, IPv6: pods.Masquerade.IPv6}
	pods.Options = map[string]cluster.Value[string]{}
	for _, k := range known() {
		if v := a.keys[k.name]; k.option && v.IsSet() {
			pods.Options[k.name] = v
		}
	}
	a.addresses(pool.PrefixDelegation)
	a.routing()
	for _, f := range cluster.Families() {
		// The chart writes both switches, whatever the families, so an idle one is no mistake.
		if !pods.Has(f) && (f == cluster.IPv6 || pods.Families.IsSet()) {
			pods.Masquerade.Of(f).Origin = cluster.Default
		}
	}
	return a.Reading
}

// chained handles a Cilium that runs behind another plugin, which then decides the flows.
func (a *agent) chained(policy cluster.Value[bool]) bool {
	mode := a.keys[chainingKey]
	if !(&cluster.Pods{Dataplane: cluster.At(cluster.Cilium, mode.Pos), Options: a.keys}).Sharing().Chained {
		return false
	}
	before, ok := map[string]cluster.Dataplane{"aws-cni": cluster.AmazonVPC, "flannel": cluster.Flannel}[strings.ToLower(mode.V)]
	if !ok {
		before = cluster.OtherDataplane
	}
	a.Fallback.Pods = cluster.Pods{Pos: mode.Pos, Dataplane: cluster.DefaultAt(before, mode.Pos)}
	a.Description.Pods.NetworkPolicy = cluster.DefaultAt(policy.V, policy.Pos)
	a.assume("Cilium is chained to another plugin (%s), which addresses, routes and masquerades the pods.", mode.Pos)
	return true
}

func (a *agent) addresses(prefixDelegation cluster.Value[bool]) {
	pods, ipam := &a.Description.Pods, a.keys[ipamKey]
	switch {
	case pods.Addresses.V == cluster.AWSENI:
		a.Description.Nodes = []cluster.Pool{{Pos: ipam.Pos, PrefixDelegation: field.OrDefault(prefixDelegation, false, ipam.Pos)}}
	case !a.is(ipamKey, "cluster-pool"):
		// The blocks come from elsewhere, and another file may know them for alias ranges.
		pods.Options[ipamKey] = ipam
		if pods.Addresses.Known() {
			pods.Addresses = enum[cluster.AddressSource](a.notes.Key(addressesNote))
			pods.CIDRs = list(a.notes.Key(rangesNote), (*document.Node).Prefix)
			for _, f := range cluster.Families() {
				*pods.BlockSize.Of(f) = a.notes.Key(blockNote(f)).Int()
			}
		}
	}
	if order := list(a.notes.Key(familiesNote), word[cluster.Family]); len(order.Items) == 2 && len(pods.Families.Items) == 2 {
		pods.Families = order
	}
	pods.CIDRs.Items = slices.DeleteFunc(pods.CIDRs.Items, func(r cluster.Value[netip.Prefix]) bool {
		return pods.Families.IsSet() && !pods.Has(cluster.FamilyOf(r.V.Addr()))
	})
}

func (a *agent) routing() {
	pods := &a.Description.Pods
	native, wireGuard := pods.Routing.IPv4.V == cluster.Direct, a.keys[wireGuardKey]
	switch {
	case pods.Addresses.V.Cloud() != "" || pods.Addresses.Unknown:
		pods.Routing, pods.Tunnel = cluster.PerFamily[cluster.Routing]{}, cluster.Value[cluster.Tunnel]{}
	case native && a.on(wireGuardKey):
		pods.Routing = cluster.Both(field.Following(wireGuard.Source, cluster.Tunnelled))
		pods.Tunnel = field.Following(wireGuard.Source, cluster.WireGuard)
		return
	case native:
		pods.Tunnel = cluster.Value[cluster.Tunnel]{}
		if !a.on(directKey) {
			a.assume("Cilium has neither a tunnel (%s) nor %s; something else is taken to give nodes their routes to each other's pods.", pods.Routing.IPv4.Pos, directKey)
		}
	}
	for _, key := range []string{wireGuardKey, ipsecKey} {
		if a.on(key) {
			a.assume("The overhead of Cilium's encryption (%s) is not counted in the MTU.", a.keys[key].Pos)
		}
	}
}

type textual[T any] interface {
	*T
	UnmarshalText(text []byte) error
}

func word[T any, P textual[T]](n *document.Node) (T, error) {
	var v T
	err := P(&v).UnmarshalText([]byte(n.Text))
	return v, err
}

func enum[T any, P textual[T]](f field.Field) cluster.Value[T] { return field.Read(f, word[T, P]) }

// list reads an annotation's values, which spaces part.
func list[T any](f field.Field, as func(*document.Node) (T, error)) cluster.List[T] {
	var values []cluster.Value[T]
	for part := range strings.FieldsSeq(f.Text()) {
		item := f
		item.Node = &document.Node{Kind: document.Scalar, Pos: f.Node.Pos, Text: part}
		values = append(values, field.Read(item, as))
	}
	return field.ListOf(values...)
}
