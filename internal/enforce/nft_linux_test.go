//go:build e2e

package enforce

import (
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// Operators save and load whole rulesets, and one rule that nft cannot read back fails the lot.
func TestASavedRulesetEnforcesByItself(t *testing.T) {
	b := newBench(t)
	w := b.fill(t)
	b.mu.Lock() // so that nothing is repaired
	defer b.mu.Unlock()
	saved := b.node.Run("nft", "list", "ruleset")
	if got := b.node.Exec(sandbox.Command{Args: []string{"nft", "-f", "-"}, Stdin: "flush ruleset\n" + saved}); got.Code != 0 {
		t.Fatalf("%s\n%s", got.Stderr, saved)
	}
	b.probe(t, w)
}
