package cli

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func convertCommands(a *app) []*cobra.Command {
	return []*cobra.Command{renderCommand(a), importCommand(a), initCommand(a), schemaCommand(a)}
}

// A rendering is the JSON output of render.
type rendering struct {
	Target string `json:"target"`
	Text   string `json:"text"`
}

func renderCommand(a *app) *cobra.Command {
	var pool string
	var force bool
	var names []string
	var table strings.Builder
	all := targets()
	for _, t := range all {
		names = append(names, t.Name)
		fmt.Fprintf(&table, "\n  %-18s %s", t.Name, t.Summary)
	}
	cmd := &cobra.Command{
		Use:   "render TARGET FILE...",
		Short: "Write a spec's settings in another tool's format",
		Long: `Render checks the files, and writes their settings for the target. It exits 1, and
writes nothing, if the check finds an error. The targets are:
` + table.String(),
		Example: "  plumbline render cilium cluster.yaml > values.yaml\n  plumbline render nomad fleet.yaml --pool web",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return fmt.Errorf("render needs a target\n\tone of: %s", strings.Join(names, ", "))
			}
			if !slices.Contains(names, args[0]) {
				return fmt.Errorf("there is no target %q\n\t%s", args[0], spelling.Hint(args[0], names))
			}
			for _, t := range all {
				for _, o := range t.Options {
					if t.Name != args[0] && cmd.Flags().Changed(o.Name) {
						return fmt.Errorf("--%s is for the target %s\n\tleave it out", o.Name, t.Name)
					}
				}
			}
			return needsFiles(cmd, args[1:])
		},
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return names, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
		RunE: func(_ *cobra.Command, args []string) error {
			w, err := a.predictNetwork(args[1:])
			if err != nil {
				return err
			}
			target, result := all[slices.Index(names, args[0])], check.Run(w)
			text, err := render(target, w.Cluster, pool)
			if err != nil && len(target.Dataplanes) > 0 && w.Cluster.OpenToDataplane() {
				var r *recast
				if r, err = renderRecast(target, w.Cluster, result.Flows, pool); err == nil {
					r.note(a.stderr)
					if text = r.text; !result.Has(check.Error) {
						result = r.result
					}
				}
			}
			if err != nil {
				return err
			}
			if result.Has(check.Error) {
				for _, f := range result.Findings {
					if f.Severity == check.Error {
						fmt.Fprintln(a.stderr, report.Plain(fmt.Sprintf("%s: error: %s [%s]", f.Position, f.Message, f.ID)))
					}
				}
				if !force {
					fmt.Fprintln(a.stderr, "nothing is rendered from a spec with errors\n\tplumbline check offers fixes; --force renders it all the same")
					return errNo
				}
			}
			return a.emit(rendering{args[0], string(text)}, func(out io.Writer) { fmt.Fprintf(out, "%s", text) })
		},
	}
	cmd.Flags().StringVar(&pool, "pool", "", "render this pool's settings alone")
	cmd.Flags().BoolVar(&force, "force", false, "render even if the check finds errors")
	for _, t := range all {
		for _, o := range t.Options {
			cmd.Flags().StringVar(o.Value, o.Name, *o.Value, "for "+t.Name+": "+o.Usage)
		}
	}
	return cmd
}

// render writes the named pool, or all. A range that only stands in for an unknown one must not reach a real cluster.
func render(target convert.Target, c *cluster.Cluster, poolName string) ([]byte, error) {
	var pools []*cluster.Pool
	for i := range c.Nodes {
		pools = append(pools, &c.Nodes[i])
	}
	if poolName != "" {
		pool, err := c.Pool(poolName)
		if err != nil {
			return nil, err
		}
		pools = []*cluster.Pool{pool}
	}
	text, err := target.Render(c, pools)
	if err != nil {
		return nil, err
	}
	var problems cluster.Problems
	for _, p := range c.StandIns() {
		if bytes.Contains(text, []byte(p.V.String())) {
			problems.Addf(p.Pos, "give the real one in a spec beside the files", "%s needs a range that nothing gives; %s only stands in for it", target.Name, p.V)
		}
	}
	return text, problems.Err()
}
