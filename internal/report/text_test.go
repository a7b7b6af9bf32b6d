package report

import "testing"

func TestTextFromFilesCannotSteerTheTerminal(t *testing.T) {
	if got, want := line("büro\x1b[2J\u202e\n\tx"), `büro\x1b[2J\u202e\n\tx`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
