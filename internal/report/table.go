package report

import "io"

// Table aligns rows for a terminal, the first of which is the heading. Each cell is made harmless.
func Table(w io.Writer, rows [][]string) { table(w, rows) }
