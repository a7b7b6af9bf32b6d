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
	if r.live != nil {
		// A patch is a change to come, so it differs from what is live on purpose.
		d = r.live(d)
		d.Remarks = slices.DeleteFunc(d.Remarks, func(m cluster.Remark) bool { return m.Kind == cluster.LiveDiffers && m.Pos.File == r.patch })
	}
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
	r.namesLost, r.patch = r.namesLost || top.namesLost, patch.Name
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
	// live is a [File.Settle], and patch the name of the file that [Reading.With] added.
	live  func(cluster.Description) cluster.Description
	patch string

	// These wait until every file has been seen.
	claims     []claim
	manifest   []*document.Node
	manifestAt int
	// objects are the Kubernetes objects that no format claimed, and unread the other documents of folders.
	objects, unread []*document.Node
}

// lose records problems whose extent is not known.
func (r *Reading) lose(problems ...cluster.Problem) {
	r.problems = append(r.problems, problems...)
	r.namesLost = r.namesLost || len(problems) > 0
}

// Parse tells each document's format, and reads it. The documents of a kOps
// manifest count as one, which stands where its Cluster does, or else its first document.
func Parse(files []File) Reading {
	var r Reading
	if len(files) == 0 {
		r.lose(cluster.Problem{Message: "no file is given", Remedy: formats()})
	}
	texts, allParsed := map[string][]byte{}, true
	for _, f := range files {
		if f.Settle != nil {
			r.live = f.Settle
			continue
		}
		text, problems := unpack(f)
		r.lose(problems...)
		texts[f.Name] = text
		allParsed = problems == nil && r.file(f, text) && allParsed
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
	r.readObjects(files)
	for i, p := range r.problems {
		r.problems[i] = blameTemplate(p, texts[p.Pos.File])
	}
	return r
}

// file takes one file in, and reports whether it held anything.
func (r *Reading) file(f File, text []byte) bool {
	name := f.Name
	if !f.InFolder && !startsAsObject(text) && r.offer(convert.Source{File: name, Data: text}) {
		return true
	}
	if !f.InFolder && isTerraformSource(text) {
		r.lose(cluster.Problem{
			Pos: cluster.Pos{File: name}, Message: "this is Terraform's source, whose values only a plan works out",
			Remedy: "run terraform plan -out FILE, and give the output of: terraform show -json FILE\n\t" + formats(),
		})
		return false
	}
	roots, problems := document.Parse(name, text)
	documents := unwrap(roots)
	// kubectl lists no objects as a List without items.
	if len(documents) == 0 && (len(problems) > 0 || len(roots) == 0 && !f.InFolder) {
		if len(problems) == 0 {
			problems.Addf(cluster.Pos{File: name}, "", "the file is empty")
		}
		problems[0].Remedy = strings.TrimLeft(problems[0].Remedy+"\n\t"+formats(), "\n\t")
		r.lose(problems...)
		return false
	}
	r.lose(problems...)
	for _, root := range documents {
		switch {
		case f.InFolder && (root.TextOf("kind") == "" || spec.Declared(root)):
			r.unread = append(r.unread, root)
		case r.document(name, root):
		case root.TextOf("kind") != "" && hasVersion(root):
			r.objects = append(r.objects, root)
		default:
			r.lose(unrecognized(root))
		}
	}
	return true
}

// document takes one document in, and reports whether its format is known.
func (r *Reading) document(name string, root *document.Node) bool {
	switch {
	case kops.Recognize(root):
		if r.manifest = append(r.manifest, root); len(r.manifest) == 1 {
			r.manifestAt = len(r.parts)
		}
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

// unwrap replaces each Kubernetes List, and each plain list of mappings, by its items.
func unwrap(roots []*document.Node) []*document.Node {
	var documents []*document.Node
	for _, root := range roots {
		items, hasItems := root.Field("items")
		switch {
		case hasItems && strings.HasSuffix(strings.ToLower(root.TextOf("kind")), "list"):
			documents = append(documents, unwrap(typed(root, items.Value.Elements()))...)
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
