// Package object finds its way in Kubernetes objects, as manifests and kubectl write them.
package object

import (
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// Is reports whether the document is an object of the kind.
func Is(root *document.Node, kind string) bool { return strings.EqualFold(root.TextOf("kind"), kind) }

// Name returns the object's name.
func Name(object field.Field) string { return object.Get("metadata.name").Text() }

// Container returns the first container of a workload that matches.
func Container(workload field.Field, matches func(field.Field) bool) (field.Field, bool) {
	containers := workload.Get("spec.template.spec.containers").Items()
	if i := slices.IndexFunc(containers, matches); i >= 0 {
		return containers[i], true
	}
	return field.Field{}, false
}

// Switch reads a boolean flag of a container's program, as Go's flag package would.
func Switch(container field.Field, name string) cluster.Value[bool] {
	var on cluster.Value[bool]
	for _, arg := range slices.Concat(container.Key("command").Items(), container.Key("args").Items()) {
		// A shell may get the whole command line as one argument.
		for word := range strings.FieldsSeq(arg.Text()) {
			flag, value, hasValue := strings.Cut(word, "=")
			if flag != "-"+name && flag != "--"+name {
				continue
			}
			if parsed, err := strconv.ParseBool(value); hasValue && err != nil {
				arg.Fail(arg.Node.Mismatch("true or false after " + flag))
			} else {
				on = cluster.At(parsed || !hasValue, arg.Pos)
			}
		}
	}
	return on
}
