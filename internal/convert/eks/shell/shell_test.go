package shell

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

func follow(script string) *Machine {
	m := &Machine{Wanted: func(program string) bool { return program == "probe" }}
	m.Run(Text{Body: script, Start: cluster.Pos{File: "f", Line: 1, Column: 1}})
	return m
}

// calls prints each call's arguments and its variable V, with ? for what is not known.
func calls(m *Machine) string {
	var out strings.Builder
	for _, c := range m.Calls {
		for _, arg := range c.Args {
			fmt.Fprintf(&out, "[%s]", arg.Text)
		}
		fmt.Fprintf(&out, "V=%s;", c.Env["V"].Text)
	}
	return strings.Map(func(r rune) rune {
		if !Known(string(r)) {
			return '?'
		}
		return r
	}, out.String())
}

// certain are the scripts of which everything is known. Another test has bash run them.
var certain = []struct{ script, want string }{
	{"probe a 'b c' \"d\"e \\\n  f\\ g # h", "[a][b c][de][f g]V=;"},
	{"A='x y'; E=; probe $A \"$A\" $E \"$E\" '$A' ${A}z", "[x][y][x y][][$A][x][yz]V=;"},
	{"A=10.0.0.0/16; probe ${A%.*}.10 ${B:-d} ${A:+p} ${C:=e} $C", "[10.0.0.10][d][p][e][e]V=;"},
	{"A=(x 'y z'); A+=(w); S=a; S+=b; probe \"${A[@]}\" ${A[0]} $S", "[x][y z][w][x][ab]V=;"},
	{"V=1; probe; export V; probe; V=2 probe; probe; unset V; probe", "V=;V=1;V=2;V=1;V=;"},
	{"set -a; V=1; set +a; probe; export -n V; probe", "V=1;V=;"},
	{"declare -x V=1; env V=2 probe; exec probe", "V=2;V=1;"},
	{"join() { probe \"$@\" $1; }; join a 'b c'", "[a][b c][a]V=;"},
	{"unused() { probe a; }; echo probe b >/dev/null; : <<E\nprobe c\nE", ""},
	{"true && export V=1 && probe", "V=1;"},
	{"if true; then A=1; probe $A; fi", "[1]V=;"},
	{"export V=1; A=2; bash -ec 'probe \"${A:-none}\" $1' name one", "[none][one]V=1;"},
	{"A=1\ncat >env <<E\nexport V=$A\nE\necho 'B=2' >>env\n. ./env\nprobe $B", "[2]V=1;"},
	{"cat <<'E' | tee s >/dev/null\nprobe \"$1\"\nE\nbash s x", "[x]V=;"},
	{"bash <<-E\n\tprobe a\n\tE", "[a]V=;"},
	{"A='x \"y z\"'; eval \"probe $A\"", "[x][y z]V=;"},
}

func TestCalls(t *testing.T) {
	for _, tc := range append([]struct{ script, want string }{
		{"probe $(hostname) a`b`c $((1+1)) ~root", "[?][a?c][?][?]V=;"},
		{"A=$(x); probe ${A%.*} ${A:-d} $NEVER", "[?][?][?]V=;"},
		{"A=1; if x; then A=2; fi; B=1; x || B=2; for C in 1; do :; done; read D; probe $A $B $C $D", "[?][?][?][?]V=;"},
		{"export V=1; sudo probe; sudo -E probe; V=2 sudo probe; sudo -u root V=3 probe", "V=;V=1;V=;V=3;"},
		{". /etc/environment; probe ${A:-d}", "[?]V=;"},
		{"OUT=$(timeout 60 probe a 2>&1)", "[a]V=;"},
	}, certain...) {
		if m := follow(tc.script); calls(m) != tc.want || m.Problems != nil {
			t.Errorf("%s\ngot  %s %v\nwant %s", tc.script, calls(m), m.Problems, tc.want)
		}
	}
}

func TestLimits(t *testing.T) {
	for script, want := range map[string]string{
		"f() { f; f; }; f":              "nests too deeply",
		"echo '. s' >s; . s":            "nests too deeply",
		strings.Repeat("# x\n", 70_000): "larger than the limit",
		"probe 'a\n":                    "f:1:7: invalid shell",
	} {
		if got := follow(script).Problems.Error(); !strings.Contains(got, want) {
			t.Errorf("%.30s: got %q, want %q", script, got, want)
		}
	}
	m := follow("A=xx\n" + strings.Repeat("A=$A$A\n", 100) + "probe ${#A} {1..999}{1..999}")
	if len(m.Calls) != 1 || len(m.Calls[0].Args) > maxFields {
		t.Errorf("got %d calls, want one with its words cut short", len(m.Calls))
	}
}

func FuzzRun(f *testing.F) {
	for _, tc := range certain {
		f.Add(tc.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		for _, c := range follow(script).Calls {
			if at := c.Program.Pos; at.Line < 1 || at.Line > 1+strings.Count(script, "\n") {
				t.Errorf("a call stands at %s, outside the script", at)
			}
		}
	})
}
