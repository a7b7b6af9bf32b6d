//go:build linux && e2e

package datapath

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestPrintedAndEncodedRulesAgree(t *testing.T) {
	encoded, k := newNode(t)
	state := everything(t)
	apply(t, k, state)

	printed := sandbox.NewHost(t, "printed")
	for _, table := range tables(state.Plans, state.Pods) {
		if len(table.Chains) == 0 {
			continue // it should not exist
		}
		if result := printed.Exec(sandbox.Command{Args: []string{"nft", "-f", "-"}, Stdin: table.String()}); result.Code != 0 {
			t.Fatal(result.Stderr)
		}
	}
	digests := regexp.MustCompile(` comment "\w+"`)
	// By block, since nft and we declare things in different orders.
	list := func(h *sandbox.Host) []string {
		return slices.Sorted(strings.SplitSeq(digests.ReplaceAllString(h.Run("nft", "list", "ruleset"), ""), "\n\n"))
	}
	if diff := cmp.Diff(list(printed), list(encoded)); diff != "" {
		t.Errorf("-printed +encoded:\n%s", diff)
	}
}
