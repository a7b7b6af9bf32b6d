//go:build e2e

package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// Checking the types takes seconds, where building the libraries once more for each system takes minutes.
func TestThePlanningCommandsCompileElsewhere(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	parse := func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
		file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
		if err == nil && !strings.HasPrefix(name, root+string(filepath.Separator)) {
			for _, declaration := range file.Decls {
				if function, ok := declaration.(*ast.FuncDecl); ok {
					function.Body = nil
				}
			}
		}
		return file, err
	}
	for _, system := range []string{"darwin", "windows"} {
		loaded, err := packages.Load(&packages.Config{
			Context: t.Context(), Mode: packages.LoadAllSyntax, ParseFile: parse, Env: append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0"),
		}, module+"cmd/plumbline")
		if err != nil {
			t.Fatal(err)
		}
		ours := 0
		for p := range packages.Postorder(loaded) {
			if strings.HasPrefix(p.PkgPath, module) {
				ours++
				for _, err := range p.Errors {
					t.Errorf("%s: %v", system, err)
				}
			}
		}
		if ours < 2 {
			t.Errorf("%s: only %d of our packages were loaded", system, ours)
		}
	}
}
