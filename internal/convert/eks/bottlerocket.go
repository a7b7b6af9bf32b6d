package eks

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/document"
)

var bottlerocketStart = regexp.MustCompile(`^(\s|#.*\n)*(\[\s*"?settings"?\s*[.\]]|settings\.)`)

// A settings holds the values under Bottlerocket's settings.kubernetes, by the rest of their paths.
type settings map[string]setting

type setting struct {
	pos    cluster.Pos
	values []shell.Word
}

func (s settings) word(key string) shell.Word {
	if v := s[key]; len(v.values) > 0 {
		return shell.Word{Text: v.values[0].Text, Pos: v.pos}
	}
	return shell.Word{}
}

// readBottlerocket reads the TOML that Bottlerocket takes as user data. Without a DNS address, it asks the cluster.
func readBottlerocket(t shell.Text, problems *cluster.Problems) *boot {
	b := &boot{pos: t.Start, problems: problems}
	s, ok := parseSettings(t, problems)
	if !ok {
		return b
	}
	missing := slices.DeleteFunc([]string{"cluster-name", "api-server", "cluster-certificate"}, func(key string) bool {
		return b.isGap(s.word(key)) || s.word(key).Text != ""
	})
	if len(missing) > 0 {
		b.lacks = &cluster.Remark{
			Kind: cluster.NodeWontJoin, Pos: b.pos,
			Message: "Bottlerocket cannot join unless a managed node group adds what settings.kubernetes lacks: " + strings.Join(missing, ", "),
		}
	} else {
		b.byENIs = cluster.DefaultAt(formula{}, b.pos)
	}
	b.setName(s.word("cluster-name"))
	b.setDNS("cluster-dns-ip", s["cluster-dns-ip"].pos, s["cluster-dns-ip"].values...)
	if limit := s.word("max-pods"); limit.Text != "" {
		b.setMaxPods("max-pods", limit)
	}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if label, ok := strings.CutPrefix(key, "node-labels."); ok {
			b.label(label, s.word(key).Text)
		}
	}
	return b
}

// parseSettings uses the library's low level, as only that gives positions.
func parseSettings(t shell.Text, problems *cluster.Problems) (settings, bool) {
	const longest = 256 << 10
	if len(t.Body) > longest {
		problems.Addf(t.Start, "check that it is the right file", "the TOML is larger than the limit of %d KB", longest>>10)
		return nil, false
	}
	r := settingsReader{text: t, found: settings{}}
	r.parser.Reset([]byte(t.Body))
	table := ""
	for r.parser.NextExpression() {
		switch e := r.parser.Expression(); e.Kind {
		case unstable.Table, unstable.ArrayTable:
			table, _ = dotted(e)
		case unstable.KeyValue:
			r.entry(table, e, 0)
		}
	}
	err := r.parser.Error()
	if err == nil {
		return r.found, true
	}
	at := t.Start
	if syntax, ok := errors.AsType[*unstable.ParserError](err); ok {
		at = r.pos(cap(r.parser.Data()) - cap(syntax.Highlight)) // the highlight is a part of the data
	}
	problems.Addf(at, "if the file is cut off, write or copy it again", "invalid TOML: %s", document.Quote(err.Error()))
	return nil, false
}

type settingsReader struct {
	text   shell.Text
	parser unstable.Parser
	found  settings
}

func (r *settingsReader) pos(offset int) cluster.Pos {
	before := r.text.Body[:max(0, min(offset, len(r.text.Body)))]
	return r.text.At(1+strings.Count(before, "\n"), len(before)-strings.LastIndex(before, "\n"))
}

// dotted returns a node's key with a dot after each part, and the key's offset.
func dotted(n *unstable.Node) (string, int) {
	var key strings.Builder
	offset := 0
	for parts := n.Key(); parts.Next(); {
		if key.Len() == 0 {
			offset = int(parts.Node().Raw.Offset)
		}
		key.Write(parts.Node().Data)
		key.WriteByte('.')
	}
	return key.String(), offset
}

func (r *settingsReader) entry(table string, e *unstable.Node, depth int) {
	const deepest, longestTable = 3, 256
	if e.Kind != unstable.KeyValue || depth > deepest || len(table) > longestTable {
		return
	}
	key, offset := dotted(e)
	name, wanted := strings.CutPrefix(table+key, "settings.kubernetes.")
	value := e.Value()
	if value.Kind == unstable.InlineTable {
		for entries := value.Children(); entries.Next(); {
			r.entry(table+key, entries.Node(), depth+1)
		}
		return
	}
	if !wanted {
		return
	}
	s := setting{pos: r.pos(offset)}
	if value.Kind != unstable.Array {
		s.values = []shell.Word{{Text: string(value.Data), Pos: s.pos}}
	}
	for items := value.Children(); items.Next(); {
		s.values = append(s.values, shell.Word{Text: string(items.Node().Data), Pos: s.pos})
	}
	r.found[strings.TrimSuffix(name, ".")] = s
}
