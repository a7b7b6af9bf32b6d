package cli

import (
	"errors"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

// What is rendered of a spec without a dataplane reads back with its verdicts, and no change of source goes untold.
func TestRecastSpecsReadBackAlike(t *testing.T) {
	for _, target := range targets() {
		if len(target.Dataplanes) == 0 {
			continue
		}
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			done, wanted := 0, *roundTrips/12+1
			for seed := 0; done < wanted && seed < 400*wanted; seed++ {
				spec := without(t, randomspec.Seeded(seed), "nodes.pods", "pods.dataplane")
				w, err := predictFiles(filesOf(spec), fleet.PodsPerNode)
				if err != nil {
					continue
				}
				flows := check.Run(w).Flows
				r, err := renderRecast(target, w.Cluster, flows, "")
				if _, refused := errors.AsType[cluster.Problems](err); refused {
					continue
				} else if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				done++
				back, err := predictFiles(filesOf(without(t, spec, "pods"), string(r.text)), fleet.PodsPerNode)
				if err != nil {
					t.Fatalf("seed %d: %v\n%s\n%s", seed, err, spec, r.text)
				}
				changed := 0
				for _, want := range flows {
					got := back.Ask(want.Flow)
					if got.Verdict != want.Verdict {
						t.Errorf("seed %d: %v is %s, want %s\n%s\n%s", seed, want.Flow, got.Verdict, want.Verdict, spec, r.text)
					}
					if got.SeenAs != want.SeenAs {
						changed++
					}
				}
				if changed != len(r.sources) {
					t.Errorf("seed %d: %d sources change, and these are told: %q", seed, changed, r.sources)
				}
			}
			if done < wanted {
				t.Errorf("only %d specs could be rendered", done)
			}
		})
	}
}
