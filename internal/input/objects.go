package input

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/manifest"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

var objectStart = regexp.MustCompile(`\A(?:(?:#[^!\n][^\n]*|#|---[^\n]*|[ \t\r]*)\n)*(?:apiVersion|kind):\s`)

// startsAsObject keeps a manifest from the formats that would know a script or HCL in one of its ConfigMaps.
func startsAsObject(text []byte) bool { return objectStart.Match(text) }

// typed gives the items of a PodList or the like their kind, which the API server leaves out.
func typed(list *document.Node, items []*document.Node) []*document.Node {
	kind := strings.TrimSuffix(list.TextOf("kind"), "List")
	for _, item := range items {
		if kind == "" || item.Kind != document.Mapping || item.TextOf("kind") != "" || hasVersion(item) {
			continue
		}
		for _, entry := range [][2]string{{"apiVersion", list.TextOf("apiVersion")}, {"kind", kind}} {
			value := &document.Node{Kind: document.Scalar, Pos: item.Pos, Text: entry[1]}
			item.Fields = append(item.Fields, document.Field{Key: entry[0], Pos: item.Pos, Value: value})
		}
	}
	return items
}

// Objects returns the Kubernetes objects of the files, less those that tell of the network.
func Objects(files []File) ([]*document.Node, error) {
	r := objectsOf(files...)
	return r.objects, report(r.problems)
}

// TellsOfNetwork reports whether the file holds more than manifests, if it was found in a folder.
func (f File) TellsOfNetwork() bool {
	if !f.InFolder {
		return true
	}
	r := objectsOf(f)
	return len(r.claims)+len(r.manifest) > 0
}

func objectsOf(files ...File) (r Reading) {
	for _, f := range files {
		text, problems := unpack(f)
		if r.lose(problems...); problems == nil && f.Settle == nil {
			r.file(f, text)
		}
	}
	return r
}

// readObjects reads the workloads and policies. They say nothing of the network, so they bring no unknowns.
func (r *Reading) readObjects(files []File) {
	d, problems := manifest.Read(r.objects)
	d.Assumptions = r.passedOver()
	if len(r.parts) == 0 && len(r.problems) == 0 && r.live == nil {
		r.lose(r.nothingTold(files))
	}
	r.lose(problems...)
	r.parts, r.objects, r.unread = append(r.parts, d), nil, nil
}

func (r *Reading) nothingTold(files []File) cluster.Problem {
	if i := slices.IndexFunc(r.unread, spec.Declared); i >= 0 {
		return cluster.Problem{Pos: r.unread[i].Pos, Message: "of a directory only the Kubernetes objects are read, and this is a spec", Remedy: "name the specs, in the order in which they merge"}
	}
	if i := slices.IndexFunc(r.objects, manifest.Recognize); i >= 0 {
		return cluster.Problem{Pos: r.objects[i].Pos, Message: "Kubernetes manifests tell nothing of the network", Remedy: "give a spec beside them; plumbline init writes one\n\t" + formats()}
	}
	if len(r.objects) > 0 {
		return unrecognized(r.objects[0])
	}
	if len(r.unread) > 0 {
		return cluster.Problem{Pos: r.unread[0].Pos, Message: "of a directory only the Kubernetes objects are read, and this is none", Remedy: "name the files, in the order in which they merge"}
	}
	return cluster.Problem{Pos: cluster.Pos{File: files[0].Name}, Message: "the file is empty", Remedy: formats()}
}

// passedOver names what was not read, for the report's assumptions.
func (r *Reading) passedOver() (sentences []string) {
	var kinds, policies, files, specs []string
	add := func(list *[]string, item string) {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	for _, root := range r.objects {
		switch kind := root.TextOf("kind"); {
		case manifest.Recognize(root):
		case strings.HasSuffix(kind, "NetworkPolicy"):
			add(&policies, document.Quote(kind)+" of "+document.Quote(root.TextOf("apiVersion")))
		default:
			add(&kinds, document.Quote(kind))
			add(&files, root.Pos.File)
		}
	}
	for _, root := range r.unread {
		if spec.Declared(root) {
			add(&specs, root.Pos.File)
		}
	}
	if len(files) > 1 {
		files[0] = "the manifests"
	}
	if len(kinds) > 0 {
		sentences = append(sentences, fmt.Sprintf("The other objects in %s change no flow: %s.", files[0], strings.Join(kinds, ", ")))
	}
	if len(policies) > 0 {
		sentences = append(sentences, fmt.Sprintf("These kinds of policy are not read, and are taken to change no flow: %s.", strings.Join(policies, ", ")))
	}
	if len(specs) > 0 {
		sentences = append(sentences, fmt.Sprintf("A spec is read only if it is named, so these are left out: %s.", strings.Join(specs, ", ")))
	}
	return sentences
}
