//go:build linux && e2e

package e2e

import (
	"regexp"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A ruleset that is saved and later restored has our rules, and the pods of that time.
func TestPluginOutlivesARestoredRuleset(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		gone := r.add(apps, r.pod(80))
		saved := r.node.Run("nft", "list", "ruleset")
		r.ok(apps.Del(gone.conf))
		newer := r.add(apps, r.pod(80))

		restored := r.node.Exec(sandbox.Command{Args: []string{"nft", "-f", "-"}, Stdin: "flush ruleset\n" + saved})
		if restored.Code != 0 {
			r.t.Fatalf("nft cannot load what it saved: %s", restored.Stderr)
		}
		r.add(apps, r.pod())
		r.reaches(r.outside, rigNode, 80, rigOutside)
		r.reaches(newer.Host, rigNode, 80, rigGateways)
		if now := r.node.Run("nft", "list", "ruleset"); regexp.MustCompile(`10\.88\.0\.2\b`).MatchString(now) {
			r.t.Errorf("the deleted pod is back:\n%s", now)
		}
	})
}
