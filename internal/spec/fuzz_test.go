package spec

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

func wantPlaces(t *testing.T, problems cluster.Problems) {
	t.Helper()
	for _, p := range problems {
		if p.Pos.File != "f" || p.Message == "" {
			t.Errorf("problem %q has no place, or no words", p.Error())
		}
	}
}

// rewrite reads a spec and writes it again.
func rewrite(data []byte) ([]byte, error) {
	documents, problems := document.Parse("f", data)
	if len(problems) > 0 || len(documents) == 0 {
		return nil, errors.Join(errors.New("no document"), problems.Err())
	}
	reading := Read(documents[0])
	if err := reading.Problems.Err(); err != nil {
		return nil, err
	}
	draft, err := Write(reading.Description, "")
	return draft.YAML, err
}

// values leaves out the comments, which say where each value stood.
func values(t *testing.T, data []byte) (tree map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal(data, &tree); err != nil {
		t.Errorf("%v in\n%s", err, data)
	}
	return tree
}

// A spec is refused with its place, or else can be written out and read again.
func FuzzRead(f *testing.F) {
	paths, _ := filepath.Glob("../../examples/*.yaml")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		once, err := rewrite(data)
		if err != nil {
			problems, _ := errors.AsType[cluster.Problems](err)
			wantPlaces(t, problems)
			return
		}
		if twice, err := rewrite(once); err != nil || !reflect.DeepEqual(values(t, once), values(t, twice)) {
			t.Errorf("it is written as\n%s\nand that as\n%s\n%v", once, twice, err)
		}
	})
}

func FuzzReadMembers(f *testing.F) {
	f.Add([]byte(`- {name: a, pool: p, addresses: [10.0.0.1, "fd00::1"], podCIDRs: 10.244.0.0/24}` + "\n- name: b\n  addresses: 10.0.0.2\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		members, err := ReadMembers("f", data)
		problems, _ := errors.AsType[cluster.Problems](err)
		if wantPlaces(t, problems); err != nil && len(problems) == 0 {
			t.Errorf("%v has no place", err)
		}
		named := map[string]bool{}
		for _, m := range members {
			if m.Name == "" || named[m.Name] || len(m.Addresses) == 0 {
				t.Errorf("the member %+v passed", m)
			}
			named[m.Name] = true
		}
	})
}
