package report

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
)

func TestCheckShowsASharedPatchOnce(t *testing.T) {
	finding := check.Finding{
		ID: "hairpin-off", Severity: check.Warning, Remedy: "mend it",
		Fixes: []check.Fix{{Summary: "turn it on\x1b", Patch: "pods:\n  hairpin: true\n"}},
	}
	var out strings.Builder
	Check(&out, &check.Result{Findings: []check.Finding{finding, finding}})
	for _, want := range []string{
		"\tmend it\n\tfix 1: turn it on\\x1b\n\t    pods:\n\t      hairpin: true\n",
		"\tfix 1: turn it on\\x1b (the patch is above)\n0 flows",
	} {
		if strings.Count(out.String(), want) != 1 {
			t.Errorf("want %q once in:\n%s", want, out.String())
		}
	}
}
