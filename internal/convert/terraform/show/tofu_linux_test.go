//go:build e2e

package show

import (
	"flag"
	"os"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

var update = flag.Bool("update", false, "record the plan and state in testdata again")

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func TestReferencesOfRealOpenTofu(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/references")); err != nil {
		t.Fatal(err)
	}
	host := sandbox.NewHost(t, "tofu")
	tofu := func(args ...string) []byte {
		return []byte(host.Run(append([]string{"env", "TF_CLI_CONFIG_FILE=/dev/null", "tofu", "-chdir=" + dir}, args...)...))
	}
	tofu("init")
	tofu("plan", "-out", "plan")
	plan := tofu("show", "-json", "plan")
	tofu("apply", "plan")
	state := tofu("show", "-json")
	holdAgainstState(t, plan, state)

	raw, err := os.ReadFile(dir + "/terraform.tfstate")
	if err != nil {
		t.Fatal(err)
	}
	for want, data := range map[form][]byte{rawState: raw, eventLog: tofu("plan", "-json"), humanPlan: tofu("plan", "-destroy")} {
		if got := formOf(data); got != want {
			t.Errorf("got form %d, want %d, for %.200s", got, want, data)
		}
	}
	for name, data := range map[string][]byte{"plan": plan, "state": state} {
		if *update {
			if err := os.WriteFile("testdata/references-"+name+".json", data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
}
