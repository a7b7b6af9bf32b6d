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

// Describe is [Parse] followed by [Reading.Description].
func Describe(files []File) (cluster.Description, error) { return Parse(files).Description() }

// Description merges the files' documents in order, without filling in our defaults.
func (r Reading) Description() (cluster.Description, error) {
	if err := report(r.problems); err != nil {
		return cluster.Description{}, err
	}
	return r.merge(), nil
}

func (r Reading) merge() cluster.Description {
	d := r.settled()
	// A spec means bare metal where it names no provider. Another tool's file means nothing by it.
	if r.foreignFirst != (cluster.Pos{}) {
		d.Pos = d.Pos.Or(r.foreignFirst)
		if !d.Network.Provider.IsSet() && !cluster.HasCloudAddresses(d) {
			d.Network.Provider = cluster.DefaultAt(cluster.OtherProvider, r.foreignFirst)
		}
	}
	return d
}

// With returns the reading with a spec laid over it, without reading the others again.
func (r Reading) With(patch File) Reading {
	top := Parse([]File{patch})
	r.parts, r.problems = slices.Concat(r.parts, top.parts), slices.Concat(r.problems, top.problems)
	r.namesLost = r.namesLost || top.namesLost
	return r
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

// A Reading is the files' documents as far as they could be read.
type Reading struct {
	// KopsVersion is the API version, such as "v1alpha2", of the kOps Cluster among the files, if there is one.
	KopsVersion string

	parts     []cluster.Description
	unsettled []unsettled
	problems  cluster.Problems
	// namesLost is set if a problem may hide something that is referred to by name.
	namesLost bool
	// foreignFirst is the start of the first document, if that is another tool's.
	foreignFirst cluster.Pos

	// These wait until every file has been seen.
	claims     []claim
	manifest   []*document.Node
	manifestAt int
}

// lose records problems whose extent is not known.
func (r *Reading) lose(problems ...cluster.Problem) {
	r.problems = append(r.problems, problems...)
	r.namesLost = r.namesLost || len(problems) > 0
}

// Parse tells each document's format, and reads it. The documents of a kOps
// manifest count as one, which stands where its Cluster does.
func Parse(files []File) Reading {
	var r Reading
	if len(files) == 0 {
		r.lose(cluster.Problem{Message: "no file is given", Remedy: formats()})
	}
	texts, allParsed := map[string][]byte{}, true
	for _, f := range files {
		text, problems := unpack(f)
		r.lose(problems...)
		texts[f.Name] = text
		allParsed = problems == nil && r.file(f.Name, text) && allParsed
	}
	fallbacks := r.readClaims()
	// A Cluster that seems to be missing may stand in a file that could not be parsed.
	if len(r.manifest) > 0 && (allParsed || r.KopsVersion != "") {
		read := kops.Read(r.manifest)
		r.parts, fallbacks = slices.Insert(r.parts, r.manifestAt, read.Description), append(fallbacks, read.Fallback)
		r.lose(read.Problems...)
		if r.manifestAt == 0 {
			r.foreignFirst = read.Description.Pos
		}
	}
	r.parts, r.manifest = append(fallbacks, r.parts...), nil
	for i, p := range r.problems {
		r.problems[i] = blameTemplate(p, texts[p.Pos.File])
	}
	return r
}

// file takes one file in, and reports whether it held anything.
func (r *Reading) file(name string, text []byte) bool {
	if r.offer(convert.Source{File: name, Data: text}) {
		return true
	}
	roots, problems := document.Parse(name, text)
	documents := unwrap(roots)
	if len(documents) == 0 {
		if len(problems) == 0 {
			problems.Addf(cluster.Pos{File: name}, "", "the file is empty")
		}
		problems[0].Remedy = strings.TrimLeft(problems[0].Remedy+"\n\t"+formats(), "\n\t")
		r.lose(problems...)
		return false
	}
	r.lose(problems...)
	var strangers []*document.Node
	for _, root := range documents {
		if !r.document(name, root) {
			strangers = append(strangers, root)
		}
	}
	r.passOver(strangers, len(strangers) < len(documents))
	return true
}

// document takes one document in, and reports whether its format is known.
func (r *Reading) document(name string, root *document.Node) bool {
	switch {
	case kops.Recognize(root):
		r.manifest = append(r.manifest, root)
		if kops.IsCluster(root) {
			r.manifestAt = len(r.parts)
			_, r.KopsVersion, _ = strings.Cut(strings.ToLower(root.TextOf("apiVersion")), "/")
		}
	case !spec.Declared(root) && r.offer(convert.Source{File: name, Root: root}):
	case spec.Recognize(root):
		s := spec.Read(root)
		r.parts, r.problems = append(r.parts, s.Description), append(r.problems, s.Problems...)
		r.namesLost = r.namesLost || s.NamesLost
	default:
		return false
	}
	return true
}

// passOver deals with a file's documents of no known format. An installer's manifest
// holds roles and accounts beside the object that is read, and those are only named.
func (r *Reading) passOver(strangers []*document.Node, besideKnown bool) {
	var kinds []string
	for _, root := range strangers {
		kind := document.Quote(root.TextOf("kind"))
		if !besideKnown || root.TextOf("kind") == "" || !hasVersion(root) {
			r.lose(unrecognized(root))
		} else if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	if len(kinds) > 0 {
		sentence := fmt.Sprintf("The other objects in %s change no flow: %s.", strangers[0].Pos.File, strings.Join(kinds, ", "))
		r.parts = append(r.parts, cluster.Description{Assumptions: []string{sentence}})
	}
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
	return cluster.Problem{Pos: root.Pos, Message: what + " is not in a known format", Remedy: formats()}
}
