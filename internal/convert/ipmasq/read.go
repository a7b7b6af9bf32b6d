package ipmasq

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func recognize(root *document.Node) bool {
	top := field.Root(root, &cluster.Problems{})
	switch {
	case object.Is(root, "DaemonSet"):
		_, found := container(top)
		return found
	case object.Is(root, "ConfigMap"):
		return strings.HasSuffix(object.Name(top), configFile) || len(entries(top)) > 0
	default:
		return root.TextOf("kind") == "" && slices.ContainsFunc(root.Fields, func(e document.Field) bool { return isKey(e.Key) })
	}
}

// entries returns the values of a ConfigMap that are the agent's files.
func entries(configMap field.Field) []document.Field {
	named := strings.Contains(object.Name(configMap), v2Prefix)
	return slices.DeleteFunc(configMap.Key("data").Entries(), func(e document.Field) bool {
		if strings.HasPrefix(e.Key, v2Prefix) || named && e.Key == "config" {
			return false
		}
		if !strings.Contains(strings.ToLower(e.Value.Text), strings.ToLower(listKey)) {
			return true
		}
		inner, _ := e.Value.Embedded()
		return len(inner) == 0 || !slices.ContainsFunc(inner[0].Fields, func(e document.Field) bool { return isKey(e.Key) })
	})
}

// A file is one configuration, and where it was found.
type file struct {
	Config
	// configMap is empty for a bare file, whose key is its name.
	configMap, key string
}

type reader struct {
	convert.Reading
	files  []file
	daemon *daemon
}

func read(sources []convert.Source) convert.Reading {
	r := &reader{}
	r.Description.Pos = sources[0].Root.Pos
	for _, s := range sources {
		r.source(s)
	}
	r.Settle = r.settle
	return r.Reading
}

func (r *reader) source(s convert.Source) {
	add := func(configMap, key string, c Config, problems cluster.Problems) {
		r.Problems = append(r.Problems, problems...)
		r.files = slices.DeleteFunc(r.files, func(f file) bool { return configMap != "" && f.configMap == configMap && f.key == key })
		r.files = append(r.files, file{c, configMap, key})
	}
	switch top := field.Root(s.Root, &r.Problems); {
	case object.Is(s.Root, "DaemonSet"):
		r.daemon = readDaemon(top)
	case object.Is(s.Root, "ConfigMap"):
		name, found := field.OrDefault(top.Get("metadata.name").Word(), configFile, top.Pos).V, entries(top)
		for _, entry := range found {
			c, problems := ParseText(entry.Value)
			add(name, entry.Key, c, problems)
		}
		if len(found) == 0 {
			c := Config{Pos: top.Pos}
			for _, entry := range top.Key("data").Entries() {
				c.Ignored = append(c.Ignored, cluster.Remark{Kind: cluster.KeyIgnored, Pos: entry.Pos,
					Message: fmt.Sprintf("ip-masq-agent ignores the key %s: its whole file goes under the key \"config\"", document.Quote(entry.Key))})
			}
			add(name, "config", c, nil)
		}
	default:
		c, problems := Decode(s.Root)
		add("", filepath.Base(s.File), c, problems)
	}
}

// An outcome is the description being built, beside what the other files say.
type outcome struct {
	cluster.Description
	// builtIn is set if the agent is Cilium's own, which has no flags and no limit.
	builtIn bool
	gke     bool
}

func (o *outcome) unread(at cluster.Pos, format string, args ...any) {
	o.Remarks = append(o.Remarks, cluster.Remark{Kind: cluster.ConfigUnread, Pos: at, Message: fmt.Sprintf(format, args...)})
}

func (o *outcome) assume(format string, args ...any) {
	o.Assumptions = append(o.Assumptions, fmt.Sprintf(format, args...))
}

