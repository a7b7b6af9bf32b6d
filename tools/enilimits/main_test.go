package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const stale = "# Credit.\n# type\tenis\nc1.medium\t1\t1\t0\txen\t2\nm5.large\t3\t10\t10\tnitro\t2\n"

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func refreshed(t *testing.T, table, answers string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "limits.tsv")
	if err := os.WriteFile(path, []byte(table), 0o644); err != nil {
		t.Fatal(err)
	}
	err := refresh(path, strings.NewReader(answers))
	return read(t, path), err
}

func TestRefresh(t *testing.T) {
	const want = "# Credit.\n" + credit + "\n# type\tenis\n" +
		"a1.metal\t8\t30\t30\tmetal\t16\nc1.medium\t2\t6\t0\txen\t2\nm5.large\t3\t10\t10\tnitro\t2\np5.48xlarge\t2\t50\t50\tnitro\t192\n"
	for _, table := range []string{stale, want} {
		if got, err := refreshed(t, table, read(t, "testdata/answer.json")); err != nil || got != want {
			t.Errorf("got %v and\n%s", err, got)
		}
	}
}

func TestRowsHaveTheShippedTablesForm(t *testing.T) {
	shipped := read(t, "../../internal/cluster/eni-limits.tsv")
	got, err := refreshed(t, shipped, read(t, "testdata/answer.json"))
	if without := strings.NewReplacer(credit+"\n", ""); err != nil || without.Replace(got) != without.Replace(shipped) {
		t.Errorf("figures that the table has already change it (%v)", err)
	}
}

func TestBadAnswersLeaveTheTable(t *testing.T) {
	for _, answers := range []string{"", "{}", "INSTANCETYPES\tm5.large", `{"InstanceTypes": [`, `{"InstanceTypes": [{"InstanceType": "m5.large"}]}`} {
		if got, err := refreshed(t, stale, answers); err == nil || got != stale {
			t.Errorf("%q: got %v and\n%s", answers, err, got)
		}
	}
}
