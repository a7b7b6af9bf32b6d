package topology

import (
	"path/filepath"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// along reports whether the point lies on one of the lines, all of whose stretches are level or upright.
func along(lines []Line, p Point) bool {
	for _, l := range lines {
		for i := 1; i < len(l); i++ {
			if a, b := l[i-1], l[i]; min(a.X, b.X) <= p.X && p.X <= max(a.X, b.X) && min(a.Y, b.Y) <= p.Y && p.Y <= max(a.Y, b.Y) {
				return true
			}
		}
	}
	return false
}

func TestEveryWalkOfTheExamplesRunsAlongTheWires(t *testing.T) {
	plain, _ := filepath.Glob("../../../examples/*.yaml") // the patterns are sound
	incidents, _ := filepath.Glob("../../../examples/incidents/*.yaml")
	if len(plain) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range append(plain, incidents...) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			w := worldOf(t, path)
			for _, answer := range check.Run(w).Flows {
				for _, trip := range answer.Trips {
					steps := w.Steps(trip.Conn)
					d := Draw(w.Fleet, steps)
					route := d.Trace(steps)
					for i, stop := range route.Stops {
						if stop == nil {
							t.Fatalf("%s: %q has no place", answer.Flow, steps[i].At)
						}
					}
					wires := append([]Line{d.Bar}, d.Wires...)
					for _, way := range []Line{route.Out, route.Back} {
						for i := 1; i < len(way); i++ {
							a, b := way[i-1], way[i]
							inInternet := max(a.Y, b.Y) == d.places[reach.AtInternet].wire[0].Y
							if a.X != b.X && a.Y != b.Y || !inInternet && !along(wires, Point{(a.X + b.X) / 2, (a.Y + b.Y) / 2}) {
								t.Fatalf("%s: the stretch from %v to %v is on no wire", answer.Flow, a, b)
							}
						}
					}
				}
			}
		})
	}
}

func worldOf(t *testing.T, path string) *reach.World {
	t.Helper()
	files, err := input.Read([]string{path}, nil)
	if err != nil {
		t.Fatal(err)
	}
	c, err := input.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	return w
}
