package check_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// Whatever loads can be checked, and every answer says why and where.
func FuzzRun(f *testing.F) {
	for _, pattern := range []string{"../../examples/*.yaml", "../../examples/*/*.yaml", "../fix/testdata/*.yaml"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := input.Load([]input.File{{Name: "spec.yaml", Data: data}})
		if err != nil {
			return
		}
		w, err := check.Predict(c, fleet.PodsPerNode)
		if err != nil {
			return
		}
		result := check.Run(w)
		for _, a := range result.Flows {
			if a.Verdict == "" || a.Reason == "" || a.Decisive().Pos.Line == 0 {
				t.Errorf("%s is %q because %q, at %s", a.Flow, a.Verdict, a.Reason, a.Decisive().Pos)
			}
		}
		for _, finding := range result.Findings {
			if finding.Position.Line == 0 || finding.Remedy == "" {
				t.Errorf("%s is at %s, with the remedy %q", finding.ID, finding.Position, finding.Remedy)
			}
		}
	})
}
