// Package spec reads Plumbline's own files: the spec, and a node's list of members.
// It checks their form; what the values mean together is for [cluster.Resolve].
package spec

import (
	"reflect"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// APIVersion marks a document as a spec.
const APIVersion = "plumbline/v1"

const versionKey = "apiVersion"

// Declared reports whether the document calls itself a spec, be it with a slip of the pen.
func Declared(root *document.Node) bool {
	version := strings.ToLower(root.TextOf(versionKey))
	_, near := spelling.Closest(version, []string{APIVersion})
	return near || strings.HasPrefix(version, "plumbline")
}

// Recognize reports whether the document is meant as a spec, be its apiVersion missing.
func Recognize(root *document.Node) bool {
	if Declared(root) {
		return true
	}
	if _, foreign := root.Field("kind"); foreign {
		return false
	}
	// Too many formats have a name for it to tell anything.
	return slices.ContainsFunc(root.Fields, func(f document.Field) bool {
		_, ours := shapes()[descriptionType].field(f.Key)
		return ours && f.Key != "name"
	})
}

// A Reading is what a document says, and all that is wrong with its form.
type Reading struct {
	// Description leaves unset each value that has a problem.
	Description cluster.Description
	Problems    cluster.Problems
	// NamesLost is set if a problem may hide a subnet, peer or pool, so that references to it would seem wrong.
	NamesLost bool
}

// Read decodes a document as a spec.
func Read(root *document.Node) Reading {
	var d decoder
	version, given := root.Field(versionKey)
	switch {
	case !given:
		d.problems.Addf(root.Pos, "start the spec with "+versionKey+": "+APIVersion, "%s is missing", versionKey)
	case !strings.EqualFold(root.TextOf(versionKey), APIVersion):
		d.fail(version.Value, versionKey, version.Value.Mismatch(APIVersion))
	}
	var description cluster.Description
	d.mapping(reflect.ValueOf(&description).Elem(), root, place{pos: root.Pos})
	return Reading{description, d.problems, d.namesLost}
}
