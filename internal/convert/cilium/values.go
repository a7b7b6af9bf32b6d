package cilium

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// telltales are values that no other chart has.
func telltales() []string {
	return []string{
		"ipam.mode", "ipam.operator", "eni.enabled", "gke.enabled", "aksbyocni.enabled", "routingMode", "tunnelProtocol", "autoDirectNodeRoutes",
		"enableIPv4Masquerade", "enableIPv6Masquerade", "ipv4NativeRoutingCIDR", "ipv6NativeRoutingCIDR", "egressMasqueradeInterfaces",
		"bpf", "ipMasqAgent", "kubeProxyReplacement", "k8sServiceHost", "policyEnforcementMode", "cni.exclusive", "cni.chainingMode",
		"hubble", "bgpControlPlane", "l2announcements", "rollOutCiliumPods", "encryption.nodeEncryption",
	}
}

// valuesIn finds the chart's values: the document itself, a parent chart's part of it, or those of a Flux or k3s object.
func valuesIn(root *document.Node, problems *cluster.Problems) (field.Field, bool) {
	top, quiet := field.Root(root, problems), field.Root(root, &cluster.Problems{})
	isCilium := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return path.Base(name) == "cilium" || name == "rke2-cilium" })
	}
	telling := func(f field.Field) bool {
		return slices.ContainsFunc(telltales(), func(at string) bool { return f.Get(at).Given() })
	}
	switch {
	case object.Is(root, "HelmRelease") && isCilium(quiet.Get("spec.chart.spec.chart").Text(), quiet.Get("spec.chartRef.name").Text()):
		return top.Get("spec.values"), true
	case (object.Is(root, "HelmChart") || object.Is(root, "HelmChartConfig")) && isCilium(object.Name(quiet), quiet.Get("spec.chart").Text()):
		content := top.Get("spec.valuesContent")
		if !content.Given() {
			return content, true
		}
		inner, further := content.Node.Embedded()
		if *problems = append(*problems, further...); len(inner) == 0 {
			return field.Field{}, true
		}
		return field.Root(inner[0], problems), true
	case root.TextOf("kind") != "" || root.TextOf("cniVersion") != "":
		return top, false
	case telling(quiet.Key("cilium")):
		return top.Key("cilium"), true
	default:
		return top, telling(quiet)
	}
}

func isValues(root *document.Node) bool {
	_, found := valuesIn(root, &cluster.Problems{})
	return found
}

// A chart is several files of values, of which the last wins, as with helm -f.
type chart []field.Field

func (c chart) get(path string) field.Field {
	var last field.Field
	for _, values := range c {
		last = values.Get(path).Or(last)
	}
	return last
}

func readValues(sources []convert.Source) convert.Reading {
	a := newAgent(sources[0].Root.Pos)
	var c chart
	for _, s := range sources {
		values, _ := valuesIn(s.Root, &a.Problems)
		c = append(c, values)
		a.misspelt(values)
		if from := field.Root(s.Root, &a.Problems).Key("spec"); object.Is(s.Root, "HelmRelease") && from.Key("valuesFrom").Given() {
			a.assume("The values that the release takes from elsewhere (%s) change no flow.", from.Key("valuesFrom").Pos)
		}
	}
	for _, k := range known() {
		a.set(k.name, value(c.get(k.value), k.form))
	}
	a.olderValues(c)
	a.chartDefaults(c)
	for _, values := range c {
		a.take(values.Key("extraConfig"))
	}
	a.notes = c.get("annotations")
	a.describe()
	if config := c.get("ipMasqAgent.config"); config.Given() && a.Description.Pods.HasBuiltInMasqAgent() {
		a.exemptions(config)
	}
	return a.Reading
}

func value(f field.Field, as form) cluster.Value[string] {
	switch as {
	case toggle:
		if on := f.Bool(); on.IsSet() {
			return field.Following(on.Source, strconv.FormatBool(on.V))
		}
	case number:
		if n := f.Int(); n.V != 0 {
			return field.Following(n.Source, strconv.Itoa(n.V))
		}
	default:
		return field.Read(f, spaced)
	}
	return cluster.Value[string]{}
}

// misspelt warns of values that Helm passes over without a word: one of the agent's keys, or the wrong letter case.
func (a *agent) misspelt(values field.Field) {
	for _, entry := range values.Entries() {
		for _, k := range known() {
			wrong := strings.EqualFold(entry.Key, k.value) || entry.Key == k.name && k.name != ipamKey
			if wrong && entry.Key != k.value {
				a.Description.Remarks = append(a.Description.Remarks, cluster.Remark{Kind: cluster.KeyIgnored, Pos: entry.Pos,
					Message: fmt.Sprintf("Cilium's chart ignores the value %s: write %q", document.Quote(entry.Key), k.value)})
			}
		}
	}
}

