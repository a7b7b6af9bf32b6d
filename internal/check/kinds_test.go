package check_test

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
)

var updatePage = flag.Bool("update", false, "rewrite docs/findings.md")

func TestFindingsPage(t *testing.T) {
	const path, marker = "../../docs/findings.md", " -update -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, ok := strings.Cut(string(page), marker)
	if !ok {
		t.Fatalf("%s has lost the comment after which its sections stand", path)
	}
	var want strings.Builder
	want.WriteString(intro + marker)
	for _, chapter := range check.Chapters() {
		want.WriteString("\n## " + chapter.Title + "\n")
		for _, k := range chapter.Kinds {
			want.WriteString("\n" + k.Section())
		}
	}
	if *updatePage {
		if err := os.WriteFile(path, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want.String() {
		t.Errorf("%s is stale: run go test ./internal/check -run TestFindingsPage -update", path)
	}
}

// The ids are read from the source, so that a new constant cannot be forgotten here too.
func TestEveryIDHasOneSection(t *testing.T) {
	sections := map[string]int{}
	for _, chapter := range check.Chapters() {
		for _, k := range chapter.Kinds {
			sections[string(k.ID)]++
			if k.Severity == "" || k.Summary == "" || k.Detail == "" || k.Remedy == "" {
				t.Errorf("the section of %s is incomplete", k.ID)
			}
		}
	}
	constant := regexp.MustCompile(`(?:ID|Cause|RefusalKind|RemarkKind) += "([^"]+)"`)
	for _, path := range []string{"ids.go", "../reach/cause.go", "../cluster/cilium.go", "../cluster/netpolicy.go", "../cluster/remark.go"} {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range constant.FindAllStringSubmatch(string(source), -1) {
			if sections[m[1]] != 1 {
				t.Errorf("%s of %s has %d sections", m[1], path, sections[m[1]])
			}
			delete(sections, m[1])
		}
	}
	if len(sections) > 0 {
		t.Errorf("sections without a constant: %v", sections)
	}
}
