package report

import (
	"fmt"
	"io"

	"github.com/plumbline-cni/plumbline/internal/check"
)

// Doctor writes the findings about a live node.
func Doctor(w io.Writer, list []check.Finding) {
	findings(w, list)
	fmt.Fprintln(w, "this node: "+tally(list))
}
