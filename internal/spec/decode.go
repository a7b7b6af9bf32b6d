package spec

import (
	"encoding"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A decoder fills the model's types from a document, as their spec tags direct.
type decoder struct {
	problems  cluster.Problems
	namesLost bool
}

// A place is where a value stands, and what the tag there allows.
type place struct {
	path          string      // such as "nodes[1].pods.mtu"
	pos           cluster.Pos // of the key, or of a list's item
	unknown, both bool
}

func (p place) item(i int, n *document.Node) place {
	return place{path: fmt.Sprintf("%s[%d]", p.path, i), pos: n.Pos}
}

func (p place) source() cluster.Source { return cluster.Source{Pos: p.pos, Origin: cluster.Written} }

func (d *decoder) fail(n *document.Node, path string, err error) {
	d.problems.Addf(n.Pos, "", "%s: %v", path, err)
}

func (d *decoder) decode(dst reflect.Value, n *document.Node, at place) {
	switch {
	case n.Kind == document.Null:
	case dst.Kind() == reflect.Map:
		dst.Set(reflect.ValueOf(d.options(n, at)))
	case dst.Kind() == reflect.Slice:
		d.mappings(dst, n, at)
	case !isSetting(dst.Type()):
		d.mapping(dst, n, at)
	case at.unknown && strings.EqualFold(strings.TrimSpace(n.Text), "unknown"):
		source := at.source()
		source.Unknown = true
		dst.FieldByName("Source").Set(reflect.ValueOf(source))
	case dst.FieldByName("Items").IsValid():
		d.list(dst, n, at)
	default:
		d.value(dst, n, at)
	}
}

// mapping fills a struct.
func (d *decoder) mapping(dst reflect.Value, n *document.Node, at place) {
	s := shapes()[dst.Type()]
	if pos := dst.FieldByName("Pos"); pos.IsValid() {
		pos.Set(reflect.ValueOf(at.pos))
	}
	switch {
	case n.Kind == document.Mapping:
		for _, entry := range n.Fields {
			if f, ok := s.field(entry.Key); ok {
				d.decode(dst.Field(f.index), entry.Value,
					place{path: join(at.path, f.key), pos: entry.Pos, unknown: f.unknown || at.unknown, both: f.both})
			} else if at.path != "" || entry.Key != versionKey {
				d.unknownKey(entry, at.path, s)
			}
		}
	case n.Kind == document.Scalar && s.lone != nil:
		d.decode(dst.Field(s.lone.index), n, at)
	case n.Kind == document.Scalar && at.both:
		d.decode(dst.Field(0), n, at)
		dst.Field(1).Set(dst.Field(0))
	default:
		d.namesLost = true
		want := "a mapping"
		if s.lone != nil || at.both {
			want = "a single value or a mapping"
		}
		d.problems.Addf(n.Pos, "its keys are: "+strings.Join(s.keys(), ", "), "%s: %v", at.path, n.Mismatch(want))
	}
}

func (d *decoder) unknownKey(entry document.Field, path string, s *shape) {
	keys, where := s.keys(), " in "+path
	if path == "" {
		keys, where = append([]string{versionKey}, keys...), ""
	}
	near, isNear := spelling.Closest(entry.Key, keys)
	if entry.Value.Kind == document.Mapping || slices.ContainsFunc(entry.Value.Items, isMapping) {
		d.namesLost = true
	}
	homes := strings.Join(homesOf(entry.Key), " or ")
	var remedy string
	switch {
	case isNear && homes != "":
		remedy = fmt.Sprintf("did you mean %q? %q belongs at %s", near, entry.Key, homes)
	case isNear:
		remedy = fmt.Sprintf("did you mean %q?", near)
	case homes != "":
		remedy = "it belongs at " + homes
	case strings.HasPrefix(entry.Key, "\u00a0"):
		remedy = "indent with plain spaces: this line has no-break spaces"
	default:
		remedy = "the keys here are: " + strings.Join(keys, ", ")
	}
	d.problems.Addf(entry.Pos, remedy, "unknown key %s%s", document.Quote(entry.Key), where)
}

func isMapping(n *document.Node) bool { return n.Kind == document.Mapping }

// mappings fills a slice of structs.
func (d *decoder) mappings(dst reflect.Value, n *document.Node, at place) {
	named := map[string]cluster.Pos{}
	for i, item := range n.Elements() {
		element := reflect.New(dst.Type().Elem()).Elem()
		before := len(d.problems)
		d.mapping(element, item, at.item(i, item))
		if f := element.FieldByName("Name"); f.IsValid() {
			if name := f.Interface().(cluster.Value[string]); name.IsSet() {
				d.unique(named, name.V, name.Pos, at.path)
			} else if len(d.problems) > before {
				d.namesLost = true
			}
		}
		dst.Set(reflect.Append(dst, element))
	}
}

// unique refuses a second use of a name, which merging would silently fold into the first.
func (d *decoder) unique(named map[string]cluster.Pos, name string, pos cluster.Pos, path string) {
	if first, seen := named[name]; seen {
		d.problems.Addf(pos, "rename one, or join them", "%s: the name %q is used twice, first on line %d", path, name, first.Line)
		return
	}
	named[name] = pos
}

// list fills a cluster.List.
func (d *decoder) list(dst reflect.Value, n *document.Node, at place) {
	dst.FieldByName("Source").Set(reflect.ValueOf(at.source()))
	if n.Kind == document.Scalar && strings.Contains(n.Text, ",") {
		d.problems.Addf(n.Pos, "put a list in brackets, like [a, b]", "%s: %v", at.path, n.Mismatch("one value or a list"))
		return
	}
	items := dst.FieldByName("Items")
	for _, item := range n.Elements() {
		element := reflect.New(items.Type().Elem()).Elem()
		if d.value(element, item, place{path: at.path, pos: item.Pos, unknown: at.unknown && item == n}) {
			items.Set(reflect.Append(items, element))
		}
	}
}

// value fills a cluster.Value, and reports whether it could.
func (d *decoder) value(dst reflect.Value, n *document.Node, at place) bool {
	if err := scalar(dst.FieldByName("V").Addr().Interface(), n, at); err != nil {
		remedy := ""
		if at.unknown {
			remedy = `if it cannot be told, write "unknown"`
		}
		d.problems.Addf(n.Pos, remedy, "%s: %v", at.path, err)
		dst.SetZero()
		return false
	}
	dst.FieldByName("Source").Set(reflect.ValueOf(at.source()))
	return true
}

func scalar(dst any, n *document.Node, at place) (err error) {
	switch dst := dst.(type) {
	case *bool:
		*dst, err = n.Bool()
	case *int:
		*dst, err = n.Int()
	case *netip.Prefix:
		*dst, err = n.Prefix()
	case *netip.Addr:
		*dst, err = n.Addr()
	case *cluster.Plugin:
		if n.Kind != document.Mapping || n.TextOf("type") == "" {
			return n.Mismatch(`a plugin's configuration with its "type", such as {type: bandwidth}`)
		}
		*dst = cluster.Plugin(n.JSON())
	case *cluster.Template:
		var text string
		text, err = n.Verbatim()
		*dst = cluster.Template(text)
	case *string:
		// A reason is the spec's only prose, and may span lines.
		if strings.HasSuffix(at.path, ".reason") {
			*dst, err = n.Verbatim()
			*dst = strings.Join(strings.Fields(*dst), " ")
		} else {
			*dst, err = n.Word()
		}
	default:
		var word string
		if word, err = n.Word(); err == nil {
			err = dst.(encoding.TextUnmarshaler).UnmarshalText([]byte(word))
		}
	}
	return err
}

// options reads a dataplane's own keys.
func (d *decoder) options(n *document.Node, at place) map[string]cluster.Value[string] {
	if n.Kind != document.Mapping {
		d.fail(n, at.path, n.Mismatch("a mapping"))
		return nil
	}
	options := map[string]cluster.Value[string]{}
	for _, entry := range n.Fields {
		keyNode := &document.Node{Kind: document.Scalar, Pos: entry.Pos, Text: entry.Key}
		key, err := keyNode.Word()
		if err != nil {
			d.fail(keyNode, at.path, err)
			continue
		}
		if entry.Value.Kind == document.Null {
			continue
		}
		text, err := entry.Value.Verbatim()
		if err != nil {
			d.fail(entry.Value, join(at.path, key), err)
			continue
		}
		options[key] = cluster.At(text, entry.Pos)
	}
	return options
}
