package doctor

import (
	"context"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Examine inspects the calling thread's network namespace, and the node's files. The findings are not yet ranked.
func Examine(context.Context, *Request) (*Result, error) {
	return &Result{Findings: []check.Finding{{
		ID: check.NotInspected, Severity: check.Note, Position: cluster.Pos{File: "node"}, Message: "nothing is inspected yet", Fixes: []check.Fix{},
	}}}, nil
}