// settle works out the masquerade, whose defaults depend on the dataplane that the agent runs beside.
func (r *reader) settle(all cluster.Description) cluster.Description {
	o := outcome{Description: r.Description, gke: all.Pods.Dataplane.V == cluster.GKE, builtIn: r.daemon == nil && all.Pods.HasBuiltInMasqAgent()}
	told := func(p cluster.Pods) bool { return p.Dataplane.IsSet() || p.Addresses.IsSet() || p.CIDRs.Known() }
	if !told(all.Pods) && !slices.ContainsFunc(all.Nodes, func(p cluster.Pool) bool { return told(p.Pods) }) {
		o.Pods.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, o.Pos)
	}
	c, known := r.effective(&o)
	if !known {
		o.Pods.Masquerade = cluster.Masquerade{Pos: o.Pos, IPv4: field.Unknown[bool](c.Pos)}
		return o.Description
	}
	allReserved := o.gke || o.builtIn
	if r.daemon != nil {
		allReserved = r.daemon.allReserved.V
	} else if !allReserved && !c.NonMasqueradeCIDRs.IsSet() {
		o.assume("ip-masq-agent has no list (%s), and runs without --nomasq-all-reserved-ranges.", c.Pos)
	}
	m := c.OverDefaults(allReserved).Masquerade()
	switch {
	case o.builtIn:
		m.IPv4, m.IPv6 = cluster.Value[bool]{}, cluster.Value[bool]{} // Cilium's own switches decide
	case r.daemon != nil:
		m.IPv6 = cluster.DefaultAt(r.daemon.ipv6.V, r.daemon.ipv6.Pos.Or(r.daemon.pos))
	default:
		o.assume("An ip-masq-agent runs on every node and reads %s.", c.Pos.File)
	}
	if m.Always.IsSet() {
		o.assume("The agent is plumbline masq-agent, as no other knows %s (%s).", alwaysKey, m.Always.Pos)
	}
	o.Pods.Masquerade = m
	unlisted := prefixes.Subtract(cluster.IPv4.Ranges(all.Pods.CIDRs.Values()), m.Except.Values())
	if !o.builtIn && !o.gke && len(unlisted) > 0 {
		o.assume("Traffic between pods passes ip-masq-agent untouched, though its list (%s) lacks %s.", m.Except.Pos, prefixes.Join(unlisted))
	}
	return o.Description
}

// effective returns what the agent makes of the files. If that cannot be told, the position says why.
func (r *reader) effective(o *outcome) (c Config, known bool) {
	d := r.daemon
	files := slices.DeleteFunc(slices.Clone(r.files), func(f file) bool {
		unread := d != nil && !d.reads(f)
		if unread {
			o.unread(f.Pos, "the ip-masq-agent DaemonSet (%s) does not read the key %s of ConfigMap %s", d.pos, document.Quote(f.key), document.Quote(f.configMap))
		}
		return unread
	})
	// Without the DaemonSet, the names tell the agent: upstream's one file is also called ip-masq-agent.
	v2 := slices.ContainsFunc(files, func(f file) bool { return strings.HasPrefix(f.key, v2Prefix) && (f.configMap != "" || len(files) > 1) })
	if d != nil {
		v2 = d.v2
		missing := d.missing(r.files)
		if len(files) == 0 && (len(missing) > 0 && len(r.files) == 0 || d.elsewhere) {
			o.assume("The configuration of ip-masq-agent (%s) is not among the files, so what is masqueraded is unknown.", d.pos)
			return Config{Pos: d.pos}, false
		}
		for _, mount := range missing {
			o.assume("ConfigMap %s (%s) is not among the files, and is taken not to exist.", document.Quote(mount.Key("name").Text()), mount.Pos)
		}
	}
	if len(files) == 0 {
		return Config{Pos: d.pos}, true
	}
	if !v2 {
		files = files[len(files)-1:]
	}
	var configs []Config
	for _, f := range files {
		o.Remarks = append(o.Remarks, f.Ignored...)
		if v2 {
			f.CIDRLimit = cluster.Value[int]{}
		}
		rejections := f.Rejections(d == nil || d.ipv6.V)
		if o.builtIn {
			rejections = f.Mistyped
		}
		for _, p := range rejections {
			o.unread(p.Pos, "ip-masq-agent rejects the whole file, which leaves a new node without its rules: %s; %s", p.Message, p.Remedy)
		}
		if len(rejections) > 0 {
			return Config{Pos: rejections[0].Pos}, false
		}
		configs = append(configs, f.Config)
	}
	if v2 {
		return Merge(configs...), true
	}
	return configs[0], true
}
