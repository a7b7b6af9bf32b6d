//go:build linux

package lab

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

var (
	specCount = flag.Int("specs", 36, "how many generated specs to run in the lab")
	firstSeed = flag.Int("seed", 1, "the seed of the first generated spec")
)

func TestGeneratedSpecsDiffer(t *testing.T) {
	seen := map[string]bool{}
	for seed := range 200 {
		seen[randomspec.Seeded(seed)] = true
	}
	if len(seen) != 200 {
		t.Errorf("200 seeds give %d specs", len(seen))
	}
}

// TestTheKernelAgreesWithTheModel runs generated specs in the lab. One that
// fails is printed: mend the cause, and keep the spec in testdata.
func TestTheKernelAgreesWithTheModel(t *testing.T) {
	var flows, skipped, connections atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d specs, %d flows (%d skipped), %d connections", *specCount, flows.Load(), skipped.Load(), connections.Load())
		if skipped.Load()*4 > flows.Load() {
			t.Error("over a quarter of the flows were skipped, so agreement says little")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*specCount; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			spec := randomspec.Seeded(seed)
			defer func() {
				if t.Failed() {
					t.Log("\n" + spec)
				}
			}()
			for _, flow := range mustAgree(t, write(t, "spec.yaml", spec)).Flows {
				if flows.Add(1); flow.Observed == nil {
					skipped.Add(1)
				} else {
					connections.Add(int64(flow.Observed.Connections))
				}
			}
		})
	}
}
