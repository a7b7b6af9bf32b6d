package nomad

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A client is one file's client block.
type client struct {
	file string
	pods cluster.Pods
	// The names that it may go by.
	meta, nodePool, nodeClass cluster.Value[string]
}

type reader struct {
	convert.Reading
	clients []client
}

func read(sources []convert.Source) convert.Reading {
	var r reader
	d := &r.Description
	for _, s := range sources {
		r.file(s)
	}
	if len(r.clients) == 0 {
		if len(r.Problems) == 0 {
			r.Problems.Addf(cluster.Pos{File: sources[0].File}, "give the file that holds a client's block", "this Nomad configuration has no client that is enabled, and so no pod network")
		}
		return r.Reading
	}
	d.Pos = r.clients[0].pods.Pos
	d.Orchestrator = cluster.At(cluster.Nomad, d.Pos)
	d.Assumptions = append(d.Assumptions, `Nomad's jobs use mode = "bridge"; a network of mode = "cni/NAME" is told by its CNI file.`)
	r.Settle = r.settle
	return r.Reading
}

func (r *reader) file(s convert.Source) {
	root, problems := parse(s.File, s.Data)
	if jobs := slices.IndexFunc(root.Fields, func(f document.Field) bool { return f.Key == "job" }); jobs >= 0 {
		r.Problems.Addf(root.Fields[jobs].Pos, "give the client's configuration; to see which live clients would break the job, run: plumbline nomad fleet JOBFILE", "this is a Nomad job")
		return
	}
	if r.Problems = append(r.Problems, problems...); len(problems) > 0 {
		return
	}
	body := joined(blocks(root, "client"))
	block := field.Root(body, &r.Problems)
	block.Path = "client"
	// Another file of the same directory may be the one that enables it.
	if enabled := field.Read(block.AnyCase("enabled"), boolean); body.Pos == (cluster.Pos{}) || enabled.IsSet() && !enabled.V {
		r.Description.Assumptions = append(r.Description.Assumptions, fmt.Sprintf("%s enables no Nomad client, and changes no flow.", s.File))
		return
	}
	r.misplaced(root, body)
	r.clients = append(r.clients, client{
		file: s.File, pods: bridge(block),
		meta:     field.Root(joined(blocks(body, "meta")), &r.Problems).Key(poolMeta).Word(),
		nodePool: block.AnyCase("node_pool").Word(), nodeClass: block.AnyCase("node_class").Word(),
	})
}

func boolean(n *document.Node) (bool, error) {
	on, err := strconv.ParseBool(n.Text)
	if err != nil {
		return false, n.Mismatch("true or false")
	}
	return on, nil
}

// bridge is the network that Nomad builds from the reference plugins.
func bridge(block field.Field) cluster.Pods {
	at := block.Pos
	var ranges []cluster.Value[netip.Prefix]
	for _, f := range cluster.Families() {
		subnet := block.AnyCase(subnetKey(f))
		r := subnet.Prefix()
		if r.IsSet() && cluster.FamilyOf(r.V.Addr()) != f {
			subnet.Fail(fmt.Errorf("%s is not an %s range: write it as %s", r.V, f.Title(), subnetKey(cluster.FamilyOf(r.V.Addr()))))
			continue
		}
		if f == cluster.IPv4 {
			r = field.OrDefault(r, netip.MustParsePrefix("172.26.64.0/20"), at)
		}
		ranges = append(ranges, r)
	}
	cidrs := field.ListOf(ranges...)
	return cluster.Pods{
		Pos: at, Dataplane: cluster.At(cluster.NomadBridge, at), Addresses: cluster.DefaultAt(cluster.NodeLocal, at),
		CIDRs: cidrs, Families: cluster.ListOf(cluster.Source{Pos: cidrs.Pos, Origin: cluster.Default}, cluster.FamiliesOf(cidrs.Values())...),
		Hairpin:    field.OrDefault(field.Read(block.AnyCase(hairpinKey), boolean), false, at),
		Masquerade: cluster.Masquerade{Pos: at, All: cluster.DefaultAt(true, at)},
	}
}