func (a *agent) olderValues(c chart) {
	a.set("tunnel", value(c.get("tunnel"), text))
	a.set("masquerade", value(c.get("masquerade"), toggle))
	a.set("native-routing-cidr", value(c.get("nativeRoutingCIDR"), text))
	for _, f := range cluster.Families() {
		if !a.keys[poolKey(f)].IsSet() {
			a.set(poolKey(f), value(c.get("ipam.operator.clusterPool"+f.Title()+"PodCIDR"), words))
		}
	}
	a.modernize()
}

// chartDefaults is where the chart's defaults differ from the agent's.
func (a *agent) chartDefaults(c chart) {
	at := a.Description.Pos
	for _, cloud := range [][2]string{{"gke", "kubernetes"}, {"azure", "azure"}, {"alibabacloud", "alibabacloud"}, {"eni", "eni"}} {
		if on := c.get(cloud[0] + ".enabled").Bool(); on.V {
			if ipam := a.keys[ipamKey]; !ipam.IsSet() || a.is(ipamKey, "cluster-pool") {
				a.keys[ipamKey] = field.Following(on.Source, cloud[1])
			}
			a.orDefault(routingKey, "native", on.Pos)
		}
	}
	if eni := c.get("eni.enabled").Bool(); eni.V && !a.keys[masqueradeKey(cluster.IPv4)].IsSet() {
		release := cmp.Or(c.get("upgradeCompatibility").Text(), c.get("image.tag").Text())
		var major, minor int
		_, err := fmt.Sscanf(strings.TrimPrefix(release, "v"), "%d.%d", &major, &minor)
		a.orDefault(masqueradeKey(cluster.IPv4), strconv.FormatBool(err == nil && major == 1 && minor < 18), eni.Pos)
		if err != nil {
			a.assume("Cilium's chart is 1.18 or later, in which eni.enabled (%s) turns masquerade off; before, it was on. Write enableIPv4Masquerade.", eni.Pos)
		}
	}
	for _, f := range cluster.Families() {
		a.orDefault(familyKey(f), strconv.FormatBool(f == cluster.IPv4), at)
		near := c.get("ipam").Pos.Or(at)
		a.orDefault(poolKey(f), cluster.Pick(f, "10.0.0.0/8", "fd00::/104"), near)
		a.orDefault(blockKey(f), cluster.Pick(f, "24", "120"), near)
	}
	if on := c.get("encryption.enabled").Bool(); on.V {
		key := ipsecKey
		if strings.EqualFold(c.get("encryption.type").Text(), "wireguard") {
			key = wireGuardKey
		}
		a.set(key, field.Following(on.Source, "true"))
	}
}

// exemptions reads the file of Cilium's ip-masq-agent, which has no limit.
func (a *agent) exemptions(config field.Field) {
	file, problems := ipmasq.Decode(config.Node)
	a.Problems, a.Description.Remarks = append(a.Problems, problems...), append(a.Description.Remarks, file.Ignored...)
	m := &a.Description.Pods.Masquerade
	m.Except, m.LinkLocal = file.NonMasqueradeCIDRs, file.MasqLinkLocal
}

func renderValues(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	config, problems := Configure(valuesTarget, c, pool)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var values convert.Map
	for _, k := range known() {
		if typed, ok := typed(config.Get(k.name), k.form); ok {
			path := strings.Split(k.value, ".")
			values.At(path[:len(path)-1]...).Set(path[len(path)-1], typed)
		}
		if k.name == ipamKey && config.Get(ipamKey) == "eni" {
			values.At("eni").Set("enabled", true)
		}
	}
	if config.MasqAgent != nil {
		values.At("ipMasqAgent").Set("config", config.MasqAgent)
	}
	for _, note := range config.notes {
		values.At("annotations").Set(note.Key, note.Value)
	}
	// The chart writes extraConfig last. An option that has a value of its own stands there too, for the chart's checks.
	for _, s := range config.Keys {
		if s.Option {
			values.At("extraConfig").Set(s.Key, s.Value)
		}
	}
	out, err := convert.YAML(&values)
	return slices.Concat([]byte("# helm upgrade --install cilium cilium/cilium -n kube-system -f THIS_FILE\n"), out), err
}

// typed gives a key's text the type that the chart's schema wants.
func typed(setting string, as form) (any, bool) {
	switch as {
	case toggle:
		return convert.SwitchWord(setting)
	case number:
		n, err := strconv.Atoi(strings.TrimSpace(setting))
		return n, err == nil
	case words:
		return strings.Fields(strings.ReplaceAll(setting, ",", " ")), setting != ""
	default:
		return setting, setting != ""
	}
}
