// Package filestate tells versions of files apart without reading them. Agents poll with it,
// through any links, which also sees a ConfigMap's swap, an editor's rename and a directory that is mounted later.
package filestate

import (
	"os"
	"slices"
)

// A State is some files as they were seen at one time.
type State struct {
	Paths []string
	seen  []os.FileInfo // nil where there was no file
}

// Of looks at the files.
func Of(paths ...string) State {
	s := State{paths, make([]os.FileInfo, len(paths))}
	for i, path := range paths {
		s.seen[i], _ = os.Stat(path) // reading it will say what is wrong
	}
	return s
}

// Equal reports whether no file has changed between the two.
func (s State) Equal(other State) bool {
	return slices.EqualFunc(s.seen, other.seen, func(a, b os.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
	})
}
