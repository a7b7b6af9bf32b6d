package conflist

import (
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// Entry reads the settings in one entry for our plugin, and tells what the plugin would refuse.
func Entry(plugin *document.Node) (cluster.Pods, cluster.Problems) {
	var r reader
	r.Description.Pods.Pos = plugin.Pos
	r.ours(&network{main: field.Root(plugin, &r.Problems)})
	return r.Description.Pods, r.Problems
}
