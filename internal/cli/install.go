package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/node"
)

func installCommands(a *app) []*cobra.Command {
	var r node.InstallRequest
	cmd := &cobra.Command{
		Use:   "install --cni-bin-dir DIR",
		Short: "Install the plugin, alone or as a drop-in for the reference plugins",
		Long: `Install plumbline-cni in a directory. It changes nothing else on the node.

With --as-reference it also provides bridge, firewall, host-local, loopback and
portmap there. Put that directory first in the runtime's plugin path, and existing
networks use them with no edit. A file that is not Plumbline's is never overwritten.`,
		Example: `  plumbline node install --cni-bin-dir /opt/cni/bin
  plumbline node install --cni-bin-dir /opt/plumbline/cni --as-reference`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if r.Dirs.CNIBin == "" {
				return errors.New("install needs a directory: give --cni-bin-dir")
			}
			for _, flag := range []string{"hand-back", "state-dir", "run-dir"} {
				if cmd.Flags().Changed(flag) && !r.AsReference {
					return errors.New("--" + flag + " is for the drop-in: add --as-reference")
				}
			}
			return a.tellOutcome(node.Install(r))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&r.Dirs.CNIBin, "cni-bin-dir", "", "the `directory` for the plugins")
	flags.BoolVar(&r.AsReference, "as-reference", false, "also provide bridge, firewall, host-local, loopback and portmap")
	flags.BoolVar(&r.HandBack, "hand-back", false, "have those leave new pods to the reference plugins, to switch back")
	flags.StringVar(&r.Dirs.State, "state-dir", node.DefaultStateDir, "the `directory` in which the drop-in looks for the plan of node up")
	flags.StringVar(&r.Dirs.Run, "run-dir", node.DefaultRunDir, "the `directory` for the drop-in's leases")
	return []*cobra.Command{cmd}
}
