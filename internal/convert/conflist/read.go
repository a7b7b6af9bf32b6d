package conflist

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/netconf"
)

// The oldest files have no cniVersion.
func recognize(root *document.Node) bool {
	top := field.Root(root, &cluster.Problems{})
	if root.TextOf("kind") != "" {
		return false
	}
	return top.AnyCase("cniVersion").Given() || top.AnyCase("cniVersions").Given() ||
		top.AnyCase("name").Given() && slices.ContainsFunc(pluginsOf(top), func(p field.Field) bool { return typeOf(p) != "" }) &&
			(top.AnyCase("plugins").Given() || top.AnyCase("ipam").Given() || top.AnyCase("delegate").Given() || typeOf(top) == "loopback")
}

func pluginsOf(top field.Field) []field.Field {
	if plugins := top.AnyCase("plugins"); plugins.Given() {
		return plugins.Items()
	}
	return []field.Field{top}
}

func typeOf(plugin field.Field) string { return plugin.AnyCase("type").Text() }

// A network is one file's list of plugins.
type network struct {
	file    string
	plugins []field.Field
	// main is the plugin that gives the pod its interface.
	main field.Field
	args field.Field
}

func (n *network) find(kind string) (field.Field, bool) {
	if i := slices.IndexFunc(n.plugins, func(p field.Field) bool { return typeOf(p) == kind }); i >= 0 {
		return n.plugins[i], true
	}
	return field.Field{}, false
}

type reader struct {
	convert.Reading
	networks []network
	// guessed is what holds only if no other file says what the pods' network is.
	guessed cluster.Pods
	// forKubernetes is where a file that we rendered says so.
	forKubernetes cluster.Value[string]
}

func (r *reader) assume(format string, args ...any) {
	r.Description.Assumptions = append(r.Description.Assumptions, fmt.Sprintf(format, args...))
}

func (r *reader) remark(kind cluster.RemarkKind, at cluster.Pos, format string, args ...any) {
	r.Description.Remarks = append(r.Description.Remarks, cluster.Remark{Kind: kind, Pos: at, Message: fmt.Sprintf(format, args...)})
}

// read judges the file that a runtime would take from a directory of them all: the first by name.
func read(sources []convert.Source) convert.Reading {
	r := &reader{}
	d := &r.Description
	d.Pos = sources[0].Root.Pos
	sources = slices.Clone(sources)
	slices.SortStableFunc(sources, func(a, b convert.Source) int { return cmp.Compare(filepath.Base(a.File), filepath.Base(b.File)) })
	for _, s := range sources {
		r.list(s.File, field.Root(s.Root, &r.Problems))
	}
	if len(r.networks) == 0 {
		r.assume("No CNI file gives pods an interface (%s).", d.Pos)
		r.guessed.Dataplane = cluster.DefaultAt(cluster.OtherDataplane, d.Pos)
	} else {
		r.network(&r.networks[0])
		for _, other := range r.networks[1:] {
			r.assume("Pods use the network of %s, which sorts first, and not that of %s.", r.networks[0].file, other.file)
		}
	}
	// Until it is settled, the file stays out of what the others are seen to say.
	return convert.Reading{Description: cluster.Description{Pos: d.Pos}, Fallback: r.Fallback, Settle: r.settle, Problems: r.Problems}
}

func (r *reader) list(file string, top field.Field) {
	n := network{file: file, plugins: pluginsOf(top), args: top.AnyCase("args")}
	if len(n.plugins) == 0 {
		r.Problems.Addf(top.Pos, `list them under "plugins"`, "the CNI file has no plugin")
	}
	// These only adjust an interface that another plugin made.
	helpers := []string{"loopback", "portmap", "firewall", "tuning", "bandwidth", "sbr", "vrf", "dnsname"}
	for _, p := range n.plugins {
		switch kind := p.AnyCase("type").Word(); {
		case !kind.IsSet():
			r.Problems.Addf(p.Pos, `give it a "type", or list the plugins under "plugins"`, "a CNI plugin has no type")
		case kind.V == "multus" || kind.V == "multus-shim":
			r.Description.Pods.Alongside = field.ListOf(cluster.At(cluster.Multus, kind.Pos))
			if delegates := p.AnyCase("delegates").Items(); len(delegates) > 0 {
				r.list(file, delegates[0])
			}
			return
		case !n.main.Given() && !slices.Contains(helpers, kind.V):
			n.main = p
		}
	}
	if n.main.Given() {
		r.networks = append(r.networks, n)
	}
}

func (r *reader) network(n *network) {
	pods, kind := &r.Description.Pods, n.main.AnyCase("type")
	pods.Pos = kind.Pos
	r.forKubernetes = n.args.Key(orchestratorArg).Choice(string(cluster.Kubernetes))
	switch kind.Text() {
	case netconf.PluginName:
		r.ours(n)
	case "bridge", "ptp":
		r.reference(n)
	default:
		r.foreign(n)
	}
	var unjudged []string
	for _, p := range n.plugins {
		if p.Node != n.main.Node && !slices.Contains([]string{"loopback", "portmap", "firewall", "egress-cni", "egress-v4-cni"}, typeOf(p)) {
			unjudged = append(unjudged, document.Quote(typeOf(p)))
		}
	}
	if len(unjudged) > 0 {
		r.assume("The further plugins in %s change no flow: %s.", n.file, strings.Join(unjudged, ", "))
	}
}
