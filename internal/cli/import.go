package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

func importCommand(a *app) *cobra.Command {
	return a.offerAWS(&cobra.Command{
		Use:   "import FILE...",
		Short: "Write a spec from the files that you already have",
		Long: `Import merges the files as check does, and writes one spec that gives the same flows.
Beside each value stands the line that it came from. What the files don't tell is
marked unknown, and listed at the top and on standard error. With --aws, the live
VPC fills that in, and no file is needed.`,
		Example: "  plumbline import kops.yaml > cluster.yaml\n  tofu show -json plan | plumbline import - cilium-values.yaml\n  plumbline import --aws --vpc vpc-0123456789abcdef0",
		RunE: func(_ *cobra.Command, paths []string) error {
			files, err := a.read(paths)
			if err != nil {
				return err
			}
			d, err := input.Describe(files)
			if err != nil {
				return err
			}
			names := make([]string, len(paths))
			for i, path := range paths {
				if names[i] = filepath.Base(path); path == "-" {
					names[i] = input.StdinName
				}
			}
			if a.live.aws {
				names = append(names, files[len(files)-1].Name)
			}
			draft, err := spec.Write(d, "Imported from "+strings.Join(names, ", ")+".")
			if err != nil {
				return err
			}
			for _, r := range d.Remarks {
				fmt.Fprintln(a.stderr, report.Plain(fmt.Sprintf("%s: warning: %s [%s]", r.Pos, r.Message, r.Kind)))
			}
			if m := d.Manifests; len(m.Workloads)+len(m.Policies) > 0 {
				fmt.Fprintln(a.stderr, "A spec holds no workloads or policies: give the manifests beside it.")
			}
			if len(draft.Untold) > 0 {
				fmt.Fprintln(a.stderr, report.Plain("the files don't tell:\n\t"+strings.Join(draft.Untold, "\n\t")))
			}
			return a.emitDocument(draft.YAML)
		},
	})
}

func initCommand(a *app) *cobra.Command {
	orchestrator := choice{value: string(cluster.Kubernetes), words: []string{string(cluster.Kubernetes), string(cluster.Nomad)}}
	provider := choice{value: string(cluster.Metal), words: []string{string(cluster.Metal), string(cluster.AWS), string(cluster.GCP)}}
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Write a spec to start from",
		Example: "  plumbline init --provider aws > cluster.yaml",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			text, err := spec.Starter(cluster.Orchestrator(orchestrator.value), cluster.Provider(provider.value))
			if err != nil {
				return err
			}
			return a.emitDocument(text)
		},
	}
	cmd.Flags().Var(&orchestrator, "orchestrator", "kubernetes or nomad")
	cmd.Flags().Var(&provider, "provider", "metal, aws or gcp")
	return cmd
}

func schemaCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Write the spec's JSON Schema, for editors",
		Example: "  plumbline schema > plumbline.schema.json",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return a.emitDocument(spec.Schema) },
	}
}

// emitDocument writes one YAML document as it stands, or as JSON.
func (a *app) emitDocument(text []byte) error {
	roots, problems := document.Parse("the output", text)
	if err := problems.Err(); err != nil {
		return err
	}
	return a.emit(json.RawMessage(roots[0].JSON()), func(out io.Writer) { fmt.Fprintf(out, "%s", text) })
}
