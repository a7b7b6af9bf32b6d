package report

import (
	"fmt"
	"io"

	"github.com/plumbline-cni/plumbline/internal/lab"
)

// Lab writes each flow's prediction beside what real packets did.
func Lab(w io.Writer, r *lab.Result) {
	const shown = 3 // disagreements per flow; the JSON has all
	rows := [][]string{{"FROM", "TO", "FAMILY", "PREDICTED", "OBSERVED", "SOURCE", ""}}
	var details []string
	agreed, skipped := 0, 0
	for _, o := range r.Flows {
		observed, source, mark := "skipped", "", o.Skipped
		switch {
		case o.Observed == nil:
			skipped++
		case len(o.Disagreements) == 0:
			agreed, mark = agreed+1, "agree"
		default:
			mark = "DISAGREE"
			for _, text := range o.Disagreements[:min(shown, len(o.Disagreements))] {
				details = append(details, fmt.Sprintf("%s: %s", o.Flow, text))
			}
		}
		if o.Observed != nil {
			observed = o.Observed.String()
			if o.Observed.Source.IsValid() {
				source = o.Observed.Source.String()
			}
		}
		rows = append(rows, append(ends(o.Flow), o.Predicted.String(), observed, source, mark))
	}
	table(w, rows)
	fmt.Fprintln(w)
	for _, text := range details {
		fmt.Fprintln(w, line(text))
	}
	fmt.Fprintln(w, "The nodes, pods and packets were real; the fabric around them is an imitation.")
	if r.StandIn {
		fmt.Fprintln(w, "Plumbline stood in for the spec's dataplane, whose own behaviour is only modelled.")
	}
	fmt.Fprintf(w, "%s: %d agree, %d disagree, %d skipped\n", count(len(r.Flows), "flow"), agreed, len(r.Flows)-agreed-skipped, skipped)
}
