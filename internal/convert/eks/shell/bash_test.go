//go:build e2e

package shell

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestBashAgrees(t *testing.T) {
	bin := t.TempDir()
	const probe = "#!/bin/sh\nfor a; do printf '[%s]' \"$a\"; done; printf 'V=%s;' \"$V\"\n"
	if err := os.WriteFile(filepath.Join(bin, "probe"), []byte(probe), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, tc := range certain {
		cmd := exec.CommandContext(t.Context(), "bash", "-c", tc.script)
		cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
		if out, err := cmd.CombinedOutput(); err != nil || string(out) != tc.want {
			t.Errorf("%s\nbash gives %s %v\nwant %s", tc.script, out, err, tc.want)
		}
	}
}
