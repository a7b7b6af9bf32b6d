package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/version"
)

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Say which release this is, and what it was built from",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			b := version.Current()
			return a.emit(b, func(out io.Writer) {
				fmt.Fprintln(out, "plumbline version", b.Version)
				switch {
				case b.Modified:
					fmt.Fprintln(out, "commit   ", b.Commit, "(modified)")
				case b.Commit != "":
					fmt.Fprintln(out, "commit   ", b.Commit)
				}
				fmt.Fprintln(out, "go       ", b.Go)
				fmt.Fprintln(out, "platform ", b.Platform)
			})
		},
	}
}
