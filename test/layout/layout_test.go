// Package layout holds the code to the rules of docs/architecture.md.
package layout

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/plumbline-cni/plumbline/"

// list returns what go list says of a package, as built for Linux.
func list(t *testing.T, pkg, field string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .`+field+` "\n"}}`, module+pkg)
	cmd.Env = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	out, err := cmd.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %s: %v", pkg, err)
	}
	return strings.Fields(string(out))
}

func TestTheModelDoesNoIOAndImportsPointOneWay(t *testing.T) {
	layers := []string{"spelling", "prefixes", "cluster", "policy", "plan", "fleet", "reach", "check", "diff"}
	harmless := []string{
		"cmp", "embed", "errors", "fmt", "iter", "maps", "math", "math/big", "math/bits", "net/netip", "reflect", "slices", "strconv", "strings", "sync",
		"go4.org/netipx", "github.com/agnivade/levenshtein",
	}
	for i, layer := range layers {
		for _, imported := range list(t, "internal/"+layer, "Imports") {
			if !slices.Contains(harmless, imported) && !slices.Contains(layers[:i], strings.TrimPrefix(imported, module+"internal/")) {
				t.Errorf("%s imports %s, which is above it or can do I/O", layer, imported)
			}
		}
	}
}

// The plugin starts once per pod, so it pays for every library each time.
func TestThePluginIsLight(t *testing.T) {
	for _, dep := range list(t, "cmd/plumbline-cni", "Deps") {
		for _, heavy := range []string{"k8s.io", "yaml", "spf13", "github.com/aws", "cloud.google.com", "hashicorp", "prometheus", "net/http", module + "internal/reach"} {
			if strings.Contains(dep, heavy) {
				t.Errorf("the plugin depends on %s", dep)
			}
		}
	}
}
