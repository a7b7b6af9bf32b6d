package report

import (
	"fmt"
	"io"

	"github.com/plumbline-cni/plumbline/internal/lab"
)

// The lab's judgements of a flow that it ran.
const (
	agree    = "agree"
	disagree = "DISAGREE"
)

// Lab writes each flow's prediction beside what real packets did.
func Lab(w io.Writer, r *lab.Result) {
	const shown = 3 // disagreements per flow; the JSON has all
	rows := [][]string{{"FROM", "TO", "FAMILY", "PREDICTED", "OBSERVED", "SOURCE", ""}}
	var details []string
	for _, o := range r.Flows {
		observed, source, mark := string(skipped), "", o.Skipped
		if o.Observed != nil {
			observed, mark = o.Observed.String(), agree
			if o.Observed.Source.IsValid() {
				source = o.Observed.Source.String()
			}
		}
		for _, text := range o.Disagreements[:min(shown, len(o.Disagreements))] {
			mark, details = disagree, append(details, fmt.Sprintf("%s: %s", o.Flow, text))
		}
		rows = append(rows, append(ends(o.Flow), o.Predicted.String(), observed, source, mark))
	}
	table(w, rows, 3, 4, 6)
	fmt.Fprintln(w)
	for _, text := range append(details, labCaveats(r)...) {
		fmt.Fprintln(w, line(text))
	}
	fmt.Fprintln(w, labSummary(r))
}

func labCaveats(r *lab.Result) []string {
	caveats := []string{"The nodes, pods and packets were real; the fabric around them is an imitation."}
	if r.StandIn {
		caveats = append(caveats, "Plumbline stood in for the spec's dataplane, whose own behaviour is only modelled.")
	}
	return caveats
}

func labSummary(r *lab.Result) string {
	agreed, notRun := 0, 0
	for _, o := range r.Flows {
		if o.Observed == nil {
			notRun++
		} else if len(o.Disagreements) == 0 {
			agreed++
		}
	}
	return fmt.Sprintf("%s: %d agree, %d disagree, %d skipped", count(len(r.Flows), "flow"), agreed, len(r.Flows)-agreed-notRun, notRun)
}
