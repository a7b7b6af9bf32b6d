//go:build linux

package datapath

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Ruleset returns the plan's rules as a file for `nft -f`, which replaces our tables in one transaction.
func Ruleset(p *plan.Node) string {
	var b strings.Builder
	for _, t := range tables([]*plan.Node{p}, nil) {
		if len(t.Chains) > 0 {
			// Declaring the table first lets the deletion succeed on a node that has none.
			fmt.Fprintf(&b, "table %[1]s %[2]s\ndelete table %[1]s %[2]s\n%[3]s", t.Family, t.Name, t)
		}
	}
	return b.String()
}
