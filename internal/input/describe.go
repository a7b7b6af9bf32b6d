package input

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/kops"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

const formats = "the formats read are a spec (apiVersion: " + spec.APIVersion + ") and a kOps manifest (Cluster and InstanceGroup)"

// Describe merges the files' documents in order, without filling in our defaults.
// The documents of a kOps manifest count as one, which stands where its Cluster does.
func Describe(files []File) (cluster.Description, error) {
	r := describe(files)
	if err := report(r.problems); err != nil {
		return cluster.Description{}, err
	}
	return cluster.Merge(r.parts...), nil
}

// KopsVersion returns the API version, such as "v1alpha2", of the kOps Cluster among the files, or "" if there is none.
func KopsVersion(files []File) string {
	for _, f := range files {
		roots, _ := document.Parse(f.Name, f.Data)
		for _, root := range unwrap(roots) {
			if kops.Recognize(root) && kops.IsCluster(root) {
				_, version, _ := strings.Cut(strings.ToLower(root.TextOf("apiVersion")), "/")
				return version
			}
		}
	}
	return ""
}

// maxProblems keeps the answer to a wrong file short enough to read.
const maxProblems = 100

// report returns the problems as an error, in file order, or nil if there are none.
func report(problems cluster.Problems) error {
	sorted, _ := errors.AsType[cluster.Problems](problems.Err())
	if len(sorted) <= maxProblems {
		return sorted.Err()
	}
	return append(sorted[:maxProblems], cluster.Problem{
		Pos:     sorted[maxProblems].Pos,
		Message: fmt.Sprintf("%d more problems from here on are not shown", len(sorted)-maxProblems),
	})
}

// A reading is the files' documents as far as they could be read.
type reading struct {
	parts    []cluster.Description
	claims   []claim
	problems cluster.Problems
	// namesLost is set if a problem may hide something that is referred to by name.
	namesLost bool
}

// lose records problems whose extent is not known.
func (r *reading) lose(problems ...cluster.Problem) {
	r.problems = append(r.problems, problems...)
	r.namesLost = r.namesLost || len(problems) > 0
}

func describe(files []File) reading {
	var r reading
	var manifest []*document.Node
	manifestAt, unparsed := 0, false
	if len(files) == 0 {
		r.lose(cluster.Problem{Message: "no file is given", Remedy: formats})
	}
	for _, f := range files {
		if r.offer(convert.Source{File: f.Name, Data: f.Data}) {
			continue
		}
		roots, problems := document.Parse(f.Name, f.Data)
		r.lose(problems...)
		documents := unwrap(roots)
		if len(documents) == 0 && len(problems) == 0 {
			r.lose(cluster.Problem{Pos: cluster.Pos{File: f.Name}, Message: "the file is empty", Remedy: formats})
		}
		unparsed = unparsed || len(documents) == 0
		for _, root := range documents {
			switch {
			case kops.Recognize(root):
				manifest = append(manifest, root)
				if kops.IsCluster(root) {
					manifestAt = len(r.parts)
				}
			case r.offer(convert.Source{File: f.Name, Root: root}):
			case spec.Recognize(root):
				s := spec.Read(root)
				r.parts, r.problems = append(r.parts, s.Description), append(r.problems, s.Problems...)
				r.namesLost = r.namesLost || s.NamesLost
			default:
				r.lose(unrecognized(root))
			}
		}
	}
	fallbacks := r.readClaims()
	// A Cluster that seems to be missing may stand in a file that could not be parsed.
	if len(manifest) > 0 && (!unparsed || slices.ContainsFunc(manifest, kops.IsCluster)) {
		d, problems := kops.Read(manifest)
		r.parts = slices.Insert(r.parts, manifestAt, d)
		r.lose(problems...)
	}
	r.parts = append(fallbacks, r.parts...)
	return r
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
