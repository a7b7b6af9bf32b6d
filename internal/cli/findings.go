package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
)

func findingsCommand(a *app) *cobra.Command {
	var ids []string
	for _, id := range check.IDs() {
		ids = append(ids, string(id))
	}
	return &cobra.Command{
		Use:       "findings [ID]",
		Short:     "Say what a finding means, or list them all",
		Example:   "  plumbline findings\n  plumbline findings no-public-address",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: ids,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.listFindings()
			}
			kind, err := check.Describe(args[0])
			if err != nil {
				return err
			}
			return a.emit(kind, func(out io.Writer) { fmt.Fprint(out, kind.Section()) })
		},
	}
}

func (a *app) listFindings() error {
	chapters := check.Chapters()
	var kinds []check.Kind
	for _, chapter := range chapters {
		kinds = append(kinds, chapter.Kinds...)
	}
	return a.emit(map[string][]check.Kind{"findings": kinds}, func(out io.Writer) {
		for i, chapter := range chapters {
			if i > 0 {
				fmt.Fprintln(out)
			}
			width := 0
			for _, k := range chapter.Kinds {
				width = max(width, len(k.ID))
			}
			fmt.Fprintln(out, chapter.Title)
			for _, k := range chapter.Kinds {
				fmt.Fprintf(out, "  %-*s  %s\n", width, k.ID, k.Summary)
			}
		}
	})
}
