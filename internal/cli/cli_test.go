package cli

import (
	"os"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"plumbline": func() {
			code := Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
			// Scripts can tell only zero from the rest, and our other two codes differ.
			_, _ = os.Stderr.WriteString("exit " + strconv.Itoa(code) + "\n")
			os.Exit(code)
		},
	})
}

// These scripts run outside any sandbox, so none of them may start a lab or set a node up.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true})
}
