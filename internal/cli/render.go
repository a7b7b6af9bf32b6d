package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/cilium"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/kops"
	"github.com/plumbline-cni/plumbline/internal/convert/nomad"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform"
	"github.com/plumbline-cni/plumbline/internal/input"
)

func targets() []convert.Target {
	return slices.Concat(awsnode.Targets(), cilium.Targets(), conflist.Targets(), eks.Targets(), ipmasq.Targets(), kops.Targets(), nomad.Targets(), terraform.Targets())
}

func convertCommands(a *app) []*cobra.Command {
	return []*cobra.Command{{
		Use:   "render TARGET FILE...",
		Short: "Write the spec's settings in another tool's format",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			all := targets()
			i := slices.IndexFunc(all, func(t convert.Target) bool { return t.Name == args[0] })
			if i < 0 {
				return fmt.Errorf("there is no target %q", args[0])
			}
			files, err := input.Read(args[1:], a.stdin)
			if err != nil {
				return err
			}
			c, err := input.Load(files)
			if err != nil {
				return err
			}
			var pools []*cluster.Pool
			for i := range c.Nodes {
				pools = append(pools, &c.Nodes[i])
			}
			text, err := all[i].Render(c, pools)
			if err == nil {
				_, err = a.stdout.Write(text)
			}
			return err
		},
	}}
}
