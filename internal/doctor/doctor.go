// Package doctor finds the faults of a live node, whichever CNI it runs, and changes nothing.
//
// The files named gather* read the node into facts. The others judge
// those, and do no I/O.
package doctor

import (
	"path/filepath"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/node"
)

// A Request says where the node's files are, and what it is held against.
type Request struct {
	// Request is what `node up` would be given. Its Description counts only if Cluster is set.
	node.Request
	// Cluster is the description resolved, or nil without a spec.
	Cluster *cluster.Cluster
}

// A Result is all that doctor has to say.
type Result struct {
	Findings []check.Finding `json:"findings"`
}

// Rank turns the findings that the request's spec ignores into notes, and puts the worst first.
func (r *Result) Rank(req *Request) {
	c := req.Cluster
	if c == nil {
		c = &cluster.Cluster{}
	}
	check.Rank(c, r.Findings)
}

// Has reports whether any finding is of that severity or worse.
func (r *Result) Has(least check.Severity) bool {
	return (&check.Result{Findings: r.Findings}).Has(least)
}

// PluginDirs are those given, or else the ones that runtimes and distributions use.
func (r *Request) PluginDirs() []string {
	if r.Dirs.CNIBin != "" {
		return filepath.SplitList(r.Dirs.CNIBin)
	}
	return []string{node.DefaultBinDir, "/usr/libexec/cni", "/usr/lib/cni", "/home/kubernetes/bin"}
}
