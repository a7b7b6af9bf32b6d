package cli

import (
	"os"
	"testing"
)

func TestColourIsForTerminals(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	for _, c := range []struct {
		flag, noColor, term string
		want                bool
	}{{"auto", "", "xterm", true}, {"auto", "1", "xterm", false}, {"auto", "", "dumb", false}, {"never", "", "xterm", false}, {"always", "1", "xterm", true}} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		if a := (app{stdout: terminal, color: choice{value: c.flag}}); a.colored() != c.want {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}
