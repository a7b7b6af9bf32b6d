package ipmasq

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// DefaultLimit is how many ranges the agent takes unless cidrLimit says otherwise.
const DefaultLimit = 64

// A Config is the agent's configuration. What a file leaves out is unset until [Config.OverDefaults].
type Config struct {
	Pos                cluster.Pos
	NonMasqueradeCIDRs cluster.List[netip.Prefix]
	// MasqueradeCIDRs are masqueraded even where the other list has them. Only our own agent knows the key.
	MasqueradeCIDRs   cluster.List[netip.Prefix]
	CIDRLimit         cluster.Value[int]
	MasqLinkLocal     cluster.Value[bool]
	MasqLinkLocalIPv6 cluster.Value[bool]
	ResyncInterval    cluster.Value[time.Duration]
	// Ignored are the keys that the agent passes over.
	Ignored []cluster.Remark
	// Mistyped are values whose meaning is plain, but for which upstream rejects the file.
	Mistyped cluster.Problems
}

const (
	listKey   = "nonMasqueradeCIDRs"
	alwaysKey = "masqueradeCIDRs"
)

func keys() []string {
	return []string{listKey, alwaysKey, "cidrLimit", "masqLinkLocal", "masqLinkLocalIPv6", "resyncInterval"}
}

func isKey(word string) bool {
	return slices.ContainsFunc(keys(), func(key string) bool { return strings.EqualFold(key, word) })
}

// Parse reads a file of YAML or JSON. An empty one sets nothing.
func Parse(name string, data []byte) (Config, cluster.Problems) {
	documents, problems := document.Parse(name, data)
	return first(cluster.Pos{File: name, Line: 1, Column: 1}, documents, problems)
}

// ParseText reads a file that is a string in another, such as a ConfigMap's value, with that one's positions.
func ParseText(text *document.Node) (Config, cluster.Problems) {
	documents, problems := text.Embedded()
	return first(text.Pos, documents, problems)
}

func first(at cluster.Pos, documents []*document.Node, problems cluster.Problems) (Config, cluster.Problems) {
	if len(documents) == 0 {
		return Config{Pos: at}, problems
	}
	c, further := Decode(documents[0])
	for _, extra := range documents[1:] {
		c.Ignored = append(c.Ignored, cluster.Remark{Kind: cluster.ConfigUnread, Pos: extra.Pos, Message: "ip-masq-agent reads only the first document of its file"})
	}
	return c, append(problems, further...)
}

// Decode reads one document. Keys match in any letter case.
func Decode(root *document.Node) (Config, cluster.Problems) {
	var problems cluster.Problems
	c, top := Config{Pos: root.Pos}, field.Root(root, &problems)
	if root.Kind != document.Mapping {
		problems.Addf(root.Pos, "write keys such as "+listKey, "ip-masq-agent's configuration: %v", root.Mismatch("a mapping"))
		return c, problems
	}
	seen := map[string]bool{}
	for _, entry := range root.Fields {
		switch folded := strings.ToLower(entry.Key); {
		case !isKey(entry.Key):
			c.Ignored = append(c.Ignored, cluster.Remark{Kind: cluster.KeyIgnored, Pos: entry.Pos,
				Message: fmt.Sprintf("ip-masq-agent ignores the key %s: %s", document.Quote(entry.Key), spelling.Hint(entry.Key, keys()))})
		case seen[folded]:
			problems.Addf(entry.Pos, "keep one of them", "key %s is given twice, as letter case makes no difference", document.Quote(entry.Key))
		default:
			seen[folded] = true
		}
	}
	c.NonMasqueradeCIDRs, c.MasqueradeCIDRs = c.list(top, listKey), c.list(top, alwaysKey)
	c.CIDRLimit = c.literal(top.AnyCase("cidrLimit")).Int()
	c.MasqLinkLocal = c.literal(top.AnyCase("masqLinkLocal")).Bool()
	c.MasqLinkLocalIPv6 = c.literal(top.AnyCase("masqLinkLocalIPv6")).Bool()
	c.ResyncInterval = field.Read(top.AnyCase("resyncInterval"), func(n *document.Node) (time.Duration, error) {
		d, err := time.ParseDuration(strings.TrimSpace(n.Text))
		if err != nil {
			return 0, n.Mismatch("a duration such as 60s")
		}
		return d, nil
	})
	return c, problems
}

// list reads ranges. A key with no value empties the list, as it does upstream.
func (c *Config) list(top field.Field, key string) cluster.List[netip.Prefix] {
	i := slices.IndexFunc(top.Node.Fields, func(e document.Field) bool { return strings.EqualFold(e.Key, key) })
	if i < 0 {
		return cluster.List[netip.Prefix]{}
	}
	entry := top.Node.Fields[i]
	if entry.Value.Kind == document.Scalar {
		c.Mistyped.Addf(entry.Pos, "put it in brackets", "%s is not a list", entry.Key)
	}
	list := top.Key(entry.Key).Prefixes()
	list.Source = cluster.Source{Pos: entry.Pos, Origin: cluster.Written}
	return list
}

