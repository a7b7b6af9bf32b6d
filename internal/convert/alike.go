package convert

import (
	"bytes"
	"fmt"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// PerPool makes a target of a format that holds one pool's settings. Several pools must come out alike.
func PerPool(name, summary string, render func(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error)) Target {
	return Target{Name: name, Summary: summary, Render: func(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
		var first []byte
		for i, pool := range pools {
			text, err := render(c, pool)
			if err != nil {
				return nil, err
			}
			if i == 0 {
				first = text
			} else if !bytes.Equal(text, first) {
				return nil, cluster.Problems{{
					Pos:     pool.Pos,
					Message: fmt.Sprintf("%s cannot express two sets of settings, and those of pools %q and %q differ", name, pools[0].Name.V, pool.Name.V),
					Remedy:  "render one pool at a time, with --pool",
				}}
			}
		}
		return first, nil
	}}
}

// Limits gathers what a target cannot express.
type Limits struct {
	Target   string
	Problems cluster.Problems
}

// Refuse records that the target cannot express what the format describes, if the condition holds.
func (l *Limits) Refuse(condition bool, at cluster.Pos, remedy, format string, args ...any) {
	if condition {
		l.Problems.Addf(at, remedy, "%s cannot express %s", l.Target, fmt.Sprintf(format, args...))
	}
}

// Shown is a setting as a message names it.
func Shown[T ~string](v cluster.Value[T]) string {
	if v.Unknown {
		return "unknown"
	}
	return string(v.V)
}
