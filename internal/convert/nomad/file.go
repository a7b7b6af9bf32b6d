package nomad

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

var (
	// likeHCL matches a start that neither YAML nor a shell script has: comments, then a key with "=", "{" or a label.
	likeHCL = regexp.MustCompile(`\A(?:\s+|(?:#|//)[^\n]*\n|/\*(?s:.*?)\*/)*"?[A-Za-z_][\w.-]*"?\s*(?:=|\{|[ \t]"[^"\n]*"\s*["{])`)
	// clientBlock finds a client's configuration whose start is broken, as a template's is.
	clientBlock = regexp.MustCompile(`(?m)^client\s*\{\s*$`)
)

func isJSON(text []byte) bool {
	rest, found := bytes.CutPrefix(bytes.TrimSpace(text), []byte("{"))
	return found && bytes.HasPrefix(bytes.TrimSpace(rest), []byte(`"`))
}

func parse(name string, text []byte) (*document.Node, cluster.Problems) {
	if isJSON(text) {
		roots, problems := document.Parse(name, text)
		if len(roots) == 0 {
			return &document.Node{}, problems
		}
		return roots[0], problems
	}
	root, problem := parseHCL(name, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	if problem != nil {
		return root, cluster.Problems{*problem}
	}
	return root, nil
}

func recognize(text []byte) bool {
	switch {
	case len(text) > maxBytes || bytes.HasPrefix(text, []byte("#!")):
		return false
	case isJSON(text):
		if !bytes.Contains(bytes.ToLower(text), []byte(`"client"`)) {
			return false
		}
		root, _ := parse("", text)
		return len(blocks(root, "client")) > 0 && root.TextOf("apiVersion") == ""
	case !likeHCL.Match(text):
		return bytes.HasPrefix(text, []byte("{")) && clientBlock.Match(text)
	}
	root, _ := parse("", text)
	agentKeys := []string{"client", "server", "job", "data_dir", "datacenter", "bind_addr", "advertise", "plugin", "acl", "consul", "vault", "tls", "telemetry", "log_level"}
	return slices.ContainsFunc(root.Fields, func(f document.Field) bool { return slices.Contains(agentKeys, strings.ToLower(f.Key)) }) || clientBlock.Match(text)
}

// blocks returns the blocks of a name, whose letter case does not matter to Nomad. JSON may write them as a list.
func blocks(in *document.Node, name string) []document.Field {
	var found []document.Field
	for _, f := range in.Fields {
		if !strings.EqualFold(f.Key, name) {
			continue
		}
		for _, body := range f.Value.Elements() {
			if body.Kind == document.Mapping {
				found = append(found, document.Field{Key: f.Key, Pos: f.Pos, Value: body})
			}
		}
	}
	return found
}

// joined is the blocks as one.
func joined(blocks []document.Field) *document.Node {
	all := &document.Node{Kind: document.Mapping}
	for _, b := range blocks {
		all.Pos, all.Fields = all.Pos.Or(b.Pos), append(all.Fields, b.Value.Fields...)
	}
	return all
}