// literal notes a quoted number or switch. Upstream's YAML takes words such as yes for switches.
func (c *Config) literal(f field.Field) field.Field {
	if text := f.Text(); text != "" && !f.Node.Literal && !slices.Contains([]string{"yes", "no", "on", "off", "y", "n"}, strings.ToLower(text)) {
		c.Mistyped.Addf(f.Pos, "remove the quotes", "%s is a string", f.Path)
	}
	return f
}

// OverDefaults fills in upstream's defaults. allReserved is its flag --nomasq-all-reserved-ranges.
func (c Config) OverDefaults(allReserved bool) Config {
	if !c.NonMasqueradeCIDRs.IsSet() {
		ranges := prefixes.Must("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
		if allReserved {
			ranges = cluster.ReservedRanges()
		}
		c.NonMasqueradeCIDRs = cluster.ListOf(cluster.Source{Pos: c.Pos, Origin: cluster.Default}, ranges...)
	}
	c.CIDRLimit = field.OrDefault(c.CIDRLimit, DefaultLimit, c.Pos)
	c.MasqLinkLocal = field.OrDefault(c.MasqLinkLocal, false, c.Pos)
	c.MasqLinkLocalIPv6 = field.OrDefault(c.MasqLinkLocalIPv6, false, c.Pos)
	c.ResyncInterval = field.OrDefault(c.ResyncInterval, time.Minute, c.Pos)
	return c
}

// Merge joins a directory's files as Azure's v2 agent does: lists are united, and a switch is on
// if any file has it on. The list starts empty, so the default one holds only if there is no file.
// Limits are per file, so ask each for its [Config.Rejections] first.
func Merge(files ...Config) Config {
	if len(files) == 0 {
		return Config{}
	}
	merged := Config{Pos: files[0].Pos}
	var spared, always []cluster.List[netip.Prefix]
	for _, c := range files {
		spared, always = append(spared, c.NonMasqueradeCIDRs), append(always, c.MasqueradeCIDRs)
		merged.MasqLinkLocal = either(merged.MasqLinkLocal, c.MasqLinkLocal)
		merged.MasqLinkLocalIPv6 = either(merged.MasqLinkLocalIPv6, c.MasqLinkLocalIPv6)
		merged.Ignored = append(merged.Ignored, c.Ignored...)
	}
	merged.NonMasqueradeCIDRs, merged.MasqueradeCIDRs = unite(spared), unite(always)
	if !merged.NonMasqueradeCIDRs.IsSet() {
		merged.NonMasqueradeCIDRs.Source = cluster.Source{Pos: merged.Pos, Origin: cluster.Default}
	}
	return merged
}

func either(a, b cluster.Value[bool]) cluster.Value[bool] {
	if a.V || !b.IsSet() {
		return a
	}
	return b
}

func unite(lists []cluster.List[netip.Prefix]) cluster.List[netip.Prefix] {
	var united cluster.List[netip.Prefix]
	seen := map[netip.Prefix]bool{}
	for _, list := range lists {
		if !united.IsSet() {
			united.Source = list.Source
		}
		for _, r := range list.Items {
			if !seen[r.V] {
				seen[r.V], united.Items = true, append(united.Items, r)
			}
		}
	}
	return united
}

// Rejections lists why the agent would refuse a file that could be parsed. ipv6 is its flag --enable-ipv6.
func (c Config) Rejections(ipv6 bool) cluster.Problems {
	problems := slices.Clone(c.Mistyped)
	ranges := slices.Concat(c.NonMasqueradeCIDRs.Items, c.MasqueradeCIDRs.Items)
	if limit := field.OrDefault(c.CIDRLimit, DefaultLimit, c.Pos).V; len(ranges) > limit {
		problems.Addf(c.NonMasqueradeCIDRs.Pos.Or(c.Pos), "raise cidrLimit, or join ranges", "there are %d ranges, and the limit is %d", len(ranges), limit)
	}
	if r, found := c.firstIPv6(); found && !ipv6 {
		problems.Addf(r.Pos, "remove it, or run the agent with --enable-ipv6", "%s is an IPv6 range, and IPv6 is not enabled", r.V)
	}
	return problems
}

func (c Config) firstIPv6() (cluster.Value[netip.Prefix], bool) {
	for _, r := range slices.Concat(c.NonMasqueradeCIDRs.Items, c.MasqueradeCIDRs.Items) {
		if r.V.Addr().Is6() {
			return r, true
		}
	}
	return cluster.Value[netip.Prefix]{}, false
}

// Masquerade is what the agent does with the configuration. What is unset stays so. IPv6 is on if a
// list has an IPv6 range, since the agent takes one only with --enable-ipv6.
func (c Config) Masquerade() cluster.Masquerade {
	m := cluster.Masquerade{
		Pos: c.Pos, IPv4: cluster.DefaultAt(true, c.Pos),
		Except: c.NonMasqueradeCIDRs, Always: c.MasqueradeCIDRs, LinkLocal: c.MasqLinkLocal,
	}
	if r, found := c.firstIPv6(); found {
		m.IPv6 = cluster.DefaultAt(true, r.Pos)
	}
	return m
}