// misplaced warns of a bridge setting that is misspelt, or stands in the wrong block.
func (r *reader) misplaced(root, body *document.Node) {
	keys := []string{hairpinKey, subnetKey(cluster.IPv4), subnetKey(cluster.IPv6), "bridge_network_name"}
	remark := func(kind cluster.RemarkKind, at cluster.Pos, format string, args ...any) {
		r.Description.Remarks = append(r.Description.Remarks, cluster.Remark{Kind: kind, Pos: at, Message: fmt.Sprintf(format, args...)})
	}
	for _, f := range body.Fields {
		key := strings.ToLower(f.Key)
		if near, ok := spelling.Closest(key, keys); near != key && (ok && strings.HasPrefix(key, "b") || strings.Contains(key, "hairpin")) {
			remark(cluster.ConfigUnread, f.Pos, "Nomad does not start with the unknown key %s: %s", document.Quote(f.Key), spelling.Hint(key, keys))
		}
	}
	for _, f := range root.Fields {
		if slices.Contains(keys, f.Key) {
			remark(cluster.ConfigUnread, f.Pos, "Nomad does not start with %s outside the client block: move it there", f.Key)
		}
	}
	for _, f := range joined(slices.Concat(blocks(body, "options"), blocks(body, "meta"))).Fields {
		if slices.Contains(keys, f.Key) {
			remark(cluster.KeyIgnored, f.Pos, "Nomad's bridge ignores %s among options and meta: move it to the client block itself", f.Key)
		}
	}
}

// settle makes each client a pool. A lone one that names no pool of the other files stands for them all.
func (r *reader) settle(all cluster.Description) cluster.Description {
	d := r.Description
	others := func(name string) bool {
		return slices.ContainsFunc(all.Nodes, func(p cluster.Pool) bool { return p.Name.V == name })
	}
	for i, name := range r.names(others) {
		c := r.clients[i]
		if !name.IsSet() {
			d.Pods = c.pods
			break
		}
		d.Nodes = append(d.Nodes, cluster.Pool{Pos: c.pods.Pos, Name: name, Pods: c.pods})
	}
	return d
}

// names gives each client the first of its names that no other client has too, preferring one that another file knows.
func (r *reader) names(known func(string) bool) []cluster.Value[string] {
	candidates, users := make([][]cluster.Value[string], len(r.clients)), map[string]int{}
	for i, c := range r.clients {
		stem := strings.TrimSuffix(filepath.Base(c.file), filepath.Ext(c.file))
		for _, name := range []cluster.Value[string]{
			c.meta, c.nodePool, c.nodeClass, cluster.At(plain(stem), c.pods.Pos),
			cluster.At(plain(filepath.Base(filepath.Dir(c.file))), c.pods.Pos), cluster.At(plain(stem)+"-"+strconv.Itoa(i+1), c.pods.Pos),
		} {
			if name.V != "" && !slices.ContainsFunc(candidates[i], func(have cluster.Value[string]) bool { return have.V == name.V }) {
				candidates[i] = append(candidates[i], name)
				users[name.V]++
			}
		}
	}
	names := make([]cluster.Value[string], len(r.clients))
	for i, c := range r.clients {
		own := slices.DeleteFunc(slices.Clone(candidates[i]), func(name cluster.Value[string]) bool { return users[name.V] > 1 })
		switch at := slices.IndexFunc(own, func(name cluster.Value[string]) bool { return known(name.V) }); {
		case users[c.meta.V] == 1:
			names[i] = c.meta
		case at >= 0:
			names[i] = own[at]
		case len(r.clients) == 1:
		case len(own) > 0:
			names[i] = own[0]
		default:
			names[i] = cluster.At(plain(c.file)+"-"+strconv.Itoa(i+1), c.pods.Pos)
		}
	}
	return names
}

// plain makes a file's name one that can follow "pod@".
func plain(name string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '.' {
			return r
		}
		return '-'
	}, name), "-.")
}
