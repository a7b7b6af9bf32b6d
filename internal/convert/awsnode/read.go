package awsnode

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func container(set field.Field) (field.Field, bool) {
	return object.Container(set, func(c field.Field) bool {
		return c.Key("name").Text() == name || strings.Contains(c.Key("image").Text(), "amazon-k8s-cni:")
	})
}

func recognize(root *document.Node) bool {
	_, found := container(field.Root(root, &cluster.Problems{}))
	// A patch need not say what it is for.
	return found && (object.Is(root, "DaemonSet") || root.TextOf("kind") == "")
}

// read lays each DaemonSet over the one before, as a patch would lie.
func read(sources []convert.Source) convert.Reading {
	var r convert.Reading
	var assumptions []string
	env := map[string]cluster.Value[string]{}
	at := sources[0].Root.Pos
	policy := cluster.DefaultAt(false, at)
	for _, s := range sources {
		set := field.Root(s.Root, &r.Problems)
		c, _ := container(set)
		for _, variable := range c.Key("env").Items() {
			key := variable.Key("name").Text()
			// The others may hold secrets.
			if !slices.ContainsFunc(variables(), func(known string) bool { return strings.EqualFold(known, key) }) {
				continue
			}
			value := field.Read(variable.Key("value"), field.Filled)
			if env[key] = field.OrDefault(value, "", variable.Pos); variable.Key("valueFrom").Given() || strings.Contains(value.V, "$(") {
				env[key] = field.Unknown[string](variable.Pos)
			}
		}
		if from := c.Key("envFrom"); from.Given() {
			assumptions = append(assumptions, fmt.Sprintf("The variables that aws-node takes from elsewhere (%s) change no flow.", from.Pos))
		}
		if agent, ok := object.Container(set, func(c field.Field) bool { return c.Key("name").Text() == policyAgent }); ok {
			policy = field.OrDefault(object.Switch(agent, "enable-network-policy"), policy.V, agent.Pos)
		}
	}
	r.Description = Describe(env, at)
	r.Description.Pods.NetworkPolicy = policy
	r.Description.Assumptions = append(r.Description.Assumptions, assumptions...)
	r.Settle = func(all cluster.Description) cluster.Description {
		d := r.Description
		custom := env[customNetworking]
		if on, _ := strconv.ParseBool(custom.V); on && !slices.ContainsFunc(all.Nodes, func(p cluster.Pool) bool { return len(p.PodSubnets.Items) > 0 }) {
			d.Assumptions = append(slices.Clip(d.Assumptions), fmt.Sprintf(
				"Pods take their addresses from the subnets that ENIConfigs name (%s); until podSubnets gives them, the nodes' subnets stand in.", custom.Pos))
		}
		return d
	}
	return r
}

type describer struct {
	cluster.Description
	env map[string]cluster.Value[string]
}

// Describe returns what the VPC CNI does with its variables, of which some may be unknown. Like the
// CNI, it passes over a value that it cannot parse, and remarks on it. Defaults stand at the position.
func Describe(env map[string]cluster.Value[string], at cluster.Pos) cluster.Description {
	d := describer{env: map[string]cluster.Value[string]{}}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		d.take(key, env[key])
	}
	for _, def := range [][2]string{{externalSNAT, "false"}, {enableIPv6, "false"}, {prefixDelegation, "false"}, {ipv4Egress, "true"}, {linkMTU, "9001"}} {
		if !d.env[def[0]].IsSet() {
			d.env[def[0]] = cluster.DefaultAt(def[1], at)
		}
	}
	pool, _ := cluster.AmazonVPC.Interpret(d.env) // take let only sound values through
	d.Pos, d.Pods = at, pool.Pods
	d.Nodes = []cluster.Pool{{Pos: at, PrefixDelegation: pool.PrefixDelegation}}
	pods, m := &d.Pods, &d.Pods.Masquerade
	pods.Pos, pods.Dataplane, pods.Addresses = at, cluster.At(cluster.AmazonVPC, at), cluster.DefaultAt(cluster.AWSENI, at)
	m.Pos, m.IPv6 = m.IPv4.Pos.Or(at), cluster.DefaultAt(false, at)
	if !m.Except.IsSet() {
		m.Except.Source = cluster.Source{Pos: at, Origin: cluster.Default}
	}
	for _, key := range []string{excludedRanges, externalSNAT} {
		if v := d.env[key]; v.Unknown && (m.IPv4.V || key == externalSNAT) {
			m.IPv4 = field.Unknown[bool](v.Pos)
		}
	}
	// The manifest writes these whatever the family, so an idle one is no mistake.
	if pods.Has(cluster.IPv6) {
		m.IPv4.Origin = cluster.Default
	} else if pods.IPv4Egress.IsSet() {
		pods.IPv4Egress.Origin = cluster.Default
	}
	if v := d.env[ipv6Egress]; v.V == "true" && !pods.Has(cluster.IPv6) {
		d.assume("IPv4 pods reach IPv6 as their node (%s); those flows are not judged.", v.Pos)
	}
	if v := d.env[podENIs]; v.V == "true" {
		d.assume("Pods with security groups of their own (%s) are not judged.", v.Pos)
	}
	return d.Description
}

func (d *describer) assume(format string, args ...any) {
	d.Assumptions = append(d.Assumptions, fmt.Sprintf(format, args...))
}

func (d *describer) ignored(at cluster.Pos, format string, args ...any) {
	d.Remarks = append(d.Remarks, cluster.Remark{Kind: cluster.KeyIgnored, Pos: at, Message: "aws-node ignores " + fmt.Sprintf(format, args...)})
}

// take keeps a variable as the CNI would understand it.
func (d *describer) take(key string, v cluster.Value[string]) {
	i := slices.IndexFunc(variables(), func(known string) bool { return strings.EqualFold(known, key) })
	switch {
	case i < 0 || v.V == "" && !v.Unknown:
		return
	case variables()[i] != key:
		d.ignored(v.Pos, "the variable %s: write %s", document.Quote(key), variables()[i])
		return
	case v.Unknown:
		if key != externalSNAT && key != excludedRanges {
			d.assume("The value of %s comes from elsewhere (%s), and is left to the other files or the defaults.", key, v.Pos)
		}
	case slices.Contains(switches(), key):
		on, err := strconv.ParseBool(strings.TrimSpace(v.V))
		if err != nil {
			d.ignored(v.Pos, "%s, as %s is neither true nor false", key, document.Quote(v.V))
			return
		}
		v.V = strconv.FormatBool(on)
	case key == excludedRanges:
		v.V = prefixes.Join(d.ranges(v))
	default:
		if _, err := strconv.Atoi(strings.TrimSpace(v.V)); err != nil {
			d.ignored(v.Pos, "%s, as %s is not a number", key, document.Quote(v.V))
			return
		}
	}
	d.env[key] = v
}

func (d *describer) ranges(v cluster.Value[string]) []netip.Prefix {
	var ranges []netip.Prefix
	for item := range strings.SplitSeq(v.V, ",") {
		if r, err := netip.ParsePrefix(strings.TrimSpace(item)); err == nil && r.Addr().Is4() {
			ranges = append(ranges, r.Masked())
		} else if strings.TrimSpace(item) != "" {
			d.ignored(v.Pos, "%s in %s: write IPv4 CIDRs, with commas between them", document.Quote(item), excludedRanges)
		}
	}
	return ranges
}
