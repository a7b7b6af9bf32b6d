package eni

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"
)

// The file has every key and word of format 1, and never changes.
func TestALedgerOfFormatOneOpensWhole(t *testing.T) {
	const path = "testdata/format-1.json"
	l, err := readLedger(path, "i-0abc")
	if err != nil {
		t.Fatal(err)
	}
	var want bytes.Buffer
	if frozen, err := os.ReadFile(path); err != nil || json.Compact(&want, frozen) != nil {
		t.Fatal("the fixture is damaged", err)
	}
	if got, err := json.Marshal(l); err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Fatalf("it is read as\n%s\nwant\n%s\n%v", got, &want, err)
	}
	roles, states := []role{}, []state{}
	for _, n := range l.ENIs {
		roles = append(roles, n.Role)
		for _, b := range n.Blocks {
			states = append(states, b.State)
		}
	}
	if !slices.Equal(roles, []role{primary, created, borrowed, foreign}) || !slices.Equal(states, []state{held, leaving, gone}) {
		t.Errorf("its words have lost their meaning: %q, %q", roles, states)
	}
}
