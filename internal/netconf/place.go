package netconf

import (
	"path"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const (
	// FileName is that of a managed node's CNI file.
	FileName = "10-plumbline.conflist"
	// MultusDir holds the file when Multus is to call us. It lies in the runtime's directory, which
	// Multus and the agent already mount, and in which no runtime looks for networks below the top.
	MultusDir = "plumbline.d"
)

// Place returns the file's path within the runtime's directory.
func Place(c *cluster.Cluster, pods *cluster.Pods) string {
	if c.UnderMultus(pods) {
		return Places()[1]
	}
	return Places()[0]
}

// Places lists all that [Place] returns, the runtime's own first.
func Places() []string { return []string{FileName, path.Join(MultusDir, FileName)} }

// OtherPlaces lists where the file must not be, if it is in the place.
func OtherPlaces(place string) []string {
	return slices.DeleteFunc(Places(), func(p string) bool { return p == place })
}

// IsRead reports whether runtimes read a file of that name.
func IsRead(name string) bool {
	return slices.Contains([]string{".conflist", ".conf", ".json"}, path.Ext(name))
}
