// Package convert says what a foreign format must offer to be read into the
// model or rendered from it. Each format has a package beneath this one.
package convert

import (
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// A Format is a kind of file that can be read. It is told by its content,
// either as a whole file or as one YAML or JSON document.
type Format struct {
	// Name completes "the formats read are …".
	Name string
	// IsFile claims a file before it is parsed: one that is not YAML or JSON, or too large for package document.
	IsFile func(data []byte) bool
	// IsDocument claims one document.
	IsDocument func(root *document.Node) bool
	// Together has Read called once, with all that the format claimed, and not once for each.
	Together bool
	Read     func(sources []Source) Reading
}

// A Source is what a [Format] claimed: a file's bytes, or one document of it.
type Source struct {
	File string
	Data []byte
	Root *document.Node
	// Specs is what the specs among the files say, merged. It is for a file that holds more than one cluster.
	Specs cluster.Description
}

// A Reading is what foreign files tell.
type Reading struct {
	// Description merges where the file stands among the others.
	Description cluster.Description
	// Fallback lies beneath every file. It holds what is so only unless one of them says otherwise.
	Fallback cluster.Description
	// Settle is for a file whose meaning depends on the others. It gets all of
	// them merged, and what it returns takes the place of Description.
	Settle   func(all cluster.Description) cluster.Description
	Problems cluster.Problems
}

// A Target is a format that can be rendered.
type Target struct {
	Name, Summary string
	// Render writes the settings of the pools, of which there is at least one.
	// What the target cannot express is a [cluster.Problems].
	Render func(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error)
	// Dataplanes are those that the target installs, best first. One stands in where a spec names none.
	Dataplanes []cluster.Dataplane
	// Options are what the target needs and a spec cannot say.
	Options []Option
}

// Installing returns the target with its Dataplanes set.
func (t Target) Installing(dataplanes ...cluster.Dataplane) Target {
	t.Dataplanes = dataplanes
	return t
}

// An Option is a flag of render's for one target. Value holds the default, and is set before Render is called.
type Option struct {
	Name, Usage string
	Value       *string
}
