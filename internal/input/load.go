package input

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/kops"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

const formats = "the formats read are a spec (apiVersion: " + spec.APIVersion + ") and a kOps manifest (Cluster and InstanceGroup)"

// Load merges the files in order and resolves the result.
func Load(files []File) (*cluster.Cluster, error) {
	d, err := Describe(files)
	if err != nil {
		return nil, err
	}
	return cluster.Resolve(d)
}

// Describe merges the files' documents in order, without filling in our defaults.
// The documents of a kOps manifest count as one, which stands where its Cluster does.
func Describe(files []File) (cluster.Description, error) {
	d, problems := describe(files)
	if err := problems.Err(); err != nil {
		return cluster.Description{}, err
	}
	return d, nil
}

func describe(files []File) (cluster.Description, cluster.Problems) {
	var parts []cluster.Description
	var problems cluster.Problems
	var manifest []*document.Node
	manifestAt, unparsed := 0, false
	if len(files) == 0 {
		problems.Addf(cluster.Pos{}, formats, "no file is given")
	}
	for _, f := range files {
		roots, more := document.Parse(f.Name, f.Data)
		problems = append(problems, more...)
		documents := unwrap(roots)
		if len(documents) == 0 && len(more) == 0 {
			problems.Addf(cluster.Pos{File: f.Name}, formats, "the file is empty")
		}
		unparsed = unparsed || len(documents) == 0
		for _, root := range documents {
			switch {
			case kops.Recognize(root):
				manifest = append(manifest, root)
				if kops.IsCluster(root) {
					manifestAt = len(parts)
				}
			case spec.Recognize(root):
				d, more := spec.Read(root)
				parts, problems = append(parts, d), append(problems, more...)
			default:
				problems = append(problems, unrecognized(root))
			}
		}
	}
	// A Cluster that seems to be missing may stand in a file that could not be parsed.
	if len(manifest) > 0 && (!unparsed || slices.ContainsFunc(manifest, kops.IsCluster)) {
		d, more := kops.Read(manifest)
		parts, problems = slices.Insert(parts, manifestAt, d), append(problems, more...)
	}
	return cluster.Merge(parts...), problems
}

// unwrap replaces each Kubernetes List, and each plain list of mappings, by its items.
func unwrap(roots []*document.Node) []*document.Node {
	var documents []*document.Node
	for _, root := range roots {
		items, hasItems := root.Field("items")
		switch {
		case hasItems && strings.HasSuffix(strings.ToLower(root.TextOf("kind")), "list"):
			documents = append(documents, unwrap(items.Value.Elements())...)
		case root.Kind == document.List && slices.ContainsFunc(root.Items, hasVersion):
			documents = append(documents, unwrap(root.Elements())...)
		default:
			documents = append(documents, root)
		}
	}
	return documents
}

func hasVersion(n *document.Node) bool { return n.TextOf("apiVersion") != "" }

func unrecognized(root *document.Node) cluster.Problem {
	what := "this document"
	switch kind := root.TextOf("kind"); {
	case kind != "" && hasVersion(root):
		what = fmt.Sprintf("kind %s of %s", document.Quote(kind), document.Quote(root.TextOf("apiVersion")))
	case kind != "":
		what = fmt.Sprintf("kind %s without an apiVersion", document.Quote(kind))
	case hasVersion(root):
		what = "apiVersion " + document.Quote(root.TextOf("apiVersion"))
	}
	return cluster.Problem{Pos: root.Pos, Message: what + " is not in a known format", Remedy: formats}
}
