package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Problem is bad input: its place, what is wrong, and a way out.
type Problem struct {
	Pos     Pos    `json:"position"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

func (p Problem) Error() string {
	text := p.Message
	if p.Pos != (Pos{}) {
		text = p.Pos.String() + ": " + text
	}
	if p.Remedy != "" {
		text += "\n\t" + p.Remedy
	}
	return text
}

// OneLine puts an error and the remedies below it on one line, for a log or a status.
func OneLine(err error) string {
	return strings.NewReplacer("\n\t", ": ", "\n", "; ").Replace(err.Error())
}

// Problems gathers all that is wrong with the input, so that it is told at once.
type Problems []Problem

// Addf records a problem.
func (ps *Problems) Addf(pos Pos, remedy, format string, args ...any) {
	*ps = append(*ps, Problem{Pos: pos, Message: fmt.Sprintf(format, args...), Remedy: remedy})
}

// Err returns the problems in file order and without repeats, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	sorted := slices.Clone(ps)
	slices.SortStableFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Pos.File, b.Pos.File), cmp.Compare(a.Pos.Line, b.Pos.Line),
			cmp.Compare(a.Pos.Column, b.Pos.Column), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(sorted)
}

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}
