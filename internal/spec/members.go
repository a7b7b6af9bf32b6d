package spec

import (
	"fmt"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

const membersForm = "write a list of {name, pool, addresses, podCIDRs}, or [] for no members"

// ReadMembers reads a list of nodes, in YAML or JSON. Its error is a [cluster.Problems].
//
// An empty file is refused: taken as no members, a truncated one would remove every route.
func ReadMembers(name string, data []byte) ([]plan.Member, error) {
	documents, problems := document.Parse(name, data)
	if len(documents) == 0 && len(problems) == 0 {
		problems.Addf(cluster.Pos{File: name}, membersForm, "the file is empty")
	}
	d := decoder{problems: problems}
	var members []plan.Member
	named := map[string]cluster.Pos{}
	for _, root := range documents {
		for _, n := range root.Elements() {
			if n.Kind != document.Mapping {
				d.problems.Addf(n.Pos, membersForm, "%v", n.Mismatch("a member"))
				continue
			}
			m := d.member(n, fmt.Sprintf("members[%d]", len(members)))
			if m.Name != "" {
				d.unique(named, m.Name, n.Pos, "members")
			}
			members = append(members, m)
		}
	}
	if err := d.problems.Err(); err != nil {
		return nil, err
	}
	return members, nil
}

func (d *decoder) member(n *document.Node, path string) plan.Member {
	var m plan.Member
	before := len(d.problems)
	for _, entry := range n.Fields {
		at := join(path, entry.Key)
		switch entry.Key {
		case "name":
			m.Name = d.word(entry.Value, at)
		case "pool":
			m.Pool = d.word(entry.Value, at)
		case "addresses":
			m.Addresses = each(d, entry.Value, at, (*document.Node).Addr)
		case "podCIDRs":
			m.PodCIDRs = each(d, entry.Value, at, (*document.Node).Prefix)
		default:
			d.problems.Addf(entry.Pos, spelling.Hint(entry.Key, []string{"name", "pool", "addresses", "podCIDRs"}),
				"unknown key %s in %s", document.Quote(entry.Key), path)
		}
	}
	if len(d.problems) > before {
		return m // what is missing may only be misspelt
	}
	if m.Name == "" {
		d.problems.Addf(n.Pos, "give it the node's name", "%s has no name", path)
	}
	if len(m.Addresses) == 0 {
		d.problems.Addf(n.Pos, "list the addresses at which the other nodes reach it", "%s has no addresses", path)
	}
	return m
}

func (d *decoder) word(n *document.Node, path string) string {
	if n.Kind == document.Null {
		return ""
	}
	word, err := n.Word()
	if err != nil {
		d.fail(n, path, err)
	}
	return word
}

func each[T netip.Addr | netip.Prefix](d *decoder, n *document.Node, path string, read func(*document.Node) (T, error)) []T {
	var out []T
	for _, item := range n.Elements() {
		v, err := read(item)
		if err != nil {
			d.fail(item, path, err)
			continue
		}
		out = append(out, v)
	}
	return out
}
