package cli_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cli"
)

func runFindings(args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = cli.Main(append([]string{"findings"}, args...), nil, &out, &errs)
	return code, out.String(), errs.String()
}

func TestFindingsPrintsThePagesSections(t *testing.T) {
	page, err := os.ReadFile("../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	_, list, _ := runFindings()
	for _, id := range check.IDs() {
		code, section, _ := runFindings(string(id))
		if code != 0 || !strings.HasPrefix(section, "### "+string(id)+"\n") || !strings.Contains(string(page), section) {
			t.Errorf("%s: exit %d, and this is not its section of the page:\n%s", id, code, section)
		}
		if !strings.Contains(list, "  "+string(id)+" ") {
			t.Errorf("%s is not listed", id)
		}
	}
}

func TestFindingsAsJSON(t *testing.T) {
	var one check.Kind
	_, out, _ := runFindings("no-route", "-o", "json")
	if err := json.Unmarshal([]byte(out), &one); err != nil || one.ID != "no-route" || one.Remedy == "" {
		t.Errorf("got %s (%v)", out, err)
	}
	var all struct{ Findings []check.Kind }
	_, out, _ = runFindings("-o", "json")
	if err := json.Unmarshal([]byte(out), &all); err != nil || len(all.Findings) != len(check.IDs()) {
		t.Errorf("got %d findings of %d (%v)", len(all.Findings), len(check.IDs()), err)
	}
}

func TestFindingsRefusesAnUnknownID(t *testing.T) {
	code, out, errs := runFindings("hairpin-of")
	if code != 2 || out != "" || !strings.Contains(errs, `did you mean "hairpin-off"`) || !strings.Contains(errs, "wrong-dns") {
		t.Errorf("exit %d, stdout %q, stderr %q", code, out, errs)
	}
}
